"""The RDMA subsystem's netlink interface."""

import errno
from typing import Literal

from verbena.linux.netlink import Netlink, attributes, string, u32, u32_attribute

_RDMA_NL_NLDEV = 5
_GET, _SET, _SYS_GET = ((_RDMA_NL_NLDEV << 10) + command for command in (1, 2, 6))
_ATTR_DEV_INDEX, _ATTR_DEV_NAME = 1, 2
_SYS_ATTR_NETNS_MODE = 66
_NET_NS_FD = 68


class RdmaDevices:
    """Those of the namespace that `netlink`, a NETLINK_RDMA socket, was opened in."""

    def __init__(self, netlink: Netlink) -> None:
        self._netlink = netlink

    def netns_mode(self) -> Literal["shared", "exclusive"] | None:
        """Whether every network namespace sees every RDMA device."""
        for reply in self._netlink.request(_SYS_GET):
            if mode := attributes(reply).get(_SYS_ATTR_NETNS_MODE):
                return "shared" if mode[0] else "exclusive"
        return None

    def indexes(self) -> dict[str, int]:
        devices = map(attributes, self._netlink.dump(_GET))
        return {string(found[_ATTR_DEV_NAME]): u32(found[_ATTR_DEV_INDEX]) for found in devices}

    def move(self, name: str, namespace: int) -> None:
        index = self.indexes().get(name)
        if index is None:
            raise OSError(errno.ENODEV, "it is not in that network namespace")
        request = u32_attribute(_ATTR_DEV_INDEX, index) + u32_attribute(_NET_NS_FD, namespace)
        self._netlink.request(_SET, request)
