"""The planner's steps, carried out on the API server. It never writes an allocation."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable
from http import HTTPStatus

from verbena.allocator.reading.membership import GATE, JOB_OF_EVENT, PLACED
from verbena.controller.placement.steps import (
    Assign,
    Assignment,
    Done,
    ReadWorkload,
    Step,
    Tell,
    Withdraw,
)
from verbena.kube import events
from verbena.kube.api import Api, ApiError
from verbena.kube.objects import POD, Json, Kind, Object
from verbena.logs import log

_AT_ONCE = 10  # Fewer than the client allows, so that the Lease and the GUIDs do not wait.


class Writer:
    def __init__(self, api: Api, claim_kind: Kind) -> None:
        self._api = api
        self._claim_kind = claim_kind

    async def carry_out(self, job: str, step: Step) -> Done:
        try:
            match step:
                case ReadWorkload(kind, namespace, name):
                    return Done(job, step, await self._api.get(kind.path(namespace, name), Json))
                case Assign(pods, summary):
                    await self._assign(pods)
                    with contextlib.suppress(ApiError):  # The plan stands without its Event.
                        await self._tell(job, Tell([pods[0].member], PLACED, summary))
                case Withdraw():
                    await self._withdraw(step)
                case Tell():
                    await self._tell(job, step)
        except ApiError as error:
            log.warning("placement failed", job=job, step=type(step).__name__, error=error)
            return Done(job, step, error=str(error))
        return Done(job, step)

    async def _assign(self, pods: list[Assignment]) -> None:
        """No gate is lifted until every claim exists, since a quota may refuse the last."""
        await _all(map(self._prepare, pods))
        gated = (each.member for each in pods if each.member.is_gated)
        # A pod that keeps its gate is planned again, while the others go ahead.
        with contextlib.suppress(ApiError):
            await _all(lift_gate(self._api, m.reference, m.gates.index(GATE)) for m in gated)

    async def _prepare(self, pod: Assignment) -> None:
        await nominate(self._api, pod.member.reference, pod.node)
        for claim in pod.claims:
            await self._api.create(self._claim_kind, pod.member.pod.namespace, claim)

    async def _withdraw(self, step: Withdraw) -> None:
        async def delete(namespace: str, name: str, version: str) -> None:
            try:
                await self._api.delete(self._claim_kind.path(namespace, name), version)
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:  # The scheduler has just allocated it.
                    raise

        await _all(delete(each.namespace, each.name, each.version) for each in step.claims)
        await _all(nominate(self._api, member.reference, None) for member in step.nominated)

    async def _tell(self, job: str, step: Tell) -> None:
        await _all(
            events.record(
                self._api,
                POD,
                member.reference,
                step.reason,
                step.message,
                warning=step.reason != PLACED,
                annotations={JOB_OF_EVENT: job},
            )
            for member in step.members
        )


async def nominate(api: Api, pod: Object, node: str | None) -> None:
    """The scheduler tries that node first, and keeps its CPU and memory from other pods.

    Unlike a node selector, this can be changed after the gate is lifted.
    """
    path = POD.path(pod.metadata.namespace, pod.metadata.name)
    patch: Json = {"metadata": {"uid": pod.metadata.uid}, "status": {"nominatedNodeName": node}}
    await api.patch(f"{path}/status", patch)


async def lift_gate(api: Api, pod: Object, index: int) -> None:
    gate = f"/spec/schedulingGates/{index}"
    await api.patch(
        POD.path(pod.metadata.namespace, pod.metadata.name),
        [
            {"op": "test", "path": "/metadata/uid", "value": pod.metadata.uid},
            {"op": "test", "path": f"{gate}/name", "value": GATE},
            {"op": "remove", "path": gate},
        ],
    )


async def _all(calls: Iterable[Awaitable[object]]) -> None:
    """Every call has ended before the first error is raised, so that none comes after a cleanup."""
    waiting, errors = iter(calls), []

    async def work() -> None:
        for call in waiting:
            try:
                await call
            except ApiError as error:
                errors.append(error)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(_AT_ONCE):
            tasks.create_task(work())
    if errors:
        raise errors[0]
