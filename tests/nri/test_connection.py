import asyncio
import socket
import struct

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from verbena.nri.connection import Connection
from verbena.nri.proto import nri_pb2, ttrpc_pb2


def calls_heard(sent):
    """The calls that reach the handler, and the error that ends the connection."""
    heard = []

    async def serve(ours):
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        try:
            greeting = nri_pb2.RegisterPluginRequest()
            await Connection(reader, writer).serve(
                "s", "m", greeting, lambda *call: heard.append(call) or b""
            )
        finally:
            writer.close()

    ours, theirs = socket.socketpair()
    with theirs, pytest.raises((OSError, EOFError, DecodeError)) as ended:
        theirs.sendall(sent)
        theirs.shutdown(socket.SHUT_WR)
        asyncio.run(serve(ours))
    return heard, ended.value


def frame(kind, message):
    return struct.pack(">IIBx", message.ByteSize(), 1, kind) + message.SerializeToString()


def chunk(connection, data):
    return struct.pack(">II", connection, len(data)) + data


@given(st.lists(st.binary(max_size=30), max_size=4), st.integers(1, 50))
def test_calls_survive_any_chunking(payloads, size):
    stream = b"".join(frame(1, ttrpc_pb2.Request(method="M", payload=p)) for p in payloads)
    sent = b"".join(chunk(1, stream[at : at + size]) for at in range(0, len(stream), size))
    assert calls_heard(sent)[0] == [("M", payload) for payload in payloads]


def test_a_refusal_ends_the_connection_with_its_reason():
    refusal = ttrpc_pb2.Response(status={"code": 3, "message": "bad index"})
    assert "bad index" in str(calls_heard(chunk(2, frame(2, refusal)))[1])


def test_an_oversized_frame_is_refused():
    assert "oversized" in str(calls_heard(chunk(1, struct.pack(">IIBx", 2**31, 1, 1)))[1])
