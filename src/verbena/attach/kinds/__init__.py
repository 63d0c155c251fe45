"""The kinds of attachment. A new kind is a module here, and an entry in `KINDS`."""

from verbena.attach.kinds import addresses, child, guid, ib_sriov, ipoib, rdma, sriov
from verbena.attach.kinds.base import Kind
from verbena.networks.plan import Plan

KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        sriov.Sriov(),
        ib_sriov.IbSriov(),
        rdma.Rdma(),
        ipoib.Ipoib(),
        guid.Guid(),
        child.Child("macvlan"),
        child.Child("ipvlan"),
        addresses.AddressesOnly(),
    )
}

# The CNI plugins that Verbena stands in for
PLUGINS = tuple(name for name, kind in KINDS.items() if kind.replaces_plugin)
# The names under which the shim is installed
PROGRAMS = (*PLUGINS, addresses.AddressesOnly.name)


def of(plan: Plan) -> Kind:
    return KINDS[plan.plugin]
