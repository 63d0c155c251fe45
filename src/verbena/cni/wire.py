"""What passes between the shim and the agent. shim/agent.c is the other end."""

import os
import socket
import struct

import msgspec

from verbena.cnierror import CniError, Code

SOCKET = "/var/run/verbena/agent.sock"
TOMBSTONES = "/var/run/verbena/tombstones"  # Each is one request, as it would have been sent.

HOOK = "verbena-attach"  # The program of a call from a CDI hook, not from a runtime's CNI

MAX_ENVIRONMENT = 256 << 10
MAX_CONFIG = 1 << 20
ACCEPTED = b"\x06"  # Sent as soon as the request is read; until then the shim may give up.

# The layout is the same. verbena-ipam sends the second, so that release 0.1.0 refuses its calls.
_MAGICS = (b"VRB1", b"VRB2")
_REQUEST = struct.Struct(">4sII")  # magic, environment length, config length
_REPLY = struct.Struct(">III")  # exit status, output length, log length


class Call(msgspec.Struct, frozen=True):
    program: str  # The name that the shim was run under
    environment: dict[str, str]
    config: bytes


def receive(connection: socket.socket, descriptors: list[int]) -> bytes:
    """One whole request. Descriptors that come with it are added to the list, even on an error."""
    data, passed, _, _ = socket.recv_fds(connection, 65536, 1, socket.MSG_CMSG_CLOEXEC)
    descriptors += passed
    request = bytearray(data)
    while len(request) < _REQUEST.size or len(request) < _length(request):
        if not data or not (data := connection.recv(65536)):
            raise CniError(Code.IO, "the request was cut short")
        request += data
    return bytes(request)


def decode(request: bytes) -> Call:
    if len(request) < _REQUEST.size or len(request) != _length(request):
        raise CniError(Code.IO, "the request's length is wrong")
    end = _REQUEST.size + _REQUEST.unpack_from(request)[1]
    program, *entries = request[_REQUEST.size : end].decode(errors="replace").split("\0")
    pairs = (entry.partition("=") for entry in entries)
    environment = {name: value for name, equals, value in pairs if name and equals}
    return Call(os.path.basename(program), environment, request[end:])


def reply(status: int, output: bytes, log: bytes = b"") -> bytes:
    return _REPLY.pack(status, len(output), len(log)) + output + log


def _length(request: bytes | bytearray) -> int:
    magic, environment, config = _REQUEST.unpack_from(request)
    if magic not in _MAGICS:
        raise CniError(Code.IO, "the request is not from a Verbena shim")
    if environment > MAX_ENVIRONMENT or config > MAX_CONFIG:
        limits = f"{MAX_CONFIG} bytes of config and {MAX_ENVIRONMENT} of environment"
        raise CniError(Code.IO, f"the request is over the limit of {limits}")
    length: int = _REQUEST.size + environment + config
    return length
