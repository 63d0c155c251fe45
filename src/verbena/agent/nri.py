"""Starts the NRI plugin once a pool wants it. Until then, its protocol is not loaded."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from verbena.grants.snapshot import Published

if TYPE_CHECKING:
    from verbena.nri.plugin import NriPlugin


class LazyNri:
    def __init__(self, published: Published, load: Callable[[], "NriPlugin"]) -> None:
        self._published = published
        self._load = load
        self._plugin: NriPlugin | None = None

    def is_connected(self) -> bool:
        return self._plugin is not None and self._plugin.connected

    async def run(self) -> NoReturn:
        await self._published.until(lambda: self._published.current.nri_keys)
        # Not in a thread: a container that kubelet created meanwhile would go without.
        self._plugin = self._load()
        await self._plugin.run()
