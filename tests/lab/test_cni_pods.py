"""Pods that get emulated VFs through Multus, with a real kubelet, runtime and kernel."""

import json
from pathlib import Path

import pytest

from lab.waiting import wait_for
from tests.agent.node import exclusive
from tests.lab.multus import Multus, selecting, status
from tests.lab.perftest import assert_passed, send_bw

VF = "example.com/vf"
HOLD = "/run/lab-hold"
# Last in a chain, it comes first in DEL, and so keeps a sandbox for as long as the test likes.
GATE = f"""#!/bin/sh
if [ $CNI_COMMAND = ADD ]; then
    exec python3 -ISc 'import json, sys; json.dump(json.load(sys.stdin)["prevResult"], sys.stdout)'
fi
while [ -e {HOLD} ]; do sleep 1; done
"""


@pytest.fixture
def multus(vm):
    multus = Multus(vm)
    try:
        multus.install()
        yield multus
    finally:
        vm.run("rm", "-f", HOLD)
        multus.remove()


def sriov(subnet, first=2, **keys):
    ipam = {"type": "host-local", "subnet": f"{subnet}.0/24", "rangeStart": f"{subnet}.{first}"}
    return {"type": "sriov", "ipam": ipam, **keys}


def chain(*plugins):
    return {"cniVersion": "1.0.0", "plugins": plugins}


def pci(entry):
    return entry["device-info"]["pci"]


def vf_settings(vm, pf):
    return json.loads(vm.run("ip", "-json", "link", "show", pf).stdout)[0]["vfinfo_list"]


def at_home(vm):
    """The VFs' netdevs and RDMA devices, each under its PCI address."""
    script = "shopt -s nullglob; echo /sys/bus/pci/drivers/igbvf/0*/{net,infiniband}/*"
    return vm.shell(script).stdout.split()


def test_vfs_are_attached_separated_held_and_returned(vm, guest, multus):
    addresses = guest.hardware.set_vfs("pf0", 5)
    rdma = dict(
        zip(addresses, guest.hardware.add_rxe(*(f"pf0v{n}" for n in range(5))), strict=True)
    )
    before = at_home(vm), vf_settings(vm, "pf0")
    guest.configure(exclusive("vf", "pf0"))
    guest.start("--use-cdi")
    ipam = {
        "type": "host-local",
        "subnet": "10.70.0.0/24",
        "gateway": "10.70.0.1",
        "routes": [{"dst": "0.0.0.0/0"}],
    }
    multus.add_plugin("gate", GATE)
    multus.define("plain", VF, {"cniVersion": "0.3.1", "name": "a", "type": "sriov", "ipam": ipam})
    multus.define("common", VF, chain(sriov("10.71.0", vlan=100, capabilities={"mac": True})))
    # One subnet, so that only the VLANs keep these two apart.
    multus.define("red", VF, chain(sriov("10.72.0", 10, vlan=200)))
    multus.define("blue", VF, chain(sriov("10.72.0", 20, vlan=300), {"type": "gate"}))
    guest.kubectl.wait_allocatable(VF, 5)
    mac = "02:00:00:00:71:02"
    second = [{"name": "common", "mac": mac}, {"name": "blue"}]
    pods = guest.run_pods(
        guest.pod("one", {VF: 3}, annotations=selecting("plain, default/common, red@red0")),
        guest.pod("two", {VF: 2}, annotations=selecting(second)),
    )
    one, two = map(status, pods)

    assert one["eth0"]["default"]
    assert (one["net1"]["name"], one["net1"]["ips"]) == ("default/plain", ["10.70.0.2"])
    script = """
        realpath /sys/class/net/net1/device; cat /sys/class/net/net1/address
        ip -brief -4 address show net1; ip route show default
    """
    device, own_mac, link, route = guest.kubectl.exec("one", "sh", "-c", script).stdout.splitlines()
    assert (Path(device).name, own_mac) == (pci(one["net1"])["pci-address"], one["net1"]["mac"])
    assert link.split()[-1] == "10.70.0.2/24"
    assert route.startswith("default via 10.70.0.1 dev net1")
    assert two["net1"]["mac"] == mac
    attached = [one["net1"], one["net2"], one["red0"], two["net1"], two["net2"]]
    assert {pci(each)["pci-address"]: pci(each)["rdma-device"] for each in attached} == rdma
    assert multus.leases() == {each["ips"][0] for each in attached}
    assert not any("/net/" in path for path in at_home(vm))

    def ping(entry):
        command = "ping", "-c1", "-w4", entry["ips"][0]
        return guest.kubectl.exec("one", *command, check=False).stdout

    wait_for(lambda: " 1 received" in ping(two["net1"]), 60, "a reply on the common VLAN")
    assert " 0 received" in ping(two["net2"])

    # Kubelet hands out a force-deleted pod's devices at once.
    held = vf_settings(vm, "pf0")
    vm.write(HOLD, "")
    guest.kubectl.delete("pod", "two", force=True)
    guest.kubectl.apply(guest.pod("heir", {VF: 1}, annotations=selecting("plain")))

    def refusals():
        events = guest.kubectl.get("events", "--field-selector=involvedObject.name=heir")["items"]
        return [each["message"] for each in events if each["reason"] == "FailedCreatePodSandBox"]

    assert "held by pod default/two" in wait_for(refusals, 120, "the heir to be refused")[0]
    assert vf_settings(vm, "pf0") == held
    assert not any("/net/" in path for path in at_home(vm))
    vm.run("rm", HOLD)
    heir = status(guest.kubectl.wait_running("heir", 90))
    assert pci(heir["net1"]) in (pci(two["net1"]), pci(two["net2"]))

    multus.delete_pods()
    assert (at_home(vm), vf_settings(vm, "pf0")) == before
    assert multus.leases() == set()


