"""/metrics, /readyz and /healthz, served off the event loop."""

import asyncio
import contextlib
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from verbena.escaping import json_text
from verbena.findings import Finding, InputError
from verbena.supervision import Supervisor

_STALL_SECONDS = 5.0


@contextlib.contextmanager
def serving(
    address: tuple[str, int] | None,
    registry: CollectorRegistry,
    obstacles: Callable[[], Sequence[str]],
    supervisor: Supervisor,
    documents: Mapping[str, Callable[[], object]] | None = None,
) -> Iterator[None]:
    """Serve at `address`, if there is one. The process is ready when it has no `obstacles`.

    It is healthy while the caller's event loop turns. `documents` are further routes, as JSON.
    """
    if address is None:
        yield
        return

    responds = _loop_probe()
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._reply(HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE_LATEST)
            elif documents and path in documents:
                body = json_text(documents[path]()).encode()
                self._reply(HTTPStatus.OK, body, "application/json")
            elif path == "/readyz" and (reasons := obstacles()):
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, "\n".join([*reasons, ""]).encode())
            elif path == "/healthz" and not responds():
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, b"the event loop has stalled\n")
            elif path in ("/readyz", "/healthz"):
                self._reply(HTTPStatus.OK, b"ok\n")
            else:
                self._reply(HTTPStatus.NOT_FOUND, b"try /metrics, /readyz or /healthz\n")

        def _reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes would drown the log."""

    class Server(ThreadingTCPServer):
        address_family = family
        allow_reuse_address = True
        daemon_threads = True

        def handle_error(self, request: object, client_address: object) -> None:
            """A client that hangs up is no fault of ours."""
            error = sys.exception()
            if error and not isinstance(error, OSError):
                supervisor.report("endpoints", error)

    try:
        server = Server(address, Handler)
    except OSError as error:
        message = f"Cannot listen on {address[0]}:{address[1]}: {error.strerror}."
        fix = "Choose a free port and an address of this machine."
        raise InputError(Finding("usage", "error", "--metrics-address", message, fix)) from error
    with server, _accepting(server):
        yield


@contextlib.contextmanager
def _accepting(server: ThreadingTCPServer) -> Iterator[None]:
    """`serve_forever` would wake several times a second, to see whether it should stop."""
    closing = threading.Event()

    def accept() -> None:
        while not closing.is_set():
            server.handle_request()

    thread = threading.Thread(target=accept, daemon=True)
    thread.start()
    try:
        yield
    finally:
        closing.set()
        server.socket.shutdown(socket.SHUT_RDWR)
        thread.join()


def _loop_probe() -> Callable[[], bool]:
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return lambda: True

    def responds() -> bool:
        turned = threading.Event()
        loop.call_soon_threadsafe(turned.set)
        return turned.wait(_STALL_SECONDS)

    return responds
