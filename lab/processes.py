"""Handles on processes that stay right when a process ID is reused."""

import abc
import os
import signal
import subprocess
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lab.errors import Timeout
from lab.waiting import wait_for


@dataclass(frozen=True)
class Pid:
    """One process, as this machine numbers it. Another program can load it from a file."""

    number: int
    birth: str | None

    @classmethod
    def of(cls, number: int) -> Self:
        return cls(number, _birth(number))

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            number, birth = path.read_text().split()
        except FileNotFoundError:
            return None
        return cls(int(number), birth)

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".new")
        draft.write_text(f"{self.number} {self.birth}\n")
        draft.replace(path)

    @property
    def alive(self) -> bool:
        return self.birth is not None and _birth(self.number) == self.birth

    def signal(self, number: int) -> None:
        if self.alive:
            with suppress(ProcessLookupError):
                os.kill(self.number, number)

    def stop(self, first: int, grace: float = 10) -> None:
        """Send `first`, and SIGKILL if the process outlives `grace` seconds."""
        what = f"process {self.number} to end"
        self.signal(first)
        try:
            wait_for(lambda: not self.alive, grace, what, interval=0.02)
        except Timeout:
            self.signal(signal.SIGKILL)
            wait_for(lambda: not self.alive, 10, what, interval=0.02)


class Program(abc.ABC):
    """As a context manager, it stops on exit."""

    GRACE = 10.0

    @abc.abstractmethod
    def signal(self, number: int) -> None: ...

    @abc.abstractmethod
    def wait(self, timeout: float = ...) -> int:
        """Return the exit status, or minus the signal that ended the program."""

    def kill(self) -> int:
        self.signal(signal.SIGKILL)
        return self.wait()

    def stop(self, grace: float | None = None) -> int:
        """Send SIGTERM, and SIGKILL after `grace` seconds."""
        self.signal(signal.SIGTERM)
        try:
            return self.wait(self.GRACE if grace is None else grace)
        except Timeout:
            return self.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Process(Program):
    """A program that `nsenter` or `unshare` forked.

    Those wrappers pass on their child's exit status but no signals, so signals go to the child.
    """

    def __init__(self, name: str, wrapper: subprocess.Popen[bytes], log: Path) -> None:
        self.name = name
        self.log = log
        self._wrapper = wrapper
        while (child := _child_of(wrapper.pid)) is None and wrapper.poll() is None:
            time.sleep(0.005)
        self.pid = Pid(wrapper.pid, None) if child is None else Pid.of(child)

    @property
    def running(self) -> bool:
        return self._wrapper.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def signal(self, number: int) -> None:
        self.pid.signal(number)
        if number in (signal.SIGCONT, signal.SIGKILL):
            # nsenter stops itself when its child stops.
            self._wrapper.send_signal(signal.SIGCONT)

    def wait(self, timeout: float = 30) -> int:
        try:
            return self._wrapper.wait(timeout)
        except subprocess.TimeoutExpired:
            raise Timeout(f"{self.name} still runs after {timeout:g} s\n{tail(self.log)}") from None


def tail(log: Path, lines: int = 20) -> str:
    with log.open(errors="replace") as text:
        return "".join(deque(text, lines))


def _stat(pid: int) -> list[str] | None:
    """The fields of /proc/PID/stat from the state onward."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None


def _birth(pid: int) -> str | None:
    """The boot and start time of a live process."""
    fields = _stat(pid)
    # A leader turns zombie before its other threads have let go of their sockets.
    if not fields or (fields[0] in "ZX" and int(fields[17]) <= 1):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{fields[19]}"


def _child_of(parent: int) -> int | None:
    # Not every kernel has /proc/PID/task/TID/children.
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if (fields := _stat(pid)) and int(fields[1]) == parent:
            return pid
    return None