@pytest.mark.slow
def test_exclusive_rdma_devices_carry_traffic_between_pods(vm, guest, multus):
    hardware = guest.hardware
    hardware.set_rdma_mode("exclusive")
    vfs = {"server": hardware.set_vfs("pf0", 1)[0], "client": hardware.set_vfs("pf1", 1)[0]}
    # A device that moves takes the lowest free uverbs number, so free two below the VFs' own.
    *spare, server, client = hardware.add_rxe("pf0", "pf1", "pf0v0", "pf1v0")
    for name in spare:
        vm.run("rdma", "link", "delete", name)
    names = {"server": server, "client": client}
    before = at_home(vm)
    guest.configure(exclusive("server", "pf0"), exclusive("client", "pf1"))
    agent = guest.start("--use-cdi", "--isolate")
    for name, first in (("server", 10), ("client", 20)):
        multus.define(name, f"example.com/{name}", chain(sriov("10.73.0", first), {"type": "rdma"}))
    for name in vfs:
        guest.kubectl.wait_allocatable(f"example.com/{name}", 1)
    pods = guest.run_pods(
        *(guest.pod(name, {f"example.com/{name}": 1}, annotations=selecting(name)) for name in vfs)
    )

    script = """
        rdma dev | cut -d' ' -f2; echo @
        cd /dev/infiniband; ls -d uverbs*; echo @
        stat -c %Hr:%Lr uverbs*; echo @
        cd /sys/class/infiniband_verbs; ls -d uverbs*; echo @
        cat uverbs*/dev; echo @
        realpath uverbs*/device
    """
    for name, pod in zip(vfs, pods, strict=True):
        output = guest.kubectl.exec(name, "sh", "-ec", script).stdout
        listed, node, number, own_node, own_number, device = map(str.strip, output.split("@"))
        assert (listed, Path(device).name) == (f"{names[name]}:", vfs[name])
        assert (node, number) == (own_node, own_number)
        assert node in ("uverbs0", "uverbs1")
        info = pci(status(pod)["net1"])
        assert (info["pci-address"], info["rdma-device"]) == (vfs[name], names[name])
    assert at_home(vm) == []
    assert_passed(send_bw(guest.kubectl, "server", "client", "10.73.0.10", "-x", "1"))

    multus.delete_pods()
    # The kernel and the sweep would bring the devices home after a failed DEL too.
    assert "CNI call failed" not in agent.output()
    assert at_home(vm) == before
    assert multus.leases() == set()
