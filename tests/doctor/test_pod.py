"""What the doctor makes of a container's adapters. tests/lab has the probing of real ones."""

from types import SimpleNamespace

import pytest

from verbena.doctor.pair import Link, Pair
from verbena.doctor.pod import Rail, examine, rails
from verbena.linux.containers import Adapter, Container, Gid, Interface, Port


def container(name, driver, layer="Ethernet", providers=(), *, iwarp=False):
    gid = Gid(0, "0200:0000:0001:0000:0000:0000:0000:0000", "IB/RoCE v1", "net1")
    port = Port(1, "ACTIVE", layer, "0xffff", [gid])
    return Container(
        user=0,
        memlock=None,
        ipc_lock=True,
        variables={},
        interfaces=[Interface(name="net1", mtu=1500, addresses=["fe80::1/64", "192.0.2.1/24"])],
        adapters=[Adapter(name, None, [port], driver=driver, iwarp=iwarp)],
        library=True,
        providers=list(providers),
    )


@pytest.mark.parametrize(
    ("name", "driver", "provider"),
    [
        ("ibp25s0v0", "mlx5_core", "mlx5"),
        ("mlx5_9", "mlx5_core.sf", "mlx5"),
        ("rocep25s0", "ice", "irdma"),
        ("rocep25s0", "bnxt_en", "bnxt_re"),
        ("rdmap16s27", "efa", "efa"),
        ("mlx5_0", "rdma_rxe", "rxe"),
        ("mlx5_0", None, "mlx5"),  # From an older agent
    ],
)
def test_the_provider_goes_by_the_driver(name, driver, provider):
    def lacks(*providers):
        findings = examine("pod", container(name, driver, providers=providers))
        return [each.message for each in findings if each.code == "no-verbs-library"]

    assert f"provider for {provider}," in lacks("other")[0]
    assert not lacks(provider)


@pytest.mark.parametrize(
    ("seen", "shown", "flags"),
    [
        (container("rdmap0", "efa", "Unknown", ["efa"]), "rdmap0:1 efa", "-c SRD"),
        (
            container("iwp0", "ice", providers=["irdma"], iwarp=True),
            "iwp0:1 iWARP net1 192.0.2.1/24",
            "-R",
        ),
    ],
)
def test_an_adapter_without_roce_gids_has_a_rail(seen, shown, flags):
    (rail,) = rails(seen)
    assert str(rail) == shown
    assert list(examine("pod", seen)) == []
    end = SimpleNamespace(address="192.0.2.1", exec_words=lambda *words: words)
    assert all(f"-i 1 {flags} -n" in each for each in Pair(end, end).commands(Link(rail, rail)))


@pytest.mark.parametrize(
    ("address", "kind", "pod_address", "server"),
    [
        ("2001:db8::1/64", "IPv6", "10.0.0.1", "--ipv6-addr 2001:db8::1"),
        ("fe80::1/64", "link-local", "fd00::1", "--ipv6-addr fd00::1"),
        ("fe80::1/64", "link-local", "10.0.0.1", "10.0.0.1"),
        ("192.0.2.1/24", "IPv4", "fd00::1", "192.0.2.1"),
    ],
)
def test_both_ends_are_told_of_an_ipv6_server(address, kind, pod_address, server):
    rail = Rail(device="mlx5_0", port=1, link_layer="Ethernet", address=address, gid_kind=kind)
    end = SimpleNamespace(address=pod_address, exec_words=lambda *words: words)
    start = ["kubectl", "ib_send_bw", "-d", "mlx5_0", "-i", "1"]
    *family, target = server.split()
    serving = [*start, *family, "-n", "100", "-F", "--report_gbits"]
    commands = Pair(end, end).commands(Link(rail, rail))
    assert [each.split() for each in commands] == [serving, [*serving, target]]


def test_only_a_pods_own_devices_are_said_to_fail():
    seen = container("mlx5_9", "mlx5_core")
    seen.adapters[0].problem = "the device cgroup forbids it"
    seen.adapters[:0] = [Adapter(f"mlx5_{n}", "no node", [], has_node=False) for n in range(3)]
    (finding,) = examine("pod", seen)
    assert "mlx5_9 (the device cgroup" in finding.message and "mlx5_0" not in finding.message
