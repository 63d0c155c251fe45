import struct
from ipaddress import ip_interface
from unittest.mock import MagicMock, patch

from hypothesis import given
from hypothesis import strategies as st

from verbena.linux.announce import announce
from verbena.linux.links import Link

MAC = bytes.fromhex("020000aabbcc")
ALL_NODES = bytes.fromhex("ff02" + "00" * 13 + "01")


def sent(address):
    namespace = MagicMock()
    namespace.__exit__.return_value = False
    with patch("verbena.linux.announce._await_carrier", return_value=True):
        announce(
            namespace, Link(index=2, name="net1", address=MAC.hex(":")), [ip_interface(address)]
        )
    namespace.__exit__.assert_called_once()
    (call,) = namespace.socket().__enter__().sendto.call_args_list
    return call.args


def test_an_ipv4_address_is_asked_for_by_its_owner():
    packet, destination = sent("192.0.2.5/24")
    assert destination == ("net1", 0x0806, 0, 0, b"\xff" * 6)
    assert packet == bytes.fromhex(
        "0001 0800 06 04 0001 020000aabbcc c0000205 000000000000 c0000205"
    )


@given(st.ip_addresses(v=6))
def test_an_ipv6_address_is_advertised_to_all_nodes_with_a_true_checksum(address):
    packet, destination = sent(address)
    assert destination == ("net1", 0x86DD, 0, 0, bytes.fromhex("333300000001"))
    header, message = packet[:40], packet[40:]
    assert header == bytes.fromhex("60000000 0020 3a ff") + address.packed + ALL_NODES
    assert message[:2] == bytes([136, 0])
    assert message[4:] == b"\x20\0\0\0" + address.packed + b"\x02\x01" + MAC
    # As a receiver checks it: RFC 1071's sum over RFC 8200's pseudo-header and the message.
    covered = header[8:] + struct.pack("!II", len(message), 58) + message
    total = sum(word for (word,) in struct.iter_unpack("!H", covered))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    assert total == 0xFFFF
