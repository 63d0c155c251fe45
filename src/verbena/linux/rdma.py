"""The RDMA subsystem's netlink interface."""

from typing import Literal

from verbena.linux.netlink import Netlink, attributes

_RDMA_NL_NLDEV = 5
_SYS_GET = (_RDMA_NL_NLDEV << 10) + 6
_SYS_ATTR_NETNS_MODE = 66


def netns_mode(netlink: Netlink) -> Literal["shared", "exclusive"] | None:
    """Whether every network namespace sees every RDMA device. Takes a NETLINK_RDMA socket."""
    for reply in netlink.request(_SYS_GET):
        if mode := attributes(reply).get(_SYS_ATTR_NETNS_MODE):
            return "shared" if mode[0] else "exclusive"
    return None
