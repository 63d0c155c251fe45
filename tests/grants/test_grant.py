import pytest

from tests.pools.devices import config, host, pf, pool, rdma, vf
from verbena.grants.grant import Terms, grant
from verbena.inventory.model import Vdpa, Vfio
from verbena.pools.selection import select

VHOST = ["/dev/vhost-net", "/dev/net/tun"]


@pytest.mark.parametrize(
    ("fields", "terms", "present", "nodes", "sections"),
    [
        ({}, {}, [], [], {}),
        (
            {"vfio": Vfio(group="13")},
            {},
            [],
            ["/dev/vfio/vfio", "/dev/vfio/13"],
            {"vfio": {"mount": "/dev/vfio/vfio", "dev-mount": "/dev/vfio/13"}},
        ),
        (
            {"uio": "uio1", "driver": "igb_uio"},
            {},
            [],
            ["/dev/uio1"],
            {"uio": {"mount": "/dev/uio1"}},
        ),
        (
            {},
            {"vhost_net": True},
            VHOST,
            VHOST,
            {"vhost": {"net-mount": "/dev/vhost-net", "tun-mount": "/dev/net/tun"}},
        ),
        ({}, {"vhost_net": True}, VHOST[:1], [], {}),
        (
            {"vdpa": Vdpa(name="vdpa0", type="vhost", node="vhost-vdpa-4")},
            {"vdpa": True},
            [],
            ["/dev/vhost-vdpa-4"],
            {"vdpa": {"mount": "/dev/vhost-vdpa-4"}},
        ),
    ],
)
def test_nodes_and_info(fields, terms, present, nodes, sections):
    device = vf(0, **fields)
    granted = grant(device, Terms(**terms), host(device, nodes=present))
    assert granted.nodes == {path: path for path in nodes}
    assert granted.info == {"generic": {"deviceID": device.id}, **sections}


def test_a_noiommu_group_has_the_usual_name_in_the_container():
    device = vf(0, vfio=Vfio(group="2", noiommu=True))
    assert grant(device, Terms(), host(device)).nodes["/dev/vfio/2"] == "/dev/vfio/noiommu-2"


def test_every_ports_nodes_are_granted():
    device = pf(rdma_devices=(rdma(4, ports=2),))
    nodes = grant(device, Terms(rdma=True), host(device)).nodes
    names = {path.removeprefix("/dev/infiniband/") for path in nodes}
    assert names == {"uverbs4", "umad4", "issm4", "umad5", "issm5", "rdma_cm"}


def test_device_info_for_vdpa():
    device = vf(0, vdpa=Vdpa(name="vdpa0", type="virtio"))
    assert grant(device, Terms(vdpa=True, device_info=True), host(device)).device_info == {
        "type": "vdpa",
        "version": "1.1.0",
        "vdpa": {"parent-device": "vdpa0", "driver": "virtio", "pci-address": device.id},
    }


def test_additional_info_by_address_overrides_the_wildcard_per_key():
    info = {"*": {"a": "1", "b": "1"}, vf(0).id: {"b": "2"}}
    spec = pool(options={"additional_info": info})
    (selected,) = select(config(spec), host(pf(num_vfs=2), vf(0), vf(1)))
    assert [Terms.of(spec, member).extra for member in selected.members] == [
        {"a": "1", "b": "2"},
        {"a": "1", "b": "1"},
    ]
