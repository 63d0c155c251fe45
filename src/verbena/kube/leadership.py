"""Leader election on a Lease."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NoReturn

from verbena.kube.api import Api, ApiError
from verbena.kube.objects import LEASE, Lease
from verbena.logs import log


def micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Election:
    """A holder's silence is timed on this machine's clock, so clocks need not agree."""

    def __init__(self, api: Api, namespace: str, name: str, identity: str, seconds: int) -> None:
        self.leading = False
        self._api = api
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._seconds = seconds
        self._seen = ("", 0.0)  # The Lease's version, and since when it has been that

    async def run(self, work: Callable[[], Awaitable[None]]) -> NoReturn:
        """Run `work` during each term. It is cancelled before another replica can take over."""
        term = self._seconds * 2 / 3
        try:
            while True:
                started = asyncio.get_running_loop().time()
                if await self._try():
                    log.info("leading")
                    self.leading = True
                    with contextlib.suppress(TimeoutError):
                        async with (
                            asyncio.timeout_at(started + term) as deadline,
                            asyncio.TaskGroup() as tasks,
                        ):
                            tasks.create_task(self._renew(deadline, term))
                            await work()
                    self.leading = False
                    log.warning("no longer leading")
                await asyncio.sleep(self._seconds / 8)
        finally:
            if self.leading:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._try(resign=True), 2)

    async def _renew(self, deadline: asyncio.Timeout, term: float) -> NoReturn:
        while True:
            await asyncio.sleep(term / 4)
            started = asyncio.get_running_loop().time()
            if await self._try() and not deadline.expired():
                deadline.reschedule(started + term)

    async def _try(self, *, resign: bool = False) -> bool:
        path = LEASE.path(self._namespace, self._name)
        spec = {
            "holderIdentity": "" if resign else self._identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": micro_time(),
        }
        try:
            lease = await self._api.get(path, Lease)
            if lease is None:
                await self._api.create(
                    LEASE, self._namespace, LEASE.new(self._name) | {"spec": spec}
                )
                return True
            version = lease.metadata.resource_version
            if version != self._seen[0]:
                self._seen = version, time.monotonic()
            alive = time.monotonic() - self._seen[1] < lease.spec.lease_duration_seconds
            if alive and lease.spec.holder_identity not in ("", self._identity):
                return False
            await self._api.patch(path, {"metadata": {"resourceVersion": version}, "spec": spec})
        except ApiError as error:
            if error.status != 409:
                log.warning("cannot take or renew the lease", error=error)
            return False
        return True
