"""A TCP handshake between two network namespaces, which may be on different machines."""

import errno
import socket

from verbena.linux.netns import Namespace


def answer(namespace: Namespace, source: str, target: str, port: int, seconds: float) -> str | None:
    """Why the port cannot be reached, if it cannot."""
    family = socket.AF_INET6 if ":" in target else socket.AF_INET
    with namespace.socket(family, socket.SOCK_STREAM) as client:
        client.settimeout(seconds)
        try:
            client.bind((source, 0))
            client.connect((target, port))
        except TimeoutError:
            return f"no answer in {seconds:g} s"
        except OSError as error:
            return error.strerror or str(error)
    return None


def listen(namespace: Namespace, address: str, port: int) -> socket.socket | None:
    """None if the port is taken: a connection would then disturb whoever has it."""
    server = namespace.socket(
        socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_STREAM
    )
    try:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind((address, port))
        server.listen()
    except OSError as error:
        server.close()
        if error.errno == errno.EADDRINUSE:
            return None
        raise
    return server
