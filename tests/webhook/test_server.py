import asyncio
import socket

from verbena.webhook import server


def test_a_caller_that_hangs_up_is_no_error(caplog):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()

    async def hang_up():
        async with server.serving(address, None, None):
            _, writer = await asyncio.open_connection(*address)
            writer.write(b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")
            await asyncio.sleep(0.1)
            writer.close()
            await asyncio.sleep(0.1)

    asyncio.run(hang_up())
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
