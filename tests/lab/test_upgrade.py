"""From the last release's image and chart to today's and back, on the guest's kernel."""

import json

import pytest

from lab import dra, product
from lab.controller import NETWORKS, PODS, pod
from lab.manifests import network
from lab.vm.userland import RDMA_IMAGE
from lab.waiting import wait_for
from tests.agent.node import config, exclusive, shared
from tests.lab import tutorial
from tests.lab.fabric import guids
from tests.lab.multus import Multus, selecting, status
from tests.lab.release import AGENT, CONTROLLER, Release, containers

VF = "example.com/vf"
POOLS = (
    exclusive("vf", "pf0"),
    exclusive("claimed", "pf1", api="dra"),
    shared("rail", "pf1"),
    shared("parent", "pf1", resourcePrefix="example.com", api="dra"),
)
OWN_IPAM = {"type": "verbena-ipam", "subnet": "10.91.0.0/24"}
AT_REST = """
    shopt -s nullglob
    for pf in pf0 pf1; do ip link show $pf | grep vf; done
    cat /sys/class/net/pf?v?/{mtu,address}
    echo /sys/class/net/pf* /var/lib/verbena/{attachments,claims}/* /run/cdi/*claim-*
"""

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_pods_of_each_kind_outlive_an_upgrade_and_a_rollback(image, helm, vm, guest):
    released, kubectl, multus = product.release(product.RELEASED), vm.kubectl, Multus(vm)
    tutorial.prepare(vm, image)
    vm.import_image(released.image)
    for pf in ("pf0", "pf1"):
        guest.hardware.set_vfs(pf, 2)
    guest.hardware.add_rxe("pf1", "pf0v0", "pf0v1", "pf1v0", "pf1v1")
    values = {"config": json.loads(config(*POOLS)), "controller": {"enabled": True, "replicas": 1}}
    ipam = {"type": "host-local", "subnet": "10.90.0.0/24"}
    settings = {"vlan": 9, "mtu": 1400, "ipam": ipam}

    def start(age):
        """A VF through Multus, a VF through a claim, a shared adapter, and a GUID."""
        names = [f"{age}-{kind}" for kind in ("plugin", "claimed", "shared")]
        request = dra.request("r", "claimed.example.com")
        kubectl.apply(dra.claim(age, request, **dra.parameters(network="rail")))
        first, *_ = guest.run_pods(
            guest.pod(names[0], {VF: 1}, annotations=selecting("rail")),
            dra.pod(names[1], age, image=RDMA_IMAGE),
            guest.pod(names[2], {"rdma/rail": 1}),
        )
        made = wait_for(lambda: release.api("POST", PODS, pod(f"{age}-guid", "ib")), 120, "a GUID")
        return names, status(first)["net1"]["ips"][0], guids(made)

    def start_what_the_release_lacks():
        """Addresses from verbena-ipam: on a VF, on the stock macvlan and on a claim's child."""
        own = {"cniVersion": "1.0.0", "ipam": OWN_IPAM}
        multus.define("own", VF, own | {"type": "sriov"})
        multus.define("stock", None, own | {"type": "macvlan", "master": "pf1"})
        request = dra.request("r", "parent.example.com")
        kubectl.apply(dra.claim("child", request, **dra.parameters(ipam=OWN_IPAM)))
        _, stock, _ = guest.run_pods(
            guest.pod("own", {VF: 1}, annotations=selecting("own")),
            guest.pod("stock", {"rdma/rail": 1}, annotations=selecting("stock")),
            dra.pod("child", "child", image=RDMA_IMAGE),
        )
        return ["own", "stock", "child"], status(stock)["net1"]["ips"][0]

    def is_told_why(name):
        events = kubectl.get("events", f"--field-selector=involvedObject.name={name}")["items"]
        return any("release that has no verbena-ipam" in each["message"] for each in events)

    def serves(tag):
        def is_alone():
            pods = release.pods(AGENT) + release.pods(CONTROLLER)
            assert [p["spec"]["containers"][0]["image"].split(":")[1] for p in pods] == [tag] * 2
            return release.ready(AGENT) and release.ready(CONTROLLER)

        wait_for(is_alone, 400, f"only the pods of {tag}", interval=3)

    with Release(vm) as release:
        multus.install()
        release.callback(multus.remove)
        # Multus waits for every sandbox to go, and the controller has one too.
        release.callback(kubectl.delete, "-n", "verbena", "deployment", CONTROLLER)
        multus.define("rail", VF, {"cniVersion": "1.0.0", "type": "sriov", **settings})
        release.api("POST", NETWORKS, network("ib", {"type": "ib-sriov"}))
        before = vm.shell(AT_REST).stdout
        release.install(values | {"image": {"tag": released.tag}}, chart=released.chart)
        serves(released.tag)
        kubectl.wait_allocatable(VF, 2, 180)
        elders, address, old_guids = start("old")
        running = containers(kubectl, *elders)

        values |= {"ipam": {"enabled": True}}
        release.helm("upgrade", "verbena", product.CHART, "--no-hooks", values=values)
        serves(product.IMAGE.split(":")[1])
        kubectl.wait_allocatable(VF, 2, 180)
        ours, _, new_guids = start("new")
        assert containers(kubectl, *elders) == running and old_guids != new_guids
        for name in ours[:2]:
            kubectl.exec(name, "ping", "-c1", "-w30", address)
        kubectl("delete", "pod", *elders, timeout=180)
        wait_for(lambda: len(multus.leases()) == 2, 120, "the old pods' addresses to be released")
        others, own_address = start_what_the_release_lacks()
        running = containers(kubectl, *ours, *others)

        release.helm("rollback", "verbena", "1", "--no-hooks")
        serves(released.tag)
        assert containers(kubectl, *ours, *others) == running
        for name in ("own", "child"):
            kubectl.exec(name, "ping", "-c1", "-w30", own_address)
        assert guids(release.api("GET", f"{PODS}/new-guid")) == new_guids
        kubectl("delete", "pod", *others, timeout=180)
        kubectl.apply(guest.pod("late", {VF: 1}, annotations=selecting("own")))
        wait_for(lambda: is_told_why("late"), 180, "the new pod's refusal", interval=2)
        kubectl("delete", "pods", "--all", timeout=180)

        def is_at_rest():
            assert (vm.shell(AT_REST).stdout, multus.leases()) == (before, set())
            return True

        wait_for(is_at_rest, 180, "every VF and address to be released")
