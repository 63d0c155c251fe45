"""gRPC over unix sockets. No other module knows which library does it."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import grpclib.client
import grpclib.server
from google.protobuf.message import Message
from grpclib.const import Cardinality, Handler, Status
from grpclib.exceptions import GRPCError
from grpclib.protocol import H2Protocol

from verbena.linux import sockets

Request = TypeVar("Request", bound=Message)
Reply = TypeVar("Reply", bound=Message)

Methods: TypeAlias = Mapping[str, Handler]  # By path: /package.Service/Method


class RpcError(Exception):
    """Raised by a call that failed, and by a handler to refuse one."""


def unary(
    request: type[Request], reply: type[Reply], handle: Callable[[Request], Awaitable[Reply]]
) -> Handler:
    async def serve(stream: grpclib.server.Stream[Request, Reply]) -> None:
        try:
            await stream.send_message(await handle(await stream.recv_message() or request()))
        except RpcError as error:
            raise GRPCError(Status.FAILED_PRECONDITION, str(error)) from error

    return Handler(serve, Cardinality.UNARY_UNARY, request, reply)


def streaming(
    request: type[Request], reply: type[Reply], replies: Callable[[], AsyncGenerator[Reply, None]]
) -> Handler:
    async def serve(stream: grpclib.server.Stream[Request, Reply]) -> None:
        await stream.recv_message()
        async with contextlib.aclosing(replies()) as messages:
            async for message in messages:
                await stream.send_message(message)

    return Handler(serve, Cardinality.UNARY_STREAM, request, reply)


class _GatheringTransport(asyncio.Transport):
    """Sends what one turn of the event loop has written, all at once.

    grpclib writes a reply's headers, message and trailers one by one, and each wakes the caller.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._pending: list[bytes] = []

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending.append(bytes(data))

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def get_extra_info(self, name: str, default: object = None) -> object:
        return self._transport.get_extra_info(name, default)

    def _flush(self) -> None:
        data, self._pending = b"".join(self._pending), []
        if data and not self._transport.is_closing():
            self._transport.write(data)


class _GatheringProtocol(H2Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(_GatheringTransport(cast(asyncio.Transport, transport)))


class _GatheringServer(grpclib.server.Server):
    def _protocol_factory(self) -> H2Protocol:
        usual = super()._protocol_factory()
        return _GatheringProtocol(usual.handler, usual.config, usual.h2_config)


class Server:
    def __init__(self, methods: Methods) -> None:
        self._methods = methods
        self._server = _GatheringServer([self])
        self._listening: socket.socket | None = None

    def __mapping__(self) -> Methods:
        return self._methods

    async def start(self, listening: socket.socket) -> None:
        self._listening = listening
        await self._server.start(sock=listening)

    async def close(self) -> None:
        # asyncio leaks a connection that it has accepted and not yet set up, with a traceback.
        try:
            if self._listening:
                asyncio.get_running_loop().remove_reader(self._listening)
                await asyncio.sleep(0)
        finally:
            self._server.close()
        # From Python 3.12 this also waits for clients to hang up, which they need not do.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await self._server.wait_closed()


class Client(grpclib.client.Channel):
    """Connects on first use. Use as `async with Client(path) as client`."""

    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self._socket_path = path

    async def __aenter__(self) -> "Client":
        return self

    async def _create_connection(self) -> H2Protocol:
        # The library's own way cannot reach a path longer than sun_path.
        _, protocol = await asyncio.get_running_loop().create_unix_connection(
            self._protocol_factory, sock=sockets.connect(self._socket_path)
        )
        return protocol

    async def connect(self) -> None:
        """Ahead of the first call. Raises RpcError."""
        try:
            await self.__connect__()
        except OSError as error:
            raise RpcError(f"{self._socket_path.name}: {error}") from error

    async def call(
        self, method: str, request: Message, reply: type[Reply], timeout: float = 10
    ) -> Reply:
        async with contextlib.aclosing(
            self._replies(method, Cardinality.UNARY_UNARY, request, reply, timeout)
        ) as replies:
            received = [message async for message in replies]
        if not received:
            raise RpcError(f"{method}: no reply")
        return received[0]

    def watch(
        self, method: str, request: Message, reply: type[Reply]
    ) -> AsyncGenerator[Reply, None]:
        return self._replies(method, Cardinality.UNARY_STREAM, request, reply, None)

    async def _replies(
        self,
        method: str,
        cardinality: Cardinality,
        request: Message,
        reply: type[Reply],
        timeout: float | None,
    ) -> AsyncGenerator[Reply, None]:
        kind = cast(Any, type(request))
        try:
            async with self.request(method, cardinality, kind, reply, timeout=timeout) as stream:
                await stream.send_message(request, end=True)
                async for message in stream:
                    yield message
        except GRPCError as error:
            raise RpcError(error.message or error.status.name) from error
        # On a connection that has just closed, grpclib raises anything, AttributeError included.
        except Exception as error:
            raise RpcError(f"{self._socket_path.name}: {error or type(error).__name__}") from error
