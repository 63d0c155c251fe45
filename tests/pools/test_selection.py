import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pools.devices import config, host, netdev, pf, pool, rdma, shared_pool, vf
from verbena.inventory.model import Vdpa
from verbena.pools.explain import explain
from verbena.pools.selection import select
from verbena.pools.spec import Parent, Selector

SERVER = host(
    pf(num_vfs=4),
    vf(0, acpi_index="7", ddp_profile="comms"),
    vf(1, driver="vfio-pci", netdevs=(), rdma_devices=()),
    vf(2, vdpa=Vdpa(name="vdpa0", type="vhost")),
    vf(
        3,
        netdevs=(netdev("ib3", link_type="infiniband"),),
        rdma_devices=(rdma(9, "InfiniBand", pkey=0x0001),),
    ),
)


def taken(inventory, *pools, held=None):
    selected = select(config(*pools), inventory, held)
    return [[member.device.index for member in pool.members] for pool in selected]


def codes(inventory, *pools):
    return [finding.code for finding in explain(select(config(*pools), inventory), inventory)]


@pytest.mark.parametrize(
    ("selector", "indexes"),
    [
        ({}, [0, 1, 2, 3]),
        ({"vendors": ("8086",)}, []),
        ({"vendors": ("8086", "15b3"), "devices": ("101e",)}, [0, 1, 2, 3]),
        ({"devices": ("101d",)}, []),
        ({"drivers": ("vfio-pci",)}, [1]),
        ({"pci_addresses": ("0000:2a:01.2",)}, [2]),
        ({"acpi_indexes": ("7",)}, [0]),
        ({"pf_names": (Parent("RAIL0"),)}, [0, 1, 2, 3]),
        ({"pf_names": (Parent("rail0", ((0, 0), (2, 7))),)}, [0, 2, 3]),
        ({"pf_names": (Parent("rail0", ((1, 1),)), Parent("rail0", ((2, 2),)))}, [1]),
        ({"root_devices": (Parent("0000:2a:00.0", ((3, 3),)),)}, [3]),
        ({"link_types": ("ether",)}, [0, 1, 2]),
        ({"ddp_profiles": ("comms",)}, [0]),
        ({"pkeys": (1,)}, [3]),
        ({"is_rdma": True}, [0, 2, 3]),
        ({"vdpa_type": "vhost"}, [2]),
        ({"vdpa_type": "virtio"}, []),
    ],
)
def test_selectors(selector, indexes):
    assert taken(SERVER, pool(**selector)) == [indexes]


def test_the_first_pool_and_its_first_selector_take_a_device():
    first = pool("a", Selector(is_rdma=True, pkeys=(1,)), Selector(pkeys=(1,)), acpi_indexes=("7",))
    a, b = select(config(first, pool("b")), SERVER)
    assert [(m.device.index, m.selector.is_rdma) for m in a.members] == [(0, False), (3, True)]
    assert [m.device.index for m in b.members] == [1, 2]
    assert b.left_out[1].reasons[0].message == "example.com/a takes it"


def test_parent_selectors_never_match_a_pf():
    assert taken(host(pf()), pool(pf_names=(Parent("rail0"),))) == [[]]


def test_each_device_type_has_its_own_candidates():
    subfunction = vf(5, id="mlx5_core.sf.2", kind="sf", driver="mlx5_core.sf")
    inventory = host(pf(index=0), subfunction, pf(id="0000:3b:00.0", pci_class="1200", index=9))
    auxiliary = pool(
        "x",
        options={"device_type": "auxNetDevice"},
        aux_types=("sf",),
        drivers=("mlx5_core",),
        pf_names=(Parent("rail0", ((5, 5),)),),
    )
    accelerators = pool("a", options={"device_type": "accelerator"})
    assert taken(inventory, auxiliary, accelerators, pool("n")) == [[5], [9], [0]]


def test_the_uplink_is_left_out_unless_allowed():
    inventory = host(pf(uplink="rail0", index=0))
    assert taken(inventory, pool(), shared_pool()) == [[], [0]]
    assert codes(inventory, pool()) == ["uplink"]
    assert taken(inventory, pool(options={"allow_uplink": True})) == [[0]]


