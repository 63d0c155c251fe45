"""Telling the network that an address has moved to this interface."""

import contextlib
import fcntl
import socket
import struct
import time
from collections.abc import Sequence
from ipaddress import IPv6Address

from verbena.linux.ip import Interface
from verbena.linux.links import Link
from verbena.linux.netns import Namespace

_ETH_P_ARP, _ETH_P_IPV6 = 0x0806, 0x86DD
_ICMPV6 = 58
_SIOCGIFFLAGS, _IFF_RUNNING = 0x8913, 0x40
_IFREQ = struct.Struct("16sH22x")
_ALL_NODES = IPv6Address("ff02::1").packed
_CARRIER_SECONDS = 1.0  # Longer would keep a deleted sandbox's VF away.


def announce(namespace: Namespace, link: Link, addresses: Sequence[Interface]) -> None:
    """Once for each address, when the link has carrier. Closes `namespace`, and never fails."""
    mac = bytes.fromhex(link.address.replace(":", ""))
    with namespace, contextlib.suppress(OSError), namespace.socket(socket.AF_PACKET) as sender:
        for address in addresses if _await_carrier(sender, link.name) else ():
            build = _arp_request if address.version == 4 else _neighbour_advertisement
            protocol, destination, packet = build(mac, address.packed)
            sender.sendto(packet, (link.name, protocol, 0, 0, destination))


def _await_carrier(probe: socket.socket, ifname: str) -> bool:
    """By ioctl, which unlike netlink does not queue for the lock that every move holds."""
    deadline = time.monotonic() + _CARRIER_SECONDS
    request = _IFREQ.pack(ifname.encode(), 0)
    while not _IFREQ.unpack(fcntl.ioctl(probe, _SIOCGIFFLAGS, request))[1] & _IFF_RUNNING:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _arp_request(mac: bytes, ip: bytes) -> tuple[int, bytes, bytes]:
    header = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1)
    return _ETH_P_ARP, b"\xff" * 6, header + mac + ip + bytes(6) + ip


def _neighbour_advertisement(mac: bytes, ip: bytes) -> tuple[int, bytes, bytes]:
    """Built whole, because the kernel would not send from an address that is still tentative."""
    override, target_link_address = b"\x20\0\0\0", b"\x02\x01" + mac
    body = override + ip + target_link_address
    length = 4 + len(body)
    covered = ip + _ALL_NODES + struct.pack("!IIBxxx", length, _ICMPV6, 136) + body
    # A one's complement sum of 16-bit words is the whole number modulo 0xFFFF.
    checksum = -int.from_bytes(covered) % 0xFFFF
    header = struct.pack("!IHBB", 6 << 28, length, _ICMPV6, 255) + ip + _ALL_NODES
    return _ETH_P_IPV6, b"\x33\x33\0\0\0\x01", header + struct.pack("!BxH", 136, checksum) + body
