"""Changes to network interfaces."""

import errno
import os
import struct

from verbena.linux.host import Host
from verbena.linux.netlink import NETLINK_ROUTE, Netlink, string_attribute
from verbena.linux.sysfs import Sysfs

IFF_UP = 0x1

_RTM_SETLINK = 19
_IFLA_IFNAME = 3
_IFINFOMSG = struct.Struct("=xxxxiII")  # index, flags, change


def raise_link(host: Host, name: str) -> None:
    """Set an interface up; in a plain folder, only its `flags` file. Raises OSError."""
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise OSError(errno.EINVAL, "Not an interface name", name)
    if host.live:
        with Netlink.open(NETLINK_ROUTE) as netlink:
            set_up(netlink, name)
    else:
        _set_flag(host, name)


def set_up(netlink: Netlink, name: str) -> None:
    request = _IFINFOMSG.pack(0, IFF_UP, IFF_UP) + string_attribute(_IFLA_IFNAME, name)
    try:
        netlink.request(_RTM_SETLINK, request)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), name) from error


def _set_flag(host: Host, name: str) -> None:
    path = host.path(f"{_netdev_folder(host, name)}/flags")
    with path.open("r+b", buffering=0) as file:
        try:
            flags = int(file.read(64), 16)
        except ValueError:
            raise OSError(errno.EINVAL, "Not a hexadecimal number", str(path)) from None
        # A needless write would wake whoever watches the folder.
        if not flags & IFF_UP:
            # Truncating last, so that a concurrent scan never sees an empty file.
            file.truncate(os.pwrite(file.fileno(), b"%#x\n" % (flags | IFF_UP), 0))


def _netdev_folder(host: Host, name: str) -> str:
    """A hand-made tree may have no /sys/class, or a second copy there that no scan reads."""
    sysfs = Sysfs(host)
    listed = sysfs.folder(f"/sys/class/net/{name}")
    if listed.path.startswith("/sys/devices/") and listed.exists():
        return listed.path
    bus = sysfs.folder("/sys/bus/pci/devices")
    for function in map(bus.child, bus.names()):
        # Subfunctions and virtio devices are a level down; `physfn` and `virtfnN` lead sideways.
        below = (entry for entry in function.names() if "." in entry or entry.startswith("virtio"))
        for holder in (".", *below):
            if (netdev := function.child(f"{holder}/net/{name}")).exists():
                return netdev.path
    if listed.exists():
        return listed.path
    raise OSError(errno.ENODEV, os.strerror(errno.ENODEV), name)
