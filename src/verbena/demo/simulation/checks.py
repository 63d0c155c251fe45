"""The mistakes in a description that its types cannot catch."""

from collections import Counter

from verbena.demo.simulation.description import MODELS, Adapter, Description, mistake
from verbena.findings import suggest

_IFNAMSIZ = 16


def check_adapter(adapter: Adapter) -> None:
    address, hardware = adapter.address, adapter.hardware
    models = f"Set model to one of {', '.join(MODELS)}"
    if adapter.model is not None and adapter.model not in MODELS:
        raise mistake(address, f"There is no model {adapter.model!r}.", f"{models}.")
    if not (hardware.vendor and hardware.device):
        raise mistake(address, "The adapter has no IDs.", f"{models}, or give vendor and device.")
    if adapter.vfs > adapter.vf_limit:
        raise mistake(address, f"{adapter.vfs} VFs exceed totalVfs.", "Raise totalVfs.")
    if len(set(adapter.subfunctions)) < len(adapter.subfunctions):
        raise mistake(address, "Two subfunctions have one sfnum.", "List each sfnum once.")
    bound = adapter.vfio + adapter.uio + adapter.unbound + adapter.vhost_vdpa + adapter.virtio_vdpa
    for index in bound + adapter.zero_guid:
        if index >= adapter.vfs:
            message = f"There is no VF {index}: vfs is {adapter.vfs}."
            raise mistake(address, message, "Raise vfs. Indexes start at 0.")
        if bound.count(index) > 1:
            fix = "List it once among vfio, uio, unbound, vhostVdpa and virtioVdpa."
            raise mistake(address, f"VF {index} has two drivers.", fix)


def check_names(description: Description, netdevs: list[str], rdma: list[str]) -> None:
    """Check the names that the host's devices got, and the description's references to them."""
    for kind, names in (("netdevs", netdevs), ("RDMA devices", [*rdma, *description.soft_roce])):
        for name, count in Counter(names).items():
            if count > 1:
                raise mistake(name, f"{count} {kind} have this name.", "Rename one.")
    for name in netdevs:
        if len(name) >= _IFNAMSIZ:
            raise mistake(name, "A netdev's name has at most 15 characters.", "Shorten it.")
    lower = [name for _, _, names in description.uppers for name in names]
    uplinks = filter(None, (description.uplink, description.uplink6))
    for name in description.roce_lag:
        if len(description.bonds.get(name, ())) < 2:
            fix = suggest(name, description.bonds.keys() - {name}, "List its members under bonds.")
            raise mistake(name, "The host has no such bond of two or more netdevs.", fix)
    advertised = description.router_advertisements
    for name in (*lower, *uplinks, *advertised, *description.soft_roce.values()):
        if name not in netdevs:
            fix = suggest(name, netdevs, "Give an adapter this netdev.")
            raise mistake(name, "The host has no such netdev.", fix)
