"""The leader's work on pods: GUIDs for those that lack one, then the marker and the gate."""

import asyncio
import itertools
import time
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from verbena.controller.partitions import Partitions
from verbena.controller.stock import NoGuidsError, Stock
from verbena.controller.store import StateError, Store
from verbena.controller.view import View
from verbena.fabric import ports
from verbena.fabric.guids import GuidSet, format_guid
from verbena.fabric.ledger import Ledger
from verbena.fabric.ports import Annotations, Port
from verbena.kube import events
from verbena.kube.api import Api, ApiError
from verbena.kube.objects import POD, Pod
from verbena.logs import log
from verbena.networks.infiniband import format_pkey

_WORKERS = 8
_RETRY_SECONDS = 1.0
_REPEAT_SECONDS = 1800.0  # Events expire after an hour.


class _Wait(msgspec.Struct):
    since: float
    reason: str = ""
    message: str = ""
    told: tuple[str, float] = ("", 0.0)


class Pods:
    def __init__(
        self,
        api: Api,
        view: View,
        store: Store,
        stock: Stock,
        partitions: Partitions | None,
        whole: GuidSet,
    ) -> None:
        self.waiting: dict[str, _Wait] = {}
        self._api = api
        self._view = view
        self._store = store
        self._stock = stock
        self._partitions = partitions
        self._whole = whole
        self._queue: asyncio.PriorityQueue[tuple[bool, int, str]] = asyncio.PriorityQueue()
        self._turns = itertools.count()
        self._stale: set[str] = set()
        self._busy: set[str] = set()
        self._patched: dict[str, str] = {}  # The version that a patch has outdated

    @property
    def requested(self) -> GuidSet:
        listed = (port for key in self.waiting for port in self._view.ports.get(key, ()))
        return GuidSet.of(port.guid for port in listed if port.guid and not port.held) & self._whole

    def changed(self, key: str) -> None:
        if key not in self._stale and key not in self._busy:
            self._enqueue(key)
        self._stale.add(key)

    def guid_joined(self, guid: int) -> None:
        for key in self._view.holders.get(guid, ()):
            self.changed(key)

    async def run(self) -> None:
        for key in self._view.pods.objects:
            self.changed(key)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_WORKERS):
                tasks.create_task(self._work())
            tasks.create_task(self._attend_waiting())

    def _enqueue(self, key: str) -> None:
        """A new leader looks at every running pod, which must not hold up those that wait."""
        pod = self._view.pods.objects.get(key)
        started = pod is not None and pod.status.phase != "Pending"
        self._queue.put_nowait((started, next(self._turns), key))

    async def _work(self) -> NoReturn:
        while True:
            *_, key = await self._queue.get()
            self._stale.discard(key)
            self._busy.add(key)
            try:
                await self._serve(key)
            except (ApiError, StateError, NoGuidsError) as error:
                self._wait(key, "FailedInfiniBand", str(error))
            self._busy.discard(key)
            if key in self._stale:
                self._enqueue(key)
            await asyncio.sleep(0)  # Admission shares the loop, and a long queue never yields.

    async def _serve(self, key: str) -> None:
        pod, listed = self._view.pods.objects.get(key), self._view.ports.get(key, [])
        if pod and self._patched.get(key) == pod.metadata.resource_version:
            return
        self._patched.pop(key, None)
        if pod is None or pod.metadata.deletion_timestamp or not (listed or ports.is_gated(pod)):
            self.waiting.pop(key, None)
            return
        objections = [why for port in listed if (why := self._view.objection(key, port))]
        if objections:
            self._wait(key, "FailedInfiniBand", "; ".join(objections))
            return
        listed = await self._with_guids(listed)
        awaited = [why for port in listed if (why := self._awaited(port))]
        changes = self._annotations(pod, listed, ready=not awaited) if listed else {}
        if patch := ports.patch(pod, changes, gated=bool(awaited) and ports.is_gated(pod)):
            await self._patch(pod, patch)
        if awaited:
            self._wait(key, "WaitingForInfiniBand", f"Waiting for {'; '.join(awaited)}")
        else:
            self.waiting.pop(key, None)

    async def _with_guids(self, listed: list[Port]) -> list[Port]:
        fresh = iter(await self._stock.take(sum(port.guid is None for port in listed)))
        return [
            replace(
                port,
                guid=port.guid or next(fresh),
                held=port.held or not port.guid or await self._claim(port.guid),
            )
            for port in listed
        ]

    async def _claim(self, guid: int) -> bool:
        claimed = False

        def change(ledger: Ledger | None) -> Ledger | None:
            nonlocal claimed
            claimed = ledger is not None and guid in ledger.free
            return ledger and ledger.claimed(guid)

        if (
            self._store.ledger
            and guid in self._store.ledger.free
            and guid not in self._view.holders
        ):
            await self._store.change_ledger(change)
        return claimed

    def _awaited(self, port: Port) -> str | None:
        assert port.guid
        guid = f"GUID {format_guid(port.guid)}"
        if not port.held:
            if port.guid not in self._whole:
                return f"{guid}, which is outside {self._whole}: ask for another, or none"
            return f"{guid} to be free: its last holder must end, and a quarantine pass"
        if not (port.pkey and self._partitions) or port.guid in self._partitions.joined[port.pkey]:
            return None
        trouble = self._partitions.trouble.get(port.pkey)
        what = f"the subnet manager to record {guid} in partition {format_pkey(port.pkey)}"
        return f"{what} ({trouble})" if trouble else what

    def _annotations(self, pod: Pod, listed: list[Port], ready: bool) -> dict[str, str]:
        annotations = Annotations(pod, self._view.rules)
        for port in listed:
            if port.held and port.guid:
                annotations.issued.add(port.guid)
                annotations.write(replace(port, marked=port.marked or ready))
        changes = annotations.changes()
        # A pod that ib-kubernetes has configured is not written to just to say so.
        return {} if list(changes) == [ports.ISSUED] and not annotations.seen else changes

    async def _patch(self, pod: Pod, patch: list[dict[str, object]]) -> None:
        metadata = pod.metadata
        # Not the resourceVersion, which kubelet and the scheduler change all the time.
        gates = msgspec.to_builtins(pod.spec.scheduling_gates)
        expected: dict[str, object] = {"/metadata/uid": metadata.uid}
        expected |= {
            ports.annotation_path(k): v
            for k, v in metadata.annotations.items()
            if k in ports.GUARDED
        }
        expected |= {"/spec/schedulingGates": gates} if gates else {}
        tests: list[dict[str, object]] = [
            {"op": "test", "path": path, "value": value} for path, value in expected.items()
        ]
        await self._api.patch(POD.path(metadata.namespace, metadata.name), tests + patch)
        self._patched[pod.key] = metadata.resource_version

    def _wait(self, key: str, reason: str, message: str) -> None:
        wait = self.waiting.setdefault(key, _Wait(time.monotonic()))
        wait.reason, wait.message = reason, message

    async def _attend_waiting(self) -> NoReturn:
        """Most pods wait a few milliseconds, which is not worth an event."""
        while True:
            await asyncio.sleep(_RETRY_SECONDS / 2)
            now = time.monotonic()
            overdue = [
                key for key, wait in self.waiting.items() if now - wait.since > _RETRY_SECONDS
            ]
            for key in overdue:
                self.changed(key)
            await asyncio.sleep(_RETRY_SECONDS / 2)
            for key in overdue:
                await self._tell(key)

    async def _tell(self, key: str) -> None:
        wait, pod = self.waiting.get(key), self._view.pods.objects.get(key)
        if wait is None or pod is None:
            return
        told, when = wait.told
        if told != wait.message or time.monotonic() - when > _REPEAT_SECONDS:
            warning = wait.reason.startswith("Failed")
            wait.told = wait.message, time.monotonic()
            try:
                await events.record(self._api, POD, pod, wait.reason, wait.message, warning=warning)
            except ApiError as error:
                log.warning("cannot record an event", pod=key, message=wait.message, error=error)
