"""Selector values: their one normal spelling, and where a misplaced one belongs."""

import re
from collections.abc import Callable

_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_HEX = re.compile(r"(?:0x)?([0-9a-f]{1,4})")
# Narrower than _HEX, for use where names are expected: `e100` is a driver.
_SURELY_ID = re.compile(r"0x[0-9a-f]{1,4}|[0-9][0-9a-f]{3}")
_ID_PAIR = re.compile(r"[0-9a-f]{4}:[0-9a-f]{4}")
_NETDEV = re.compile(r"(?:eth|en[ops]|ib[ops]?|bond)[0-9].*|p[0-9]+p[0-9]+")
_RDMA_DEVICE = re.compile(r"mlx[45]_(?:bond_)?[0-9]+")
_DRIVER = re.compile(r"mlx[45]_(?:core|ib|en)|vfio-pci|igb_uio|i40e(?:vf)?|iavf|ixgbe(?:vf)?")
_RANGE = re.compile(r"([0-9]{1,10})(?:\s*-\s*([0-9]{1,10}))?")
_LINK_TYPES = {
    **dict.fromkeys(("ether", "ethernet", "eth"), "ether"),
    **dict.fromkeys(("infiniband", "ib"), "infiniband"),
}

Normalise = Callable[[str], str | None]  # None: the text has the wrong shape


def address(text: str) -> str | None:
    match = _ADDRESS.fullmatch(text.lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def hex_id(text: str) -> str | None:
    match = _HEX.fullmatch(text.lower())
    return match[1].zfill(4) if match else None


def index(text: str) -> str | None:
    return (text.lstrip("0") or "0") if text.isascii() and text.isdigit() else None


def link_type(text: str) -> str | None:
    return _LINK_TYPES.get(text.lower())


def driver(text: str) -> str | None:
    return text if _is_name(text) and not _NETDEV.fullmatch(text) else None


def netdev(text: str) -> str | None:
    return text if _is_name(text) and not _DRIVER.fullmatch(text) else None


def free_text(text: str) -> str | None:
    return text or None


def _is_name(text: str) -> bool:
    return bool(text) and not (
        re.search("[:/#*]", text) or _SURELY_ID.fullmatch(text) or _RDMA_DEVICE.fullmatch(text)
    )


def pkey(text: str) -> int | None:
    """None also for digits such as `8001`, which could be decimal or hex."""
    if re.fullmatch(r"[1-9][0-9]{4}", text):
        return int(text) if int(text) <= 0xFFFF else None
    digits = None if re.fullmatch(r"[1-9][0-9]+", text) else hex_id(text)
    return int(digits, 16) if digits else None


def ranges(text: str) -> tuple[tuple[int, int], ...] | None:
    """The inclusive ranges in `0,2-7`."""
    found = []
    for item in text.split(","):
        match = _RANGE.fullmatch(item.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            return None
        found.append((int(match[1]), int(match[2] or match[1])))
    return tuple(found)


def diagnose(text: str, key: str, *, shared: bool) -> tuple[str, str] | None:
    """What a value that does not suit `key` looks like, and the fix."""
    name, has_range, _ = text.lower().partition("#")
    ids, names = ("deviceIDs", "ifNames") if shared else ("devices", "pfNames")
    if "*" in text:
        return "a pattern", "List each value in full, or leave the key out to take any."
    if shared and has_range:
        return "a range", "List each interface under ifNames; shared pools take no ranges."
    if address(name):
        if shared:
            return "a PCI address", "Put its interface's name under ifNames instead."
        if has_range or key == "pfNames":
            return "a PCI address", "Move it to rootDevices."
        return "a PCI address", "Move it to pciAddresses, or to rootDevices to take a PF's VFs."
    if _ID_PAIR.fullmatch(name):
        return "a vendor and a device ID", f"Put {name[:4]} in vendors and {name[5:]} in {ids}."
    if _SURELY_ID.fullmatch(name) or (len(name) == 4 and hex_id(name)):
        return "a device or vendor ID", f"Move it to {ids}, or to vendors if it is a vendor's."
    if _RDMA_DEVICE.fullmatch(name):
        return "an RDMA device's name", f"Put its network interface's name under {names} instead."
    if _DRIVER.fullmatch(name):
        return "a driver", "Move it to drivers."
    if link_type(name):
        return "a link type", "Move it to linkTypes."
    is_name = key in ("rootDevices", "pciAddresses") and re.fullmatch(r"[a-z][\w.-]*", name)
    if is_name or _NETDEV.fullmatch(name):
        return "an interface's name", f"Move it to {names}."
    return None
