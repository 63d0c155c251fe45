"""Which pod uses which device, through either API."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from verbena.attach.store import AttachmentStore
from verbena.dra.claims import Claims
from verbena.dra.record import Link, Prepared
from verbena.grants.allocations import Allocations
from verbena.grants.holds import Hold
from verbena.grants.snapshot import Snapshot
from verbena.kubelet.assignments import Key
from verbena.monitor.status import Interface
from verbena.pools import rails


class Use(NamedTuple):
    uid: str | None  # Both are unknown until kubelet has admitted the pod.
    pod: str | None  # namespace/name
    pool: str  # Its key
    device: str
    shared: bool
    interfaces: tuple[Interface, ...] = ()  # Those that a claim's record has


class Usage(NamedTuple):
    """At one moment."""

    uses: tuple[Use, ...]
    by_adapter: dict[str, list[Use]]  # By the PF that the device is on
    taken: dict[Key, int]  # By device, or by a device plugin's slot
    guids: dict[str, str]  # By device, those that attachments have set

    def exclusive_holders(self) -> dict[str, str | None]:
        """The pod's UID, by device."""
        return {use.device: use.uid for use in self.uses if not use.shared}


class Users:
    def __init__(
        self, allocations: Allocations, claims: Claims, attachments: AttachmentStore
    ) -> None:
        self._allocations = allocations
        self._claims = claims
        self._attachments = attachments

    def now(self, snapshot: Snapshot) -> Usage:
        """On the event loop."""
        holds = self._allocations.device_plugin_holds()
        claims = list(self._claims.prepared.values())
        uses = tuple(dict.fromkeys([*_of_holds(holds, snapshot), *_of_claims(claims, snapshot)]))
        by_adapter: dict[str, list[Use]] = {}
        for use in uses:
            if device := snapshot.inventory.devices.get(use.device):
                adapter = rails.physical_function(device, snapshot.inventory)
                by_adapter.setdefault(adapter.id, []).append(use)
        taken = Counter(Key(hold.resource, hold.device) for hold in holds)
        taken.update(Key(item.pool, item.device) for claim in claims for item in claim.items)
        plans = (entry.record.plan for entry in self._attachments.all() if entry.in_force)
        guids = {p.device: p.vf.port_guid for p in plans if p.device and p.vf.port_guid}
        return Usage(uses, by_adapter, taken, guids)


def _of_holds(holds: Iterable[Hold], snapshot: Snapshot) -> Iterator[Use]:
    for hold in holds:
        pool = snapshot.offers.get(hold.resource)
        if pool and pool.shared:  # A slot stands for all of the pool's adapters.
            yield from (Use(hold.uid, hold.pod, hold.resource, each, True) for each in pool.devices)
        else:
            yield Use(hold.uid, hold.pod, hold.resource, hold.device, False)


def _of_claims(claims: Iterable[Prepared], snapshot: Snapshot) -> Iterator[Use]:
    for claim in claims:
        for item in claim.items:
            pool = snapshot.offers.get(item.pool)
            for device in pool.devices if pool and item.every_adapter else [item.device]:
                interfaces = _interfaces(item.link) if item.link and device == item.device else ()
                for uid, name in claim.pods.items():
                    pod = f"{claim.namespace}/{name}"
                    yield Use(uid, pod, item.pool, device, not item.exclusive, interfaces)


def _interfaces(link: Link) -> tuple[Interface, ...]:
    indexes = {each.address: each.gid_index for each in link.rdma}
    return tuple(
        Interface(name=link.interface, address=address, gid_index=indexes.get(address))
        for address in link.addresses or [None]
    )
