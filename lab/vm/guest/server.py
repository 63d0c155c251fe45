"""Runs in the guest, and does what lab.vm.remote asks: one line of JSON each way per connection."""

import base64
import json
import os
import signal
import socketserver
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

PORT = 7000

spawned: dict[str, subprocess.Popen[bytes]] = {}


def run(command: list[str], stdin: str, timeout: float, env: dict[str, str]) -> object:
    """Return the status and both outputs, or None on a timeout."""
    pipe = subprocess.PIPE
    try:
        child = _start(command, env, stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        return 127, "", str(error)
    try:
        outputs = child.communicate(base64.b64decode(stdin), timeout)
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        return None
    return child.returncode, *(output.decode(errors="replace") for output in outputs)


def spawn(key: str, command: list[str], log: str, env: dict[str, str]) -> int:
    with open(log, "ab") as output:
        spawned[key] = _start(command, env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    return spawned[key].pid


def send(key: str, number: int, group: bool) -> None:
    child = spawned[key]
    if child.poll() is None:
        (os.killpg if group else os.kill)(child.pid, number)


def wait(key: str, timeout: float) -> int | None:
    with suppress(subprocess.TimeoutExpired):
        return spawned[key].wait(timeout)
    return None


def running() -> dict[str, int]:
    return {key: child.pid for key, child in list(spawned.items()) if child.poll() is None}


def write(path: str, content: str, mode: int) -> None:
    # By renaming, so that a program that watches the file never reads half of it.
    draft = Path(path).with_name(f".{Path(path).name}.new")
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.write_bytes(base64.b64decode(content))
    draft.chmod(mode)
    draft.replace(path)


def read(path: str) -> str:
    return Path(path).read_text(errors="replace")


def _start(command: list[str], env: dict[str, str], **streams: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, env=os.environ | env, start_new_session=True, **streams)


CALLS: dict[str, Any] = {f.__name__: f for f in (run, spawn, send, wait, running, write, read)}


class Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        name, arguments = json.loads(self.rfile.readline())
        try:
            reply = {"result": CALLS[name](**arguments)}
        except OSError as error:
            reply = {"error": str(error)}
        self.wfile.write(json.dumps(reply).encode() + b"\n")


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128


if __name__ == "__main__":
    Server((sys.argv[1], PORT), Handler).serve_forever()
