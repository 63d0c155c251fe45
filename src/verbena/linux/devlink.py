"""What devlink knows of a PCI function, over generic netlink."""

import errno
import struct
import sys

from verbena.linux.netlink import Netlink, attributes, each_attribute, string, string_attribute

_GENLMSGHDR = struct.Struct("=BBxx")  # command, version
_GENL_ID_CTRL = 16
_CTRL_CMD_GETFAMILY = 3
_CTRL_ATTR_FAMILY_ID = 1
_CTRL_ATTR_FAMILY_NAME = 2

_CMD_ESWITCH_GET = 29
_CMD_INFO_GET = 51
_ATTR_BUS_NAME = 1
_ATTR_DEV_NAME = 2
_ATTR_ESWITCH_MODE = 25
_ATTR_INFO_VERSION_FIXED = 100
_ATTR_INFO_VERSION_RUNNING = 101
_ATTR_INFO_VERSION_NAME = 103
_ATTR_INFO_VERSION_VALUE = 104
_ESWITCH_MODE_LEGACY = 0


def family_id(netlink: Netlink, name: str) -> int:
    """The message type of a generic netlink family. Raises OSError if the kernel lacks it."""
    query = _GENLMSGHDR.pack(_CTRL_CMD_GETFAMILY, 1)
    query += string_attribute(_CTRL_ATTR_FAMILY_NAME, name)
    found = attributes(b"".join(netlink.request(_GENL_ID_CTRL, query)[:1]), _GENLMSGHDR.size)
    return int.from_bytes(found[_CTRL_ATTR_FAMILY_ID], sys.byteorder)


def versions(netlink: Netlink, address: str) -> dict[str, str]:
    """The fixed and running versions, as `devlink dev info` lists them."""
    found = {}
    for kind, value in each_attribute(_get(netlink, _CMD_INFO_GET, address)):
        if kind in (_ATTR_INFO_VERSION_FIXED, _ATTR_INFO_VERSION_RUNNING):
            version = attributes(value)
            name = string(version[_ATTR_INFO_VERSION_NAME])
            found[name] = string(version[_ATTR_INFO_VERSION_VALUE])
    return found


def is_switchdev(netlink: Netlink, address: str) -> bool:
    mode = attributes(_get(netlink, _CMD_ESWITCH_GET, address)).get(_ATTR_ESWITCH_MODE, b"")
    return int.from_bytes(mode, sys.byteorder) != _ESWITCH_MODE_LEGACY


def _get(netlink: Netlink, command: int, address: str) -> bytes:
    query = _GENLMSGHDR.pack(command, 1)
    query += string_attribute(_ATTR_BUS_NAME, "pci") + string_attribute(_ATTR_DEV_NAME, address)
    replies = netlink.request(family_id(netlink, "devlink"), query)
    if not replies:
        raise OSError(errno.ENODATA, f"devlink has no answer for {address}")
    return replies[0][_GENLMSGHDR.size :]
