"""Allocate's check that a device has no other holder."""

import asyncio
import time
from collections.abc import Callable, Sequence

from verbena.agent.ledger import Ledger
from verbena.agent.metrics import Metrics
from verbena.grants.holds import Hold
from verbena.grants.offers import PoolOffer
from verbena.kubelet.rpc import RpcError
from verbena.linux.host import Host
from verbena.linux.processes import pod_is_running
from verbena.logs import log

# Kubelet admits no other pod meanwhile. It gives a force-deleted one a few seconds to stop.
_PATIENCE_SECONDS = 35.0


class Guard:
    def __init__(
        self, host: Host, ledger: Ledger, metrics: Metrics, republish: Callable[[], None]
    ) -> None:
        self._host = host
        self._ledger = ledger
        self._metrics = metrics
        self._republish = republish

    def is_held(self, resource: str, device: str) -> bool:
        return self._ledger.holds.get(resource, device) is not None

    async def take(self, resource: str, devices: Sequence[str]) -> PoolOffer:
        try:
            pool = self._pool(resource)
            if not pool.shared:
                for device in devices:
                    if (hold := self._ledger.holds.get(resource, device)) and hold.uid:
                        await self._outwait(hold, hold.uid)
            pool = self._record(resource, devices)
        except RpcError as error:
            self._metrics.allocated(resource, "refused")
            log.error("allocation refused", resource=resource, devices=devices, reason=str(error))
            raise
        self._metrics.allocated(resource, "granted")
        log.info("allocated", resource=resource, devices=devices)
        return pool

    async def _outwait(self, hold: Hold, uid: str) -> None:
        """Kubelet hands out a force-deleted pod's device before that pod has stopped."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while await asyncio.to_thread(pod_is_running, self._host, uid):
            if time.monotonic() > deadline:
                raise RpcError(f"{hold.holder} still runs with {hold.device}")
            await asyncio.sleep(0.2)

    def _pool(self, resource: str) -> PoolOffer:
        if resource not in self._ledger.offers:
            raise RpcError(f"{resource} has left the config")
        return self._ledger.offers[resource]

    def _record(self, resource: str, devices: Sequence[str]) -> PoolOffer:
        """Never yields to the event loop, so nothing is published between check and hold."""
        pool, holds = self._pool(resource), self._ledger.holds
        if pool.shared and not pool.devices:
            raise RpcError(f"{resource} has no adapter")
        # Kubelet may have chosen from a list that a config edit has just outdated.
        moved = [] if pool.shared else [name for name in devices if name not in pool.devices]
        for device in moved:
            if other := next((h for h in holds if h.device == device), None):
                raise RpcError(f"{other.holder} holds {device} as {other.resource}")
            if not self._ledger.was_just_offered(resource, device):
                raise RpcError(f"{device} is not a device of {resource}")
        if pool.shared and (wrong := [name for name in devices if not name.isdigit()]):
            raise RpcError(f"{wrong[0]} is not a slot of {resource}")
        if moved:
            self._ledger.reinstate(resource, moved)
            pool = self._pool(resource)
        by_path = not (pool.shared or pool.use_cdi)
        for device in devices:
            holds.take(resource, device, pool.devices[device].grant.nodes if by_path else ())
        self._ledger.changed()
        if moved:
            self._republish()
        return self._pool(resource)
