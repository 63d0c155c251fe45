"""A stand-in for kube-proxy: one Service's address, spread over the endpoints that answer."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable, Sequence

Address = tuple[str, int]


class Balancer:
    """It serves in a thread, on the network of the one that creates it."""

    def __init__(self, address: Address, endpoints: Callable[[], Sequence[Address]]) -> None:
        self._endpoints = endpoints
        self._turns = itertools.count()
        self._ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(address),))
        self._thread.start()
        self._ready.wait(10)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    async def _serve(self, address: Address) -> None:
        self._loop, self._closed = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._forward, *address, backlog=1024)
        self._ready.set()
        await self._closed.wait()
        server.close()

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        endpoints = self._endpoints()
        first = next(self._turns) % (len(endpoints) or 1)
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            for endpoint in (*endpoints[first:], *endpoints[:first]):
                with contextlib.suppress(OSError):
                    replies, requests = await asyncio.open_connection(*endpoint)
                    await asyncio.gather(_copy(reader, requests), _copy(replies, writer))
                    return


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
