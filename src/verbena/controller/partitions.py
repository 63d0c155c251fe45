"""The leader's work on partitions: record, tell the subnet manager, repair."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn

from msgspec.structs import replace

from verbena.controller.backends import Backend
from verbena.controller.metrics import Metrics
from verbena.controller.store import StateError, Store
from verbena.controller.view import View
from verbena.fabric.guids import GuidSet
from verbena.kube.api import ApiError
from verbena.logs import log
from verbena.networks.infiniband import DEFAULT_PKEY, format_pkey
from verbena.subnet import SubnetError

_FIRST_PAUSE = 0.25


class Partitions:
    """One task for each, so a failing one holds up no other. Changes made meanwhile are batched."""

    def __init__(
        self, view: View, store: Store, backend: Backend, metrics: Metrics, tasks: asyncio.TaskGroup
    ) -> None:
        self.joined: defaultdict[int, set[int]] = defaultdict(set)
        self.trouble: dict[int, str] = {}
        self.found: GuidSet | None = None  # Members of any partition, whoever added them
        self.on_joined: Callable[[int], None] = lambda guid: None
        self._view = view
        self._store = store
        self._backend = backend
        self._metrics = metrics
        self._tasks = tasks
        self._stale: set[int] = set()
        self._running: set[int] = set()

    def changed(self, pkey: int) -> None:
        self._stale.add(pkey)
        if pkey not in self._running:
            self._running.add(pkey)
            self._tasks.create_task(self._keep(pkey))

    async def keep_true(self, interval: float) -> NoReturn:
        pause = 0.0
        while True:
            try:
                await self._survey()
                pause = 0.0
            except SubnetError as error:
                pause = self._failed(error, pause)
            records = self._store.partitions
            for pkey in {*records, *self._view.members}:
                record, members = records.get(pkey), self._view.members[pkey]
                recorded = (record.members.size, bool(record.leaving)) if record else (0, False)
                if members != self.joined[pkey] or recorded != (len(members), False):
                    self.changed(pkey)
            await asyncio.sleep(pause or interval)

    async def _survey(self) -> None:
        before = {pkey: set(joined) for pkey, joined in self.joined.items()}
        actual = await self._backend.members()
        tenants = (guids for pkey, guids in (actual or {}).items() if pkey != DEFAULT_PKEY)
        self.found = GuidSet.of(guid for guids in tenants for guid in guids)
        for pkey, joined in before.items() if actual is not None else ():
            if lost := (joined & self.joined[pkey]) - (actual or {}).get(pkey, set()):
                log.warning("members are missing", pkey=format_pkey(pkey), count=len(lost))
                self._metrics.repairs.inc(len(lost))
                self.joined[pkey] -= lost

    async def _keep(self, pkey: int) -> None:
        pause = 0.0
        while pkey in self._stale:
            self._stale.discard(pkey)
            try:
                await self._sync(pkey)
                self.trouble.pop(pkey, None)
                pause = 0.0
            except (SubnetError, ApiError, StateError) as error:
                self.trouble[pkey] = str(error)
                self._stale.add(pkey)
                pause = self._failed(error, pause, pkey=format_pkey(pkey))
                await asyncio.sleep(pause)
        self._running.discard(pkey)

    async def _sync(self, pkey: int) -> None:
        members = set(self._view.members[pkey])
        self.joined[pkey] &= members
        wanted = GuidSet.of(members)
        record = await self._store.change_partition(pkey, lambda old: old.towards(wanted))
        if not record.members and not record.leaving:
            return
        complete = await self._backend.apply(record, frozenset(self.joined[pkey]))
        new, self.joined[pkey] = members - self.joined[pkey], members
        for guid in new:
            self.on_joined(guid)
        if complete and record.leaving:
            self.found = self.found and self.found - record.leaving
            await self._store.change_partition(
                pkey, lambda old: replace(old, leaving=old.leaving - record.leaving)
            )
        left = record.leaving.size if complete else 0
        log.debug("partition updated", pkey=format_pkey(pkey), joined=len(new), left=left)

    def _failed(self, error: Exception, pause: float, **fields: str) -> float:
        """The next pause, spread so that partitions do not all retry at once."""
        log.warning("the subnet manager is not up to date", error=error, **fields)
        self._metrics.subnet_errors.inc()
        longest = max(self._backend.longest_pause, _FIRST_PAUSE)
        return min(max(pause * random.uniform(1.5, 2.5), _FIRST_PAUSE), longest)
