"""What the agent remembers across restarts: its last offers, and who holds what."""

import asyncio
import time
from collections.abc import Iterable
from typing import NoReturn, TypeVar

from msgspec.structs import replace

from verbena.grants.holds import Hold, Holds
from verbena.grants.offers import Offer, PoolOffer
from verbena.journal.folder import Record, StateFolder, UnreadableRecordError
from verbena.kubelet.assignments import assignments
from verbena.linux.host import Host
from verbena.linux.processes import pod_is_running
from verbena.logs import log

T = TypeVar("T")

_BATCH_SECONDS = 0.1
_RETRY_SECONDS = 5.0
_KUBELET_LAG_SECONDS = 5.0


class Ledger:
    def __init__(self, host: Host, state: StateFolder) -> None:
        self._host = host
        self._offers_record = state.record("offers", list[PoolOffer], version=1)
        self._holds_record = state.record("holds", list[Hold], version=1)
        self.offers = {pool.resource: pool for pool in _recover(self._offers_record)}
        self.holds = Holds(_recover(self._holds_record))
        self._withdrawn: dict[tuple[str, str], tuple[Offer, float]] = {}  # And until when
        self._unsaved = asyncio.Event()
        self._refreshing = asyncio.Lock()

    def changed(self) -> None:
        self._unsaved.set()

    def set_offers(self, offers: dict[str, PoolOffer]) -> None:
        now = time.monotonic()
        self._withdrawn = {key: entry for key, entry in self._withdrawn.items() if entry[1] > now}
        for resource, before in self.offers.items():
            for device, offer in before.devices.items():
                if resource in offers and device not in offers[resource].devices:
                    self._withdrawn[resource, device] = offer, now + _KUBELET_LAG_SECONDS
        self.offers = offers
        self.changed()

    def was_just_offered(self, resource: str, device: str) -> bool:
        entry = self._withdrawn.get((resource, device))
        return entry is not None and entry[1] > time.monotonic()

    def reinstate(self, resource: str, devices: Iterable[str]) -> None:
        """Take back the withdrawal of devices that kubelet had already chosen."""
        pool = self.offers[resource]
        back = {device: self._withdrawn[resource, device][0] for device in devices}
        self.offers[resource] = replace(pool, devices=pool.devices | back)

    async def refresh(self) -> bool:
        """Ask kubelet who holds what, and say whether that changed anything."""
        async with self._refreshing:
            seen = await assignments(self._host)
            running = {
                uid
                for uid in self.holds.in_doubt(seen)
                if await asyncio.to_thread(pod_is_running, self._host, uid)
            }
            before = set(self.holds), self.holds.confirmed
            self.holds.update(seen, running)
            return (set(self.holds), self.holds.confirmed) != before

    async def keep_saved(self) -> NoReturn:
        """Write behind Allocate. Kubelet's own records cover a crash in between."""
        try:
            while True:
                await self._unsaved.wait()
                await asyncio.sleep(_BATCH_SECONDS)
                self._unsaved.clear()
                if not await asyncio.to_thread(self._save, *self._snapshot()):
                    self._unsaved.set()
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            if self._unsaved.is_set():
                self._save(*self._snapshot())

    def _snapshot(self) -> tuple[list[PoolOffer], list[Hold]]:
        return list(self.offers.values()), self.holds.of_device_plugins()

    def _save(self, offers: list[PoolOffer], holds: list[Hold]) -> bool:
        try:
            self._offers_record.write(offers)
            self._holds_record.write(holds)
        except OSError as error:
            log.error("cannot save state; still serving", error=str(error))
            return False
        return True


def _recover(record: Record[list[T]]) -> list[T]:
    try:
        return record.read() or []
    except UnreadableRecordError as error:
        log.error("state is unreadable; rebuilding it from kubelet", error=str(error))
        record.set_aside()
        return []
