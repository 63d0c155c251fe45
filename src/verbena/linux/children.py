"""Short-lived programs, started at a fraction of what `subprocess` costs."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Mapping, Sequence


class Child:
    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        descriptors: Sequence[int],
        timeout: float,
    ) -> None:
        """It gets `descriptors` as its own 0, 1, 2 and so on. Raises OSError."""
        self._pid = os.posix_spawn(
            arguments[0],
            list(arguments),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate(descriptors)],
            setsigdef=(signal.SIGPIPE,),  # Python ignores it, and a child would inherit that.
        )
        self._deadline = time.monotonic() + timeout
        self._status: int | None = None

    def wait(self) -> int | None:
        """Its exit status; None if it ran out of time, and was killed. May be called again."""
        while self._pid:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                self._pid, self._status = 0, os.waitstatus_to_exitcode(status)
            elif (seconds := self._deadline - time.monotonic()) > 0:
                self._sleep(seconds)
            else:
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
                self._pid = 0
        return self._status

    def _sleep(self, seconds: float) -> None:
        """Until it ends; before Linux 5.3, which cannot tell, just for a moment."""
        with contextlib.suppress(OSError):
            ended = os.pidfd_open(self._pid)
            try:
                waiting = select.poll()
                waiting.register(ended, select.POLLIN)
                waiting.poll(seconds * 1000)
                return
            finally:
                os.close(ended)
        time.sleep(0.005)
