"""The lab's daemons, which tests may stop and start."""

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.errors import LabError, Timeout
from lab.namespaces import Namespaces
from lab.processes import Pid, tail
from lab.waiting import wait_for


@dataclass(frozen=True)
class Service:
    """`probe` returns a true value once the daemon serves."""

    namespaces: Namespaces
    folder: Path
    command: Sequence[str]
    probe: Callable[[], object] = lambda: True

    @property
    def name(self) -> str:
        return self.command[0]

    @property
    def log(self) -> Path:
        return self.namespaces.logs / f"{self.name}.log"

    @property
    def pid(self) -> Pid | None:
        return Pid.load(self._pid_file)

    @property
    def running(self) -> bool:
        return (pid := self.pid) is not None and pid.alive

    def start(self, *, wait: bool = True) -> None:
        """Start the daemon unless it is running."""
        if not self.running:
            self.namespaces.spawn(*self.command, log=self.log).pid.save(self._pid_file)
        if wait:
            wait_serving(self.log, lambda: self.running, self.probe)

    def stop(self, *, kill: bool = False) -> None:
        if pid := self.pid:
            pid.stop(signal.SIGKILL if kill else signal.SIGTERM)

    def restart(self, *, kill: bool = False) -> None:
        self.stop(kill=kill)
        self.start()

    @property
    def _pid_file(self) -> Path:
        return self.folder / f"{self.name}.pid"


def wait_serving(log: Path, running: Callable[[], bool], probe: Callable[[], object]) -> None:
    """Wait for the daemon that `log` is named after."""

    def ready() -> object:
        if not running():
            raise LabError(f"{log.stem} has exited:\n{tail(log)}")
        return probe()

    try:
        wait_for(ready, 120, f"{log.stem} to serve")
    except Timeout as error:
        raise Timeout(f"{error}\n{tail(log)}") from None
