"""Kubelet and containerd in the guest, which tests may stop, start and confine."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lab.services import wait_serving
from lab.vm.remote import Process, Remote


class Daemon:
    """`probe` returns a true value once the daemon serves."""

    def __init__(
        self, remote: Remote, logs: Path, command: Sequence[str], probe: Callable[[], object]
    ) -> None:
        self.name = command[0]
        self.log = logs / f"{self.name}.log"
        self.confined = False
        self._remote = remote
        self._command = command
        self._probe = probe

    @property
    def pid(self) -> int | None:
        return self._remote.processes().get(self.name)

    @property
    def running(self) -> bool:
        return self.pid is not None

    def start(
        self, *, wait: bool = True, memlock: int | None = None, sys_resource: bool = True
    ) -> None:
        """Start the daemon unless it is running.

        `memlock` is its soft and hard limit in bytes. Without `sys_resource`, neither it nor
        its children can raise a hard limit.
        """
        if not self.running:
            wrapper = [] if memlock is None else ["prlimit", f"--memlock={memlock}"]
            wrapper += [] if sys_resource else ["setpriv", "--bounding-set=-sys_resource"]
            self._remote.launch(self.name, *wrapper, *self._command, log=self.log.name)
            self.confined = bool(wrapper)
        if wait:
            wait_serving(self.log, lambda: self.running, self._probe)

    def stop(self, *, kill: bool = False) -> None:
        if pid := self.pid:
            process = Process(self._remote, self.name, pid, self.log)
            (process.kill if kill else process.stop)()

    def restart(
        self, *, kill: bool = False, memlock: int | None = None, sys_resource: bool = True
    ) -> None:
        self.stop(kill=kill)
        self.start(memlock=memlock, sys_resource=sys_resource)
