"""Telling the network that an address has moved to this interface."""

import contextlib
import socket
import struct
import time
from collections.abc import Sequence
from ipaddress import IPv6Address

from verbena.linux.ip import Interface
from verbena.linux.netns import Namespace

_ETH_P_ARP, _ETH_P_IPV6 = 0x0806, 0x86DD
_ICMPV6 = 58
_ALL_NODES = IPv6Address("ff02::1").packed
_CARRIER_SECONDS = 1.0  # Longer would keep a deleted sandbox's VF away.


def announce(namespace: Namespace, ifname: str, addresses: Sequence[Interface]) -> None:
    """Once for each address, when the link has carrier. Closes `namespace`, and never fails."""
    with namespace, contextlib.suppress(OSError):
        deadline = time.monotonic() + _CARRIER_SECONDS
        while (link := namespace.links.get(ifname)) and not link.carrier:
            if time.monotonic() > deadline:
                return
            time.sleep(0.1)
        if link:
            mac = bytes.fromhex(link.address.replace(":", ""))
            with namespace.socket(socket.AF_PACKET) as sender:
                for address in addresses:
                    build = _arp_request if address.version == 4 else _neighbour_advertisement
                    protocol, destination, packet = build(mac, address.packed)
                    sender.sendto(packet, (ifname, protocol, 0, 0, destination))


def _arp_request(mac: bytes, ip: bytes) -> tuple[int, bytes, bytes]:
    header = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1)
    return _ETH_P_ARP, b"\xff" * 6, header + mac + ip + bytes(6) + ip


def _neighbour_advertisement(mac: bytes, ip: bytes) -> tuple[int, bytes, bytes]:
    """Built whole, because the kernel would not send from an address that is still tentative."""
    override, target_link_address = b"\x20\0\0\0", b"\x02\x01" + mac
    body = override + ip + target_link_address
    length = 4 + len(body)
    covered = ip + _ALL_NODES + struct.pack("!IIBxxx", length, _ICMPV6, 136) + body
    checksum = -int.from_bytes(covered) % 0xFFFF
    header = struct.pack("!IHBB", 6 << 28, length, _ICMPV6, 255) + ip + _ALL_NODES
    return _ETH_P_IPV6, b"\x33\x33\0\0\0\x01", header + struct.pack("!BxH", 136, checksum) + body
