"""What a driver says of an interface through the ethtool ioctl. Calls raise OSError."""

import array
import fcntl
import os
import re
import socket
import struct
from functools import partial

from verbena.linux.netlink import string

_SIOCETHTOOL = 0x8946
_GDRVINFO, _GSTRINGS, _GSTATS, _GSSET_INFO = 0x03, 0x1B, 0x1D, 0x37
_ETH_SS_STATS = 1
_NAME_BYTES = 32
# The kernel writes as many as the driver has by then, whatever the buffer's size.
_SPARE = 32768


def bus_address(probe: socket.socket, netdev: str) -> str:
    """As `ethtool -i` shows it. `probe` is any socket of the interface's network namespace."""
    info = _call(probe, netdev, struct.pack("=I", _GDRVINFO), 192)
    return string(info[100:132])


def statistics(netdev: str, wanted: re.Pattern[bytes]) -> dict[str, int]:
    """Those of `ethtool -S` whose whole names match. Empty if the driver changed its list."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        call = partial(_call, probe, netdev)
        sizes = call(struct.pack("=IIQ", _GSSET_INFO, 0, 1 << _ETH_SS_STATS), 4)
        (count,) = struct.unpack_from("=I", sizes, 16)
        if not count:
            return {}
        room = count + _SPARE
        names = call(struct.pack("=III", _GSTRINGS, _ETH_SS_STATS, count), room * _NAME_BYTES)
        values = call(struct.pack("=II", _GSTATS, count), room * 8)
    if struct.unpack_from("=8xI", names) + struct.unpack_from("=4xI", values) != (count, count):
        return {}
    listed = struct.iter_unpack(f"{_NAME_BYTES}s", names[12 : 12 + count * _NAME_BYTES])
    return {
        name.decode(): value
        for (padded,), value in zip(
            listed, struct.unpack_from(f"={count}Q", values, 8), strict=True
        )
        if wanted.fullmatch(name := padded.rstrip(b"\0"))
    }


def _call(probe: socket.socket, netdev: str, header: bytes, room: int) -> bytes:
    buffer = array.array("B", header + bytes(room))
    request = struct.pack("16sP16x", os.fsencode(netdev), buffer.buffer_info()[0])
    fcntl.ioctl(probe, _SIOCETHTOOL, request)
    return buffer.tobytes()
