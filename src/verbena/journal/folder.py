"""The state folder: its lock, and versioned records that are replaced whole."""

import fcntl
import os
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from verbena.linux import files
from verbena.linux.host import Host

FOLDER = "/var/lib/verbena"

T = TypeVar("T")


class UnreadableRecordError(Exception):
    """The file is damaged, or was written by a later release."""


class _Envelope(msgspec.Struct):
    version: int
    content: msgspec.Raw


class Record(Generic[T]):
    """One file that holds a `T`."""

    def __init__(self, path: Path, content: type[T], version: int) -> None:
        self.path = path
        self._type = content
        self._version = version

    def read(self) -> T | None:
        try:
            envelope = msgspec.json.decode(self.path.read_bytes(), type=_Envelope)
            if envelope.version != self._version:
                message = f"it has version {envelope.version}; this release reads {self._version}"
                raise UnreadableRecordError(f"{self.path}: {message}")
            return msgspec.json.decode(envelope.content, type=self._type)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise UnreadableRecordError(f"{self.path}: {error}") from error

    def write(self, content: T) -> None:
        document = msgspec.json.encode({"version": self._version, "content": content})
        files.replace(self.path, document, mode=0o600, durable=True)

    def set_aside(self) -> None:
        """Keep an unreadable file for whoever wants to look, out of the next write's way."""
        self.path.replace(self.path.with_suffix(".unreadable"))


class StateFolder:
    def __init__(self, host: Host) -> None:
        self.path = host.path(FOLDER)
        self._lock: int | None = None

    def try_lock(self) -> bool:
        """Take the lock for the rest of this process's life, unless another agent has it."""
        if self._lock is None:
            # Others may pass, since a pod's own root user runs the shim that is kept here.
            self.path.mkdir(mode=0o711, parents=True, exist_ok=True)
            self._lock = os.open(self.path / "agent.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def record(self, name: str, content: type[T], version: int) -> Record[T]:
        return Record(self.path / f"{name}.json", content, version)
