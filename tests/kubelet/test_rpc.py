import asyncio
import gc
import socket
import sys

import pytest

from verbena.kubelet import rpc
from verbena.kubelet.proto import deviceplugin_pb2 as pb
from verbena.linux import sockets

DATA, HEADERS = 0, 1  # HTTP/2's types of frame


@pytest.mark.parametrize("turns", range(4))
def test_a_client_that_connects_as_the_server_closes_causes_no_traceback(
    tmp_path, monkeypatch, turns
):
    """Python 3.13 prints one if a connection is between its accept and its transport."""
    ignored = []
    monkeypatch.setattr(sys, "unraisablehook", lambda error: ignored.append(error.exc_type))

    async def close_after_connect():
        server = rpc.Server({})
        await server.start(sockets.Listener(tmp_path / "socket").socket)
        with sockets.connect(tmp_path / "socket"):
            for _ in range(turns):
                await asyncio.sleep(0)
            await server.close()
        await asyncio.sleep(0.05)

    asyncio.run(close_after_connect())
    gc.collect()
    assert TypeError not in ignored


async def echoed(folder, messages):
    """The replies of a server that returns each request."""

    async def echo(request):
        return request

    server = rpc.Server({"/test/Echo": rpc.unary(pb.Device, pb.Device, echo)})
    await server.start(sockets.Listener(folder / "socket").socket)
    try:
        async with rpc.Client(folder / "socket") as client:
            return [await client.call("/test/Echo", each, pb.Device) for each in messages]
    finally:
        await server.close()


def test_a_reply_leaves_in_one_write(tmp_path, monkeypatch):
    sent, send = [], socket.socket.send
    monkeypatch.setattr(socket.socket, "send", lambda s, data: sent.append(data) or send(s, data))

    asyncio.run(echoed(tmp_path, [pb.Device(ID="marker")]))

    _, reply = [data for data in sent if b"marker" in data]
    assert frame_types(reply)[-3:] == [HEADERS, DATA, HEADERS]


def frame_types(data):
    types = []
    while data:
        types.append(data[3])
        data = data[9 + int.from_bytes(data[:3]) :]
    return types


def test_a_reply_larger_than_the_callers_window_arrives_whole(tmp_path):
    messages = [pb.Device(ID="x" * (10 << 20)), pb.Device(ID="next")]
    assert asyncio.run(echoed(tmp_path, messages)) == messages
