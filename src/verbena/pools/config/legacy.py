"""Pool keys of earlier plugin releases, turned into the selectors that replaced them."""

from msgspec.structs import replace

from verbena.pools.config.fields import Fields
from verbena.pools.config.selectors import SelectorReader, applicable
from verbena.pools.spec import Selector

# Version 2 named the kind of driver in `deviceType`.
DRIVERS = {"vfio": ("vfio-pci",), "uio": ("igb_uio", "uio_pci_generic")}


def fold_pool_keys(fields: Fields, selectors: list[Selector], device_type: str) -> list[Selector]:
    """An exclusive pool's selectors, with the keys that once stood beside them."""
    if selectors:
        for key in ("rootDevices", "sriovMode"):
            if fields.get(key) is not None:
                message = f"Pool-level {key} is from version 2, and is ignored beside selectors."
                _warn(fields, key, message, "Remove it, and list any rootDevices under selectors.")
    else:
        selectors = _version_2(fields)

    if drivers := DRIVERS.get(fields.text("deviceType").lower()):
        message = (
            f"This deviceType is from version 2; it selects the driver {' or '.join(drivers)}."
        )
        _warn(fields, "deviceType", message, "Remove it, and list the driver under selectors.")
        place = {"drivers": fields.place("deviceType")}
        selectors = [
            each if each.drivers else replace(each, drivers=drivers, places=each.places | place)
            for each in selectors
        ]

    if fields.get("isRdma") is not None and applicable(fields, ["isRdma"], device_type):
        message = (
            "Pool-level isRdma is honoured here, "
            "but sriov-network-device-plugin has ignored it since v3.3."
        )
        _warn(fields, "isRdma", message, "Move isRdma into selectors.")
        if fields.flag("isRdma"):
            place = {"isRdma": fields.place("isRdma")}
            selectors = [
                each if each.is_rdma else replace(each, is_rdma=True, places=each.places | place)
                for each in selectors
            ]
    return selectors


def fold_devices(fields: Fields, selectors: list[Selector]) -> list[Selector]:
    """A shared pool's selectors, or the one that its `devices` stands for."""
    if_names = SelectorReader(fields, ["devices"], shared=True).values("devices", like="ifNames")
    if not if_names:
        return selectors
    fix = "Move the names to ifNames under selectors."
    if selectors:
        message = "A shared pool takes devices or selectors, not both."
        fields.refuse("selector-conflict", fields.line("devices"), message, fix)
    else:
        _warn(fields, "devices", "devices is the deprecated spelling of ifNames.", fix)
    return [Selector(if_names=if_names, places={"ifNames": fields.place("devices")})]


def _version_2(fields: Fields) -> list[Selector]:
    roots = SelectorReader(fields, ["rootDevices"]).parents("rootDevices")
    if not roots:
        return []
    place = fields.place("rootDevices")
    if fields.flag("sriovMode"):
        key, meaning = "rootDevices", "with sriovMode, it selects these devices' VFs"
        selector = Selector(root_devices=roots, places={key: place})
    else:
        key, meaning = "pciAddresses", "without sriovMode, it selects these devices, not their VFs"
        selector = Selector(pci_addresses=tuple(map(str, roots)), places={key: place})
    message = f"Pool-level rootDevices is from version 2; {meaning}."
    _warn(fields, "rootDevices", message, f"List the addresses as {key} under selectors instead.")
    return [selector]


def _warn(fields: Fields, key: str, message: str, fix: str) -> None:
    fields.note("legacy-key", fields.line(key), message, fix)
