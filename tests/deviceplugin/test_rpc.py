import asyncio
import socket

import pytest

from verbena.kubelet import rpc
from verbena.kubelet.proto import deviceplugin_pb2 as pb

SETTINGS = bytes.fromhex("000000 04 00 00000000")
GOAWAY = bytes.fromhex("000008 07 00 00000000 00000000 00000000")


@pytest.mark.parametrize("last_words", [b"", SETTINGS + GOAWAY, b"not HTTP/2 at all"])
@pytest.mark.parametrize("turns", range(4))
def test_a_kubelet_that_dies_during_a_call_is_an_rpc_error(tmp_path, last_words, turns):
    async def die(listener):
        for _ in range(turns):
            await asyncio.sleep(0)
        with listener, (await asyncio.get_running_loop().sock_accept(listener))[0] as peer:
            peer.send(last_words)

    async def call():
        listener = socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX)
        listener.setblocking(False)
        dying = asyncio.create_task(die(listener))
        async with rpc.Client(tmp_path / "s") as client:
            with pytest.raises(rpc.RpcError):
                await client.call("/a.B/C", pb.Empty(), pb.Empty, timeout=2)
        await dying

    asyncio.run(call())
