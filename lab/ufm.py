"""A stand-in for UFM's partition API, written from its description. It is not UFM."""

import base64
import contextlib
import json
import re
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

USERNAME, PASSWORD, TOKEN = "admin", "pass-of-the-lab", "token-of-the-lab"

_DEFAULT_PKEY = 0x7FFF
_QOS = {"mtu_limit": 2, "service_level": 0, "rate_limit": 2.5}
_CREDENTIALS = {
    "ufmRest": base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode(),
    "ufmRestV3": TOKEN,
}


class FakeUfm:
    """While `fault` is set, it is every answer: a status and a body, after `delay` seconds."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.partitions: dict[int, set[int]] = {}
        self.qos: dict[int, dict[str, float]] = {}  # Where it is not the default
        self.refuses_removal = False
        self.calls: list[tuple[str, str, Any]] = []
        self.fault: tuple[int, bytes] | None = None
        self.delay = 0.0
        self.has_delete = True  # Older releases have only the deprecated action.
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.environment = {
            "UFM_ADDRESS": "127.0.0.1",
            "UFM_PORT": str(self.port),
            "UFM_HTTP_SCHEMA": "https" if tls else "http",
            "UFM_USERNAME": USERNAME,
            "UFM_PASSWORD": PASSWORD,
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def answer(self, method: str, url: str, authorization: str, body: Any) -> tuple[int, bytes]:
        _, root, path = url.split("/", 2)
        self.calls.append((method, path, body))
        time.sleep(self.delay)
        if self.fault:
            return self.fault
        if authorization != f"Basic {_CREDENTIALS.get(root)}":
            return 401, b"<html>Unauthorized</html>"
        removal = re.fullmatch(r"resources/pkeys/(0x[0-9a-f]{4})/guids/([0-9a-f,]+)", path)
        settings = re.fullmatch(r"resources/pkeys/(0x[0-9a-f]{4})\?qos_conf=true", path)
        with self._lock:
            if (method, path) == ("GET", "resources/pkeys/?guids_data=true"):
                listed = {
                    hex(pkey): {"guids": [{"guid": f"{guid:016x}"} for guid in guids]}
                    for pkey, guids in self.partitions.items()
                }
                return 200, json.dumps({"0x7fff": {"partition": "management"}} | listed).encode()
            if method == "GET" and settings:
                pkey = int(settings[1], 16)
                found = {"qos_conf": self.qos.get(pkey, _QOS)} if pkey in self.partitions else {}
                return 200, json.dumps(found).encode()
            if (method, path) == ("PUT", "resources/pkeys/qos_conf"):
                if int(body["pkey"], 16) not in self.partitions:
                    return 404, b"no such pkey"
                self.qos[int(body["pkey"], 16)] = {key: body[key] for key in _QOS}
                return 200, b""
            if (method, path) == ("POST", "resources/pkeys"):
                if int(body["pkey"], 16) == _DEFAULT_PKEY:
                    return 400, b"the pkey is out of range"
                self.partitions.setdefault(int(body["pkey"], 16), set()).update(
                    _guids(body["guids"])
                )
                return 201, b""
            if (method, path) == ("POST", "actions/remove_guids_from_pkey"):
                return self._remove(body["pkey"], body["guids"])
            if method == "DELETE" and removal and self.has_delete:
                return self._remove(removal[1], removal[2].split(","))
        return 404, b"not found"

    def _remove(self, name: str, guids: list[str]) -> tuple[int, bytes]:
        pkey = int(name, 16)
        if pkey not in self.partitions:
            return 404, b"no such pkey"
        if self.refuses_removal or not _guids(guids) <= self.partitions[pkey]:
            return 400, b"bad request"  # Whether UFM minds a GUID that is no member is not known.
        self.partitions[pkey] -= _guids(guids)
        if not self.partitions[pkey]:
            del self.partitions[pkey]
            self.qos.pop(pkey, None)
        return 200, b""


def _guids(written: list[str]) -> set[int]:
    assert all(re.fullmatch("[0-9a-f]{16}", guid) for guid in written), written
    return {int(guid, 16) for guid in written}


def _handler(ufm: FakeUfm) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            length = int(self.headers.get("Content-Length", 0))
            if len(sent := self.rfile.read(length)) < length:  # The client was killed.
                return
            authorization = self.headers.get("Authorization", "")
            status, body = ufm.answer(
                self.command, self.path, authorization, json.loads(sent or "0")
            )
            with contextlib.suppress(OSError):  # The client may have given up.
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, format: str, *args: object) -> None:
            pass

    return Handler
