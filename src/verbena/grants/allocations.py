"""Who has which device, through the device plugin, a DRA claim or an attachment.

Only the event loop changes it, and no method yields between a check and the hold that follows. So
two callers cannot both find a device free.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from verbena import threads
from verbena.attach.store import RESTORED, AttachmentStore
from verbena.grants.holds import Attached, Claimed, Hold, Holders, Holds
from verbena.grants.snapshot import Published
from verbena.kubelet.assignments import assignments
from verbena.linux.host import Host
from verbena.linux.processes import pod_is_running
from verbena.notifier import Notifier

# Kubelet admits no other pod meanwhile. It gives a force-deleted one a few seconds to stop.
_PATIENCE_SECONDS = 35.0


class RefusedError(Exception):
    """A device cannot be granted. The message reaches the pod's status."""


class Holder(NamedTuple):
    description: str
    pool: str | None = None  # The key of the pool that granted it; None if only attached
    claim: str | None = None  # The UID, if a claim has it


class _Claim(NamedTuple):
    description: str
    pod: str
    devices: tuple[Claimed, ...]


class Allocations:
    def __init__(
        self,
        host: Host,
        stored: Iterable[Hold],
        attachments: AttachmentStore,
        published: Published,
        stale: Notifier,
    ) -> None:
        """`stale` is notified when a device must be looked at again."""
        self.changes = Notifier()  # Of the device plugin's holds
        self._host = host
        self._holds = Holds(stored)
        self._claims: dict[str, _Claim] = {}
        self._attachments = attachments
        self._rebinding: set[str] = set()
        self._overdue: set[str] = set()
        self._published = published
        self._stale = stale
        self._refreshing = asyncio.Lock()

    def holder(self, device: str) -> Holder | None:
        return self._grantee(device) or self._attached_to(device)

    def holders(self) -> Holders:
        claimed = [(claim, each) for claim in self._claims.values() for each in claim.devices]
        pinned = [Hold(d.pool, d.device, claim.pod) for claim, d in claimed if d.exclusive]
        sharing = [
            pool
            for claim in self._claims.values()
            for pool in sorted({each.pool for each in claim.devices if not each.exclusive})
        ]
        return Holders(
            holds=(*self._holds, *pinned),
            sharing=tuple(sharing),
            attached=self._attached(),
            rebinding=frozenset(self._rebinding),
            overdue=frozenset(self._overdue),
            confirmed=self._holds.confirmed,
        )

    def hold(self, resource: str, device: str) -> Hold | None:
        """One of the device plugin's."""
        return self._holds.get(resource, device)

    def device_plugin_holds(self) -> list[Hold]:
        return list(self._holds)

    async def refresh(self) -> None:
        """Ask kubelet who holds what."""
        async with self._refreshing:
            seen = await assignments(self._host)
            running = {uid for uid in self._holds.in_doubt(seen) if await self._runs(uid)}
            if self._holds.update(seen, running):
                self.changes.notify()
                self._stale.notify()

    async def outwait(self, resource: str, devices: Sequence[str]) -> None:
        """Kubelet hands out a force-deleted pod's device before that pod has stopped."""
        pool = self._published.current.offers.get(resource)
        for device in devices if pool and not pool.shared else ():
            hold = self._holds.get(resource, device)
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while hold and hold.uid and await self._runs(hold.uid):
                if time.monotonic() > deadline:
                    raise RefusedError(f"{hold.holder} still runs with {device}")
                await asyncio.sleep(0.2)

    def take(self, resource: str, devices: Sequence[str]) -> None:
        """For Allocate, after `outwait`: all of the devices or slots, or RefusedError."""
        pool = self._published.current.offers.get(resource)
        if pool is None:
            raise RefusedError(f"{resource} has left the config")
        if pool.shared and not pool.devices:
            raise RefusedError(f"{resource} has no adapter")
        if pool.shared and (wrong := [name for name in devices if not name.isdigit()]):
            raise RefusedError(f"{wrong[0]} is not a slot of {resource}")
        nodes = {} if pool.shared else {name: self._nodes(resource, name) for name in devices}
        for device in devices:
            self._holds.take(resource, device, () if pool.use_cdi else nodes.get(device, ()))
        self.changes.notify()

    def take_claim(self, uid: str, description: str, pod: str, devices: Iterable[Claimed]) -> None:
        """For prepare: all of the devices, or RefusedError."""
        devices = tuple(devices)
        for each in devices:
            pool = self._published.current.offers.get(each.pool)
            if pool is None or each.device not in pool.devices:
                raise RefusedError(f"{each.device} has just left its pool")
            holder = self.holder(each.device) if each.exclusive else None
            if holder and holder.claim != uid:
                state = "held by" if holder.pool else "still with"
                raise RefusedError(f"{each.device} is {state} {holder.description}")
        self.restore_claim(uid, description, pod, devices)

    def restore_claim(
        self, uid: str, description: str, pod: str, devices: Iterable[Claimed]
    ) -> None:
        """For a claim that an earlier agent prepared. Its pods have the devices in any case."""
        self._claims[uid] = _Claim(description, pod, tuple(devices))

    def release_claim(self, uid: str) -> None:
        if self._claims.pop(uid, None):
            self._stale.notify()

    def begin_rebinding(self, device: str) -> None:
        self._rebinding.add(device)

    def mark_overdue(self, device: str) -> None:
        self._overdue |= self._rebinding & {device}

    def end_rebinding(self, device: str) -> None:
        self._rebinding.discard(device)
        self._overdue.discard(device)

    def _nodes(self, resource: str, device: str) -> Mapping[str, str]:
        # Within one resource, kubelet's own count decides.
        grantee = self._grantee(device, besides=resource)
        if grantee:
            raise RefusedError(f"{grantee.description} holds {device} as {grantee.pool}")
        offer = self._published.current.offer(resource, device)
        if offer is None:
            raise RefusedError(f"{device} is not a device of {resource}")
        return offer.grant.nodes

    def _grantee(self, device: str, besides: str | None = None) -> Holder | None:
        for uid, claim in self._claims.items():
            for each in claim.devices:
                if each.device == device and each.exclusive:
                    return Holder(claim.description, each.pool, uid)
        for hold in self._holds:
            if hold.device == device and hold.resource != besides:
                return Holder(hold.holder, hold.resource)
        return None

    def _attached_to(self, device: str) -> Holder | None:
        attached = self._attached().get(device)
        if attached is None:
            return None
        return Holder(": ".join(filter(None, (attached.owner, attached.problem))))

    def _attached(self) -> dict[str, Attached]:
        found: dict[str, Attached] = {}
        for entry in self._attachments.all():
            device = entry.record.plan.device
            if device and RESTORED not in entry.marks and (entry.failure or device not in found):
                problem = entry.failure and f"it could not be restored: {entry.failure}"
                found[device] = Attached(str(entry.record.owner), problem)
        for device, reason in self._attachments.quarantined().items():
            found[device] = Attached("a pod", reason)
        return found

    async def _runs(self, pod_uid: str) -> bool:
        return await threads.run(pod_is_running, self._host, pod_uid)
