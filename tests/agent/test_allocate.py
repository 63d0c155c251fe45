import json

import grpc
import pytest

from tests.agent.node import RAIL0, RAIL1, exclusive, shared
from tests.waiting import until

POOL = "example.com/rail-a"


def infiniband(*names):
    return {f"/dev/infiniband/{name}" for name in names}


def test_an_exclusive_pool_answers_as_the_old_plugin_does(node):
    node.configure(exclusive("rail-a", "rail0", additionalInfo={"*": {"rail": "a"}}))
    node.start()
    node.kubelet.expect(POOL, RAIL0)
    plugin = node.kubelet.plugins[POOL]
    assert plugin.info.endpoint == "/var/lib/kubelet/plugins_registry/example.com_rail-a.sock"
    assert [n.ID for n in plugin.devices[RAIL0[0]].topology.nodes] == [0]

    response = node.kubelet.allocate(POOL, RAIL0[1], RAIL0[0])

    assert response.envs["PCIDEVICE_EXAMPLE_COM_RAIL-A"] == "0000:2a:00.3,0000:2a:00.2"
    info = response.envs["PCIDEVICE_EXAMPLE_COM_RAIL-A_INFO"]
    assert info == json.dumps(json.loads(info), sort_keys=True, separators=(",", ":"))
    assert json.loads(info)[RAIL0[0]] == {
        "generic": {"deviceID": RAIL0[0]},
        "extra": {"rail": "a"},
        "rdma": {
            "uverbs": "/dev/infiniband/uverbs2",
            "umad": "/dev/infiniband/umad2",
            "issm": "/dev/infiniband/issm2",
            "rdma_cm": "/dev/infiniband/rdma_cm",
            "rdma_dev": "mlx5_2",
        },
    }
    nodes = infiniband("uverbs2", "umad2", "issm2", "uverbs3", "umad3", "issm3", "rdma_cm")
    assert sorted((d.container_path, d.host_path, d.permissions) for d in response.devices) == [
        (path, path, "rw") for path in sorted(nodes)
    ]
    assert not response.cdi_devices
    assert not node.cdi_files()
    folder = node.root / "run/k8s.cni.cncf.io/devinfo/dp"
    device_info = folder / "example.com-rail-a-0000:2a:00.2-device.json"
    assert device_info.stat().st_mode & 0o777 == 0o444
    assert json.loads(device_info.read_text()) == {
        "type": "pci",
        "version": "1.1.0",
        "pci": {"pci-address": RAIL0[0], "rdma-device": "mlx5_2"},
    }


def test_a_shared_slot_gives_every_adapter(node):
    node.configure(shared("hca", "rail0", "rail1"))
    node.start()
    node.kubelet.expect("rdma/hca", ["0", "1", "2"])
    assert node.kubelet.plugins["rdma/hca"].info.endpoint.endswith("/hca.sock")

    response = node.kubelet.allocate("rdma/hca", "1")

    nodes = infiniband("uverbs0", "umad0", "issm0", "uverbs1", "umad1", "issm1", "rdma_cm")
    assert {(d.host_path, d.permissions) for d in response.devices} == {(n, "rwm") for n in nodes}
    assert not response.envs


def test_a_shared_pool_raises_its_links_once(node):
    flags = node.root / "sys/class/net/rail0/flags"
    flags.write_text("0x1002\n")
    node.configure(shared("hca", "rail0", slots=1))
    node.start()
    node.kubelet.expect("rdma/hca", ["0"])
    assert int(flags.read_text(), 16) & 1

    flags.write_text("0x1002\n")
    node.kubelet.expect("rdma/hca", [], ["0"])


def test_an_unknown_device_is_refused_by_name(node):
    node.configure(exclusive("rail-a", "rail0"))
    node.start()
    node.kubelet.expect(POOL, RAIL0)
    with pytest.raises(grpc.RpcError, match=f"{RAIL1[0]} is not a device of {POOL}"):
        node.kubelet.allocate(POOL, RAIL1[0])


def test_kubelet_is_steered_to_one_numa_node(node):
    node.configure(exclusive("rail-a", "rail0", "rail1"))
    node.start()
    node.kubelet.expect(POOL, RAIL0 + RAIL1)
    assert node.kubelet.plugins[POOL].options.get_preferred_allocation_available
    assert node.kubelet.prefer(POOL, 3) == RAIL1
    assert node.kubelet.prefer(POOL, 2, [RAIL1[2]]) == [RAIL1[2], RAIL1[0]]


def test_cdi_names_resolve_in_every_kind_of_pool(node):
    node.configure(
        exclusive("rail-a", "rail0"),
        exclusive("plain", "eno1#0", rdma=False),
        shared("one", "rail1"),
        shared("two", "rail1"),
    )
    node.start("--use-cdi")
    rail1 = infiniband("uverbs1", "umad1", "issm1", "rdma_cm")
    names = set()
    for resource, device, nodes in [
        (POOL, RAIL0[0], infiniband("uverbs2", "umad2", "issm2", "rdma_cm")),
        ("example.com/plain", "0000:68:00.2", set()),
        ("rdma/one", "0", rail1),
        ("rdma/two", "0", rail1),
    ]:
        until(lambda resource=resource: node.kubelet.ids(resource))
        response = node.kubelet.allocate(resource, device)
        assert node.cdi_nodes(response) == nodes
        assert not response.devices
        names |= {device.name for device in response.cdi_devices}
    assert len(names) == len(node.cdi_files()) == 4


def test_cdi_follows_renumbered_nodes(node):
    node.configure(exclusive("rail-a", "rail0"))
    node.start("--use-cdi")
    node.kubelet.expect(POOL, RAIL0)
    response = node.kubelet.allocate(POOL, RAIL0[0], pod="job")

    node.host.swap_uverbs(*RAIL0)

    until(lambda: "/dev/infiniband/uverbs3" in node.cdi_nodes(response))
    assert "/dev/infiniband/uverbs2" not in node.cdi_nodes(response)


def test_only_stale_specs_of_ours_are_removed_and_none_on_shutdown(node):
    node.configure(exclusive("rail-a", "rail0"), exclusive("rail-b", "rail1"))
    (node.root / "run/cdi").mkdir(exist_ok=True)
    (node.root / "run/cdi/nvidia.com-gpu.json").write_text("{}")
    agent = node.start("--use-cdi")
    node.kubelet.expect(POOL, RAIL0)
    before = node.cdi_files()
    agent.terminate()
    assert agent.wait() == 0
    assert node.cdi_files() == before

    node.configure(exclusive("rail-a", "rail0"))
    node.start("--use-cdi")
    node.logged("pool registered")
    assert node.cdi_files() == {name: c for name, c in before.items() if "rail-b" not in name}
    assert len(node.cdi_files()) == 2


def test_devices_are_unhealthy_while_their_spec_cannot_be_written(node):
    obstacle = node.root / "run/cdi"
    if obstacle.exists():
        obstacle.rmdir()
    obstacle.touch()
    node.configure(exclusive("rail-a", "rail0"))
    node.start("--use-cdi")
    node.kubelet.expect(POOL, [], RAIL0)
    node.logged("unhealthy", reason="cannot write")

    obstacle.unlink()
    node.kubelet.expect(POOL, RAIL0)
