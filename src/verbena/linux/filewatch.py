"""Waiting for a few files to change.

They are polled. A stat follows links, so it sees an edit, a rename and a ConfigMap's swap of
`..data` alike.
"""

import asyncio
import contextlib
from collections.abc import Iterable

from verbena.linux import files
from verbena.ticks import until_next

_POLL_SECONDS = 0.5
_SETTLE_SECONDS = 0.1


class FileWatch:
    """Make the watch before first reading the files, so that no change falls in between."""

    def __init__(self, paths: Iterable[str], poll_seconds: float | None = None) -> None:
        self._poll_seconds = poll_seconds or _POLL_SECONDS
        self._paths = tuple(paths)
        self._seen = self._identities()
        self._forced = asyncio.Event()

    def force(self) -> None:
        """Make `changed` return even if no file differs, as SIGHUP asks."""
        self._forced.set()

    async def changed(self) -> None:
        """Return once a file was edited, replaced, created or removed since the last return."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(until_next(self._poll_seconds)):
                    await self._forced.wait()
            current = self._identities()
            if current == self._seen and not self._forced.is_set():
                continue
            # Half a YAML file is often valid, so let a write in place finish.
            await asyncio.sleep(_SETTLE_SECONDS)
            if current == self._identities():
                self._seen = current
                self._forced.clear()
                return

    def _identities(self) -> list[object]:
        return [files.identity(path) for path in self._paths]
