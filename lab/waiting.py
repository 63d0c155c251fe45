"""Polling with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

from lab.commands import CommandFailed
from lab.errors import Timeout

T = TypeVar("T")


def wait_for(
    predicate: Callable[[], T | None], timeout: float, what: str, *, interval: float = 0.2
) -> T:
    """Return the predicate's first true value.

    A failed command or assertion means "not yet", and the last one is quoted on a timeout.
    Any other exception ends the wait.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := predicate():
                return value
            last = repr(value)
        except (CommandFailed, AssertionError) as error:
            last = str(error)
        if time.monotonic() >= deadline:
            raise Timeout(f"waited {timeout:g} s for {what}; last result: {last}")
        time.sleep(interval)
