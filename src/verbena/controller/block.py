"""The block of GUIDs that this replica may hand out without asking anyone."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Container
from typing import NoReturn

from verbena.controller.store import StateError, Store
from verbena.fabric.guids import GuidSet
from verbena.fabric.ledger import BLOCK_SECONDS, Ledger
from verbena.kube.api import ApiError
from verbena.logs import log

_RETRY_SECONDS = 1.0


class NoGuidsError(Exception):
    pass


class NoGuidsYetError(NoGuidsError):
    """The range may well have some."""


class GuidBlock:
    def __init__(self, store: Store, replica: str, in_use: Container[int]) -> None:
        self._store = store
        self._replica = replica
        self._in_use = in_use
        self._guids: dict[int, None] = {}  # In the order of issue
        self._epoch = ""
        self._renewed = float("-inf")
        self._renewing = asyncio.Lock()
        self._wake = asyncio.Event()
        store.informer.listeners.append(self._ledger_changed)

    async def take(self, count: int) -> list[int]:
        """From memory, unless the block has run out. Raises NoGuidsError."""
        if not self._has(count):
            async with self._renewing:
                while not self._has(count):
                    try:
                        ledger, gained = await self._renew(count - len(self._guids))
                    except (ApiError, StateError) as error:
                        raise NoGuidsYetError(f"cannot lease GUIDs: {error}") from error
                    if not gained:
                        self._wake.set()
                        raise _exhausted(ledger, count)
        guids = list(itertools.islice(self._guids, count))
        for guid in guids:
            del self._guids[guid]
        self._wake.set()
        return guids

    def sample(self, count: int) -> list[int]:
        """For a dry run: GUIDs such as a pod would get, none of which is used up."""
        ledger = self._store.ledger
        more = ledger.free.upward(count, ledger.cursor) if ledger else ()
        guids = list(dict.fromkeys([*itertools.islice(self._guids, count), *more]))[:count]
        if len(guids) < count:
            raise _exhausted(ledger, count)
        return guids

    async def run(self) -> NoReturn:
        try:
            while True:
                self._wake.clear()
                try:
                    async with self._renewing:
                        if self._is_due():
                            await self._renew(0)
                except (ApiError, StateError) as error:
                    log.warning("cannot renew the block of GUIDs", error=error)
                    await asyncio.sleep(_RETRY_SECONDS)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await self._wake.wait()
        finally:
            with contextlib.suppress(ApiError, StateError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._resign()

    def _has(self, count: int) -> bool:
        if time.monotonic() - self._renewed > BLOCK_SECONDS:
            self._guids.clear()
        # ib-kubernetes may still be running, and knows nothing of the ledger.
        while used := [g for g in itertools.islice(self._guids, count) if g in self._in_use]:
            for guid in used:
                del self._guids[guid]
        return len(self._guids) >= count

    def _is_due(self) -> bool:
        ledger = self._store.ledger
        if ledger is None:
            return False
        old = not self._guids or time.monotonic() - self._renewed > BLOCK_SECONDS / 3
        aging = old and self._replica in ledger.blocks
        return aging or len(self._guids) < ledger.block_size / 2 or bool(self._surplus(ledger))

    def _surplus(self, ledger: Ledger) -> GuidSet:
        """What a pod has asked for by name, or another replica may need more."""
        held = GuidSet.of(self._guids)
        return (held & ledger.wanted) | (held - ledger.range) if ledger.block_size else held

    async def _renew(self, needed: int) -> tuple[Ledger | None, bool]:
        if not needed and self._store.ledger and (surplus := self._surplus(self._store.ledger)):
            await self._give_back(surplus)
        started, new = time.monotonic(), GuidSet()

        def change(ledger: Ledger | None) -> Ledger | None:
            nonlocal new
            if ledger is None:
                return None
            block = ledger.blocks.get(self._replica)
            kept = GuidSet.of(self._guids) & (block.guids if block else GuidSet())
            self._guids = {guid: None for guid in self._guids if guid in kept}
            refill = ledger.block_size if kept.size < ledger.block_size / 2 else 0
            leased = ledger.leased(self._replica, kept, needed + refill, time.time())
            new = ledger.free - leased.free
            return leased

        ledger = await self._store.change_ledger(change)
        if ledger:
            self._guids |= dict.fromkeys(new)
            self._epoch, self._renewed = ledger.epoch, started
        return ledger, bool(ledger and new)

    async def _give_back(self, guids: GuidSet) -> None:
        """They leave the block first, since a write that seems to fail may have succeeded."""
        self._guids = {guid: None for guid in self._guids if guid not in guids}
        if guids:
            await self._store.change_ledger(lambda old: old and old.returned(self._replica, guids))

    async def _resign(self) -> None:
        await self._give_back(GuidSet.of(self._guids))
        await self._store.change_ledger(
            lambda old: old and old.leased(self._replica, GuidSet(), 0, 0)
        )

    def _ledger_changed(self, key: str) -> None:
        ledger = self._store.ledger
        if ledger is None or ledger.epoch != self._epoch:
            self._guids.clear()
        self._wake.set()


def _exhausted(ledger: Ledger | None, count: int) -> NoGuidsError:
    if ledger is None:
        return NoGuidsYetError(
            "there are no GUIDs until the leading controller has made its ledger"
        )
    return NoGuidsError(
        f"the GUID range {ledger.range} is exhausted: the pod needs {count}, and of "
        f"{ledger.range.size}, {ledger.free.size} are free and {ledger.quarantined.size} in "
        "quarantine; wait for those, delete pods, or widen the range"
    )
