"""Keeps a bug in one item or task from ending a long-running process, and ends it on a signal."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from verbena.findings import InputError
from verbena.logs import log

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Counter

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 30.0


class Supervisor:
    """Any thread may call `report` and `isolated`. A `part` is a label, so it names no pod."""

    def __init__(self, registry: "CollectorRegistry | None" = None) -> None:
        self._errors = None if registry is None else _error_counter(registry)

    def report(self, part: str, error: BaseException, **context: object) -> None:
        log.error("internal error", part=part, exc_info=error, **context)
        if self._errors is not None:
            self._errors.labels(part).inc()

    @contextlib.contextmanager
    def isolated(self, part: str, **context: object) -> Iterator[None]:
        """For one item of a loop that comes back to it later."""
        try:
            yield
        except Exception as error:
            self.report(part, error, **context)

    async def keep_running(self, part: str, run: Callable[[], Awaitable[object]]) -> NoReturn:
        """Start `run` again whenever it ends, after a pause that grows while it keeps failing."""
        pause = _FIRST_PAUSE
        while True:
            started = time.monotonic()
            with self.isolated(part):
                await run()
            if time.monotonic() - started > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)


def _error_counter(registry: "CollectorRegistry") -> "Counter":
    from prometheus_client import Counter  # An agent without metrics does not load it.

    return Counter("verbena_internal_errors", "Bugs that were caught.", ["part"], registry=registry)


async def until_signal(work: Coroutine[Any, Any, None]) -> None:
    """Run `work` until SIGTERM, SIGINT or SIGQUIT. Its InputError is raised outside any group."""
    task = asyncio.create_task(work)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await task
    except* InputError as group:
        raise group.exceptions[0] from None
    log.info("stopped")
