"""Passing a node from a running agent to one of a later generation, which waits beside it."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable
from typing import NoReturn

import msgspec

from verbena.linux import sockets
from verbena.linux.host import Host
from verbena.logs import log

SOCKET = "/var/run/verbena/handover.sock"

_YIELD = b"yield\n"
_ANSWER_SECONDS = 5.0


class Greeting(msgspec.Struct):
    """Agents of different releases read it, so fields only get added."""

    generation: int
    ready: bool


async def until_asked(host: Host, generation: int, is_ready: Callable[[], bool]) -> None:
    """Return once a successor has asked this agent to yield."""
    asked = asyncio.Event()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                writer.write(msgspec.json.encode(Greeting(generation, is_ready())) + b"\n")
                if await reader.readline() == _YIELD:
                    asked.set()

    path = host.path(SOCKET)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    listener = sockets.Listener(path)
    # From Python 3.13, start_unix_server looks for the path at which the socket was first bound.
    server = await asyncio.start_server(answer, sock=listener.socket)
    try:
        await asked.wait()
    finally:
        listener.unlink()
        server.close()


async def greeting(host: Host, *, ask_below: int | None = None) -> Greeting | None:
    """The running agent's, which is asked to yield if its generation is below `ask_below`.

    None if it cannot yield, as when it is of an earlier release, or hangs.
    """
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
        connection = sockets.connect(host.path(SOCKET))
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        with contextlib.closing(writer):
            async with asyncio.timeout(_ANSWER_SECONDS):
                found = msgspec.json.decode(await reader.readline(), type=Greeting)
                if ask_below is not None and found.generation < ask_below:
                    writer.write(_YIELD)
                    await writer.drain()
                return found
    return None


def stand_by() -> NoReturn:
    """Start this process anew. That frees the lock, and no thread of it can outlast that.

    It then waits for the lock, and so serves again if its successor ends.
    """
    log.info("yielded to a later agent; standing by")
    sys.stderr.flush()
    os.execv(sys.executable, sys.orig_argv)