@pytest.mark.parametrize(
    ("fields", "selector"),
    [
        ({"device": None, "unreadable": frozenset({"device"})}, {"devices": ("101e",)}),
        ({"rdma_devices": (), "rdma_away": True}, {"is_rdma": True}),
    ],
)
def test_a_device_that_may_match_is_withheld_from_later_pools(fields, selector):
    inventory = host(pf(num_vfs=1), vf(0, **fields))
    assert taken(inventory, pool("a", **selector), pool("b")) == [[], []]
    assert "device-withheld" in codes(inventory, pool("a", **selector))
    assert taken(inventory, pool("a", vendors=("8086",), **selector), pool("b")) == [[], [0]]


def test_shared_pools_overlap_but_leave_out_exclusive_vfs():
    pools = shared_pool("s"), shared_pool("t", if_names=("rail0",)), pool(acpi_indexes=("7",))
    assert taken(SERVER, *pools) == [[None, 2, 3], [None], [0]]


def test_a_soft_device_is_selected_through_what_it_sits_on():
    soft = vf(0, id="rxe0", kind="soft", parent="0000:2a:01.0", driver="rdma_rxe", index=77)
    inventory = host(pf(num_vfs=1, rdma_devices=()), vf(0, rdma_devices=()), soft)
    assert taken(inventory, shared_pool(if_names=("rail0v0",))) == [[77]]
    assert taken(inventory, pool(is_rdma=True, pf_names=(Parent("rail0"),))) == [[77]]
    assert taken(inventory, pool(), shared_pool()) == [[0], []]


@pytest.mark.parametrize(
    ("layer", "node", "module"),
    [
        ("Ethernet", "rdma_cm", "rdma_ucm"),
        ("Ethernet", "uverbs0", "ib_uverbs"),
        ("InfiniBand", "umad0", "ib_umad"),
        ("Ethernet", "umad0", None),
        ("InfiniBand", "issm0", None),
    ],
)
def test_a_shared_pool_names_the_missing_module(layer, node, module):
    inventory = host(pf(rdma_devices=(rdma(0, layer),)), without=[node])
    pools = select(config(shared_pool()), inventory)
    findings = explain(pools, inventory)
    assert pools[0].capacity == (0 if module else 5)
    assert [f.code for f in findings if f"modprobe {module}" in f.fix] == ["missing-module"] * bool(
        module
    )


def test_a_pf_among_vfs_is_reported():
    inventory = host(pf(num_vfs=1), vf(0), pf(id="0000:5c:00.0"))
    (finding,) = explain(select(config(pool()), inventory), inventory)
    assert finding.code == "pf-in-vf-pool"
    assert "0000:5c:00.0" in finding.message
    assert '"devices": ["101e"]' in finding.fix


selectors = st.fixed_dictionaries(
    {},
    optional={
        "drivers": st.sampled_from([("mlx5_core",), ("vfio-pci",), ("none",)]),
        "is_rdma": st.booleans(),
        "devices": st.sampled_from([("101d",), ("101e",)]),
        "link_types": st.sampled_from([("ether",), ("infiniband",)]),
    },
)


@given(st.lists(selectors, min_size=1, max_size=4), st.integers(0, 3), st.integers(0, 4))
def test_no_device_is_in_two_pools_and_every_absence_has_a_reason(chosen, index, holder):
    device, resource = vf(index).id, f"example.com/p{holder}"
    specs = [pool(f"p{n}", **selector) for n, selector in enumerate(chosen)]
    pools = select(config(*specs), SERVER, {device: resource})

    members = [(m.device.id, p.spec.resource) for p in pools for m in p.members]
    assert len(dict(members)) == len(members)
    assert dict(members).get(device) == (resource if holder < len(specs) else None)
    explained = {finding.subject for finding in explain(pools, SERVER)}
    for selected in pools:
        assert len(selected.members) + len(selected.left_out) == len(SERVER.devices)
        assert all(entry.reasons for entry in selected.left_out)
        assert selected.members or selected.spec.resource in explained


@pytest.mark.parametrize(
    ("ids", "told"),
    [
        (("8086", "154c"), ["no device of this node has its vendor or its device ID"]),
        (("8086", "101e"), ["vendors wants 8086", "drivers wants iavf"]),
        (("15b3", "154c"), ["devices wants 154c", "drivers wants iavf"]),
    ],
)
def test_only_a_likely_adapter_is_offered_as_the_one_that_was_meant(ids, told):
    inventory = host(vf(0))
    wanted = pool(vendors=ids[:1], devices=ids[1:], drivers=("iavf",))
    findings = explain(select(config(wanted), inventory), inventory)
    assert all(part in finding.message for part, finding in zip(told, findings, strict=True))
