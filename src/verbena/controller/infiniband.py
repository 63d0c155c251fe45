"""The wiring of the controller's work on GUIDs and partitions."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from verbena.controller.admitter import Admitter
from verbena.controller.backends import Backend, OpenSmBackend, UfmBackend
from verbena.controller.block import GuidBlock
from verbena.controller.claim_index import ClaimIndex
from verbena.controller.index import PodIndex
from verbena.controller.leader import Leader
from verbena.controller.lifecycle import cluster_identity, dra_version
from verbena.controller.metrics import Metrics
from verbena.controller.settings import Settings
from verbena.controller.store import Store
from verbena.fabric import policy
from verbena.fabric.guids import derived_range
from verbena.fabric.ports import Rules
from verbena.findings import InputError
from verbena.kube.api import Api
from verbena.linux.filewatch import FileWatch
from verbena.logs import log
from verbena.subnet.ufm import Ufm

Start = Callable[[str, Callable[[], Awaitable[object]]], None]


class InfiniBand:
    """Making one raises InputError."""

    def __init__(self, settings: Settings, api: Api, replica: str, metrics: Metrics) -> None:
        self._settings = settings
        self._api = api
        self._metrics = metrics
        self._policy_watch = FileWatch(filter(None, [settings.policy_file]))
        rules = Rules(
            policy=policy.load(settings.policy_file) if settings.policy_file else None,
            multus_namespace=settings.multus_namespace,
        )
        self._index = PodIndex(api, rules, metrics.supervisor)
        self._store = Store(api, settings.namespace, metrics.supervisor, "ledger", "partition")
        self._block = GuidBlock(self._store, replica, self._index.holders)
        self._claims: ClaimIndex | None = None
        _measure(metrics, self._index, self._store)

    def obstacles(self) -> list[str | None]:
        claims, store = self._claims.informer.problem if self._claims else None, self._store
        return [self._index.problem, store.informer.problem, *store.unreadable.values(), claims]

    async def load(self, start: Start, stack: contextlib.AsyncExitStack) -> tuple[Admitter, Leader]:
        """`start` keeps a task running. Raises InputError."""
        settings, api, index, store = self._settings, self._api, self._index, self._store
        metrics, supervisor = self._metrics, self._metrics.supervisor
        guid_range = derived_range(await cluster_identity(api))
        guid_range = settings.guid_range or guid_range
        log.info("issuing GUIDs", guids=repr(guid_range))
        backend = self._backend(start, stack)
        start("informer", store.informer.run)
        start("informer", index.networks.run)
        await index.networks.loaded.wait()  # Or every pod would have to be read twice.
        start("informer", index.pods.run)
        start("index", index.retry_failures)
        if settings.claims:
            self._claims = ClaimIndex(api, await dra_version(api), index, supervisor)
            start("informer", self._claims.informer.run)
            await self._claims.informer.loaded.wait()
        await index.pods.loaded.wait()
        await store.informer.loaded.wait()
        if settings.policy_file:
            start("policy", partial(self._follow_policy, settings.policy_file))
        start("block", self._block.run)
        block, claims = self._block, self._claims
        return (
            Admitter(api, index, block, guid_range, backend is not None, metrics),
            Leader(settings, api, index, store, block, backend, guid_range, metrics, claims),
        )

    def _backend(self, start: Start, stack: contextlib.AsyncExitStack) -> Backend | None:
        settings, supervisor = self._settings, self._metrics.supervisor
        if settings.backend == "opensm":
            writers = OpenSmBackend(
                self._api, settings.namespace, settings.absent_writers, supervisor
            )
            start("informer", writers.informer.run)
            return writers
        if settings.ufm:
            ufm = Ufm(settings.ufm)
            stack.push_async_callback(ufm.close)
            return UfmBackend(ufm, self._store)
        return None

    async def _follow_policy(self, path: str) -> NoReturn:
        """It reads before it waits, so that a start after a bug takes up the lost change."""
        while True:
            try:
                self._index.set_policy(policy.load(path))
            except InputError as error:
                log.error("the new PKey policy is unusable; the old one stays", error=error)
            await self._policy_watch.changed()


def _measure(metrics: Metrics, index: PodIndex, store: Store) -> None:
    metrics.guids.labels("held").set_function(lambda: len(index.holders))
    metrics.guids.labels("free").set_function(lambda: store.ledger.free.size if store.ledger else 0)
    metrics.guids.labels("quarantined").set_function(
        lambda: store.ledger.quarantined.size if store.ledger else 0
    )
