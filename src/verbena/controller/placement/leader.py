"""One term of placement. The event loop only passes objects on, so the webhook never waits."""

import asyncio
import copy
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from verbena import threads
from verbena.allocator.jobs.placer import JobOutcome
from verbena.controller.placement.planner import Planner
from verbena.controller.placement.steps import Done, Step
from verbena.controller.placement.writer import Writer
from verbena.kube.api import Api, ApiError
from verbena.kube.informer import Informer
from verbena.kube.objects import NAMESPACE, NODE, POD, Json, Kind, Metadata, Object
from verbena.kube.resources import claim_kind
from verbena.kube.snapshot import resource_kinds
from verbena.logs import log
from verbena.notifier import Notifier, listening
from verbena.resourceapi import VERSIONS
from verbena.supervision import Supervisor

_TICK_SECONDS = 0.25  # While any job waits
_SETTLE_SECONDS, _WRITING_SECONDS = 0.01, 1.0
_BUG = "Verbena's controller met an internal error; see its log."
_EMPTY = msgspec.Raw(b"{}")
_OF_DRA = (
    "ResourceSlice",
    "DeviceClass",
    "DeviceTaintRule",
    "ResourceClaim",
    "ResourceClaimTemplate",
)


class _Metadata(Metadata):
    labels: dict[str, str] = {}
    owner_references: list[Json] = []


class _Stored(Object):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    spec: msgspec.Raw = _EMPTY
    status: msgspec.Raw = _EMPTY


class _Change(NamedTuple):
    kind: Kind
    key: str
    stored: _Stored | None

    def document(self) -> Json | None:
        if self.stored is None:
            return None
        fields: Json = msgspec.json.decode(msgspec.json.encode(self.stored))
        return fields | {"apiVersion": self.kind.api_version, "kind": self.kind.kind}


class PlacementMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.waiting = Gauge(
            "verbena_jobs_waiting", "Jobs with pods that have no node yet.", registry=registry
        )
        self._plans = Counter(
            "verbena_job_plans", "Searches for a job's plan.", ["verdict"], registry=registry
        )
        self._seconds = Histogram(
            "verbena_job_plan_seconds",
            "Time of one search.",
            buckets=(0.01, 0.1, 0.5, 2, 10),
            registry=registry,
        )

    def solved(self, outcome: JobOutcome) -> None:
        self._plans.labels(outcome.verdict).inc()
        self._seconds.observe(outcome.seconds)
        if outcome.verdict == "fits":
            log.info("job planned", job=outcome.name, pods=outcome.size, seconds=outcome.seconds)


async def lead(api: Api, metrics: PlacementMetrics, supervisor: Supervisor) -> None:
    try:
        kinds = [kind for kind in await resource_kinds(api) if kind.kind in _OF_DRA]
    except ApiError as error:
        log.warning("waiting for the API server", error=error)
        return
    try:
        await _Term(api, [NODE, NAMESPACE, POD, *kinds], metrics, supervisor).run()
    finally:
        metrics.waiting.set(0)


class _Term:
    def __init__(
        self, api: Api, kinds: list[Kind], metrics: PlacementMetrics, supervisor: Supervisor
    ) -> None:
        claims = next((k for k in kinds if k.kind == "ResourceClaim"), claim_kind(VERSIONS[0]))
        self._metrics = metrics
        self._supervisor = supervisor
        self._planner = Planner(claims, metrics.solved)
        self._writer = Writer(api, claims)
        self._inbox: deque[_Change | Done] = deque()
        self._arrived, self._written = Notifier(), Notifier()
        self._writing: set[str] = set()  # The jobs that have a step under way
        self._informers = [Informer(api, kind, _Stored, supervisor=supervisor) for kind in kinds]
        for kind, informer in zip(kinds, self._informers, strict=True):
            informer.listeners.append(partial(self._pass_on, kind, informer))

    async def run(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())
            steps: asyncio.Queue[tuple[str, Step]] = asyncio.Queue()
            tasks.create_task(
                self._plan(lambda step: loop.call_soon_threadsafe(steps.put_nowait, step))
            )
            while True:
                tasks.create_task(self._carry_out(*await steps.get()))

    def _pass_on(self, kind: Kind, informer: Informer[_Stored], key: str) -> None:
        stored = informer.objects.get(key)
        self._post(_Change(kind, key, copy.copy(stored)))
        if stored:  # The planner keeps all that it needs, and the cluster is in memory only once.
            stored.metadata, stored.spec, stored.status = _Metadata(), _EMPTY, _EMPTY

    def _post(self, news: _Change | Done) -> None:
        self._inbox.append(news)
        self._arrived.notify()

    async def _carry_out(self, job: str, step: Step) -> None:
        done = Done(job, step, error=_BUG)
        with self._supervisor.isolated("placement", job=job):
            self._writing.add(job)
            done = await self._writer.carry_out(job, step)
        self._writing.discard(job)
        self._written.notify()
        self._post(done)

    async def _plan(self, start: Callable[[tuple[str, Step]], object]) -> NoReturn:
        is_idle = False
        with listening(self._arrived) as arrivals, listening(self._written) as writes:
            while True:
                await arrivals.wait(None if is_idle else _TICK_SECONDS, _SETTLE_SECONDS)
                # Reading the echo of each write at once would slow the writes that follow it.
                writes.clear()
                if self._writing:
                    await writes.wait(_WRITING_SECONDS)
                await threads.run(self._read_inbox)
                # From an incomplete picture, a device in use would look free.
                is_blind = any(informer.problem for informer in self._informers)
                is_idle = not (is_blind or await threads.run(self._round, start))

    def _read_inbox(self) -> None:
        arrived = [self._inbox.popleft() for _ in range(len(self._inbox))]
        # Of an object, only the last state counts. A job has one step at a time.
        latest = {(each.job if isinstance(each, Done) else each[:2]): each for each in arrived}
        for news in latest.values():
            with self._supervisor.isolated("placement"):
                if isinstance(news, Done):
                    self._planner.done(news)
                else:
                    self._planner.mirror.set(news.kind.kind, news.key, news.document())

    def _round(self, start: Callable[[tuple[str, Step]], object]) -> bool:
        """Whether any job waits."""
        jobs = self._planner.waiting_jobs()
        self._metrics.waiting.set(len(jobs))
        for job in jobs:
            self._read_inbox()  # The last job's search may have taken seconds.
            try:
                if step := self._planner.next_step(job):
                    start((job, step))
            except Exception as error:
                self._supervisor.report("placement", error, job=job)
                self._planner.failed(job, _BUG)
        return bool(jobs)
