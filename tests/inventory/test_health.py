import pytest

from tests.pools.devices import host, netdev, pf, rdma, vf
from verbena.inventory.health import problem


def infiniband(state, phys_state="LinkUp"):
    return (rdma(0, "InfiniBand", state=state, phys_state=phys_state),)


@pytest.mark.parametrize(
    ("parent", "expected"),
    [
        ({}, None),
        ({"netdevs": (netdev("rail0", carrier=False),)}, "rail0 has no carrier"),
        ({"netdevs": (netdev("rail0", up=False),)}, "rail0 is switched off"),
        ({"netdevs": (netdev("a", carrier=False), netdev("b"))}, None),
        ({"netdevs": (netdev("ib0", up=False),), "rdma_devices": infiniband("ACTIVE")}, None),
        ({"rdma_devices": infiniband("INIT")}, "no subnet manager"),
        ({"rdma_devices": infiniband("DOWN", "Polling")}, "DOWN (physical state Polling)"),
    ],
)
def test_a_vf_is_as_healthy_as_its_pfs_link(parent, expected):
    idle = vf(0, rdma_devices=infiniband("DOWN"))
    found = problem(idle, host(pf(**parent), idle))
    assert found is None if expected is None else expected in found


def test_a_whole_pf_may_idle_switched_off_unless_it_is_shared():
    idle = pf(netdevs=(netdev("rail0", up=False),))
    assert problem(idle, host(idle)) is None
    assert "switched off" in problem(idle, host(idle), in_place=True)
