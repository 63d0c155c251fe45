"""One selector against one device, by the old plugins' rules."""

from collections.abc import Callable, Iterator

import msgspec

from verbena.inventory.model import Device, Inventory
from verbena.pools.spec import Parent, Selector

_LINK_TYPES = {"InfiniBand": "infiniband", "Ethernet": "ether"}  # EFA is neither.


class Reason(msgspec.Struct, frozen=True, omit_defaults=True):
    """One thing that keeps a device out of a pool."""

    key: str  # A selector's key, or the name of a rule such as "uplink"
    message: str
    actual: str | None = None  # The value with which the selector would match
    unknown: bool = False  # The attribute could not be read, so the device might match.


def mismatches(
    selector: Selector, device: Device, inventory: Inventory, *, shared: bool = False
) -> Iterator[Reason]:
    """Every key of `selector` that `device` fails."""
    parent = inventory.parent_of(device)
    # Subfunctions and soft devices are selected by the function that they sit on.
    function = parent if parent and device.kind in ("sf", "soft") else device

    # A node compares every pool with every device, and most selectors have only a key or two.
    unreadable = device.unreadable
    if selector.vendors:
        yield from _compare("vendors", selector.vendors, device.vendor, "vendor" in unreadable)
    if selector.devices:
        key = "deviceIDs" if shared else "devices"
        yield from _compare(key, selector.devices, device.device, "device" in unreadable)
    if selector.drivers and device.driver not in selector.drivers:
        driver = function.driver if device.kind == "sf" else device.driver
        yield from _compare("drivers", selector.drivers, driver, "driver" in unreadable)
    if selector.pci_addresses:
        yield from _compare("pciAddresses", selector.pci_addresses, function.id)
    if selector.acpi_indexes:
        unknown = "acpi_index" in unreadable
        yield from _compare("acpiIndexes", selector.acpi_indexes, device.acpi_index, unknown)
    if selector.ddp_profiles:
        unknown = "ddp_profile" in unreadable
        yield from _compare("ddpProfiles", selector.ddp_profiles, device.ddp_profile, unknown)
    if selector.aux_types:
        yield from _compare("auxTypes", selector.aux_types, "sf" if device.kind == "sf" else None)
    if selector.if_names:
        unknown = _netdev_hidden(device)
        yield from _compare("ifNames", selector.if_names, _first_netdev(device), unknown)
    if selector.link_types:
        yield from _compare("linkTypes", selector.link_types, *_link_type(device, parent))
    if selector.pkeys:
        wanted = tuple(f"0x{pkey:04x}" for pkey in selector.pkeys)
        unknown = device.rdma_away or "pkey" in unreadable
        yield from _compare("pKeys", wanted, _pkey(device), unknown)
    if selector.vdpa_type:
        vdpa_type = device.vdpa.type if device.vdpa else None
        yield from _compare("vdpaType", (selector.vdpa_type,), vdpa_type)

    child = function if device.kind == "soft" else device
    pf = inventory.parent_of(child)
    if selector.pf_devices:
        pf_device, unknown = (pf.device, "device" in pf.unreadable) if pf else (None, False)
        yield from _compare("pfDevices", selector.pf_devices, pf_device, unknown)
    if selector.pf_names:
        yield from _under("pfNames", selector.pf_names, child, pf, _first_netdev)
    if selector.root_devices:
        yield from _under("rootDevices", selector.root_devices, child, pf, lambda pf: pf.id)

    if selector.is_rdma and not device.rdma_devices:
        if device.rdma_away:
            yield Reason("isRdma", "its RDMA device is in another network namespace", unknown=True)
        elif "rdma_devices" in unreadable:
            yield Reason("isRdma", "its RDMA device could not be read", unknown=True)
        else:
            yield Reason("isRdma", "isRdma is set, and it has no RDMA device")


def _compare(
    key: str, wanted: tuple[str, ...], actual: str | None, unknown: bool = False
) -> Iterator[Reason]:
    if actual not in wanted:
        yield _differs(key, wanted, actual, unknown)


def _differs(key: str, wanted: tuple[object, ...], actual: str | None, unknown: bool) -> Reason:
    wants = f"{key} wants {' or '.join(map(str, wanted))}"
    if actual is not None:
        return Reason(key, f"{wants}, and it has {actual}", actual)
    if unknown:
        return Reason(key, f"{wants}, and its value could not be read", unknown=True)
    return Reason(key, f"{wants}, and it has none")


def _under(
    key: str,
    entries: tuple[Parent, ...],
    child: Device,
    pf: Device | None,
    name_of: Callable[[Device], str | None],
) -> Iterator[Reason]:
    if pf is None:
        yield Reason(key, f"{key} selects the VFs of a PF, and this device is not a VF")
        return
    name = name_of(pf)
    entry = next((e for e in entries if name and e.name.lower() == name.lower()), None)
    if entry is None:
        yield _differs(key, entries, name, _netdev_hidden(pf))
    elif entry.ranges:
        index = child.index
        if index is None or not any(first <= index <= last for first, last in entry.ranges):
            yield _differs(key, (entry,), None if index is None else f"{name}#{index}", True)


def _first_netdev(device: Device) -> str | None:
    return device.netdevs[0].name if device.netdevs else None


def _netdev_hidden(device: Device) -> bool:
    return device.netdev_away or "netdevs" in device.unreadable


def _link_type(device: Device, parent: Device | None) -> tuple[str | None, bool]:
    """The link type, and whether it failed to be read."""
    owners = [owner for owner in (device, parent) if owner]
    for owner in owners:
        if owner.netdevs:
            return owner.netdevs[0].link_type, "link_type" in owner.unreadable
    # An InfiniBand adapter has no netdev unless ib_ipoib is loaded.
    for owner in owners:
        for rdma in owner.rdma_devices:
            if rdma.ports and (layer := rdma.ports[0].link_layer):
                return _LINK_TYPES.get(layer), False
    return None, any(map(_netdev_hidden, owners))


def _pkey(device: Device) -> str | None:
    ports = device.rdma_devices[0].ports if device.rdma_devices else ()
    return f"0x{ports[0].pkey:04x}" if ports and ports[0].pkey is not None else None
