"""Who holds which device.

Kubelet counts per resource name, never says when a device is free again, and forgets a
force-deleted pod at once. So a hold starts with Allocate and ends only on evidence.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Set

import msgspec

from verbena.kubelet.assignments import Assignments, Key

# Kubelet lists a device only once the pod's admission is over.
_ADMISSION_SECONDS = 3.0


class Hold(msgspec.Struct, frozen=True, omit_defaults=True):
    """The agent stores these values, so fields only get added."""

    resource: str
    device: str
    pod: str | None = None  # namespace/name
    uid: str | None = None
    listed_by: str | None = None  # The run of kubelet that last listed it
    forgotten: bool = False  # Kubelet takes the device for free, yet the pod still runs.
    nodes: tuple[str, ...] = ()  # The paths that kubelet stored, if it got paths and not CDI names

    @property
    def holder(self) -> str:
        return f"pod {self.pod or self.uid}" if self.pod or self.uid else "a pod"


class Claimed(msgspec.Struct, frozen=True):
    """One device of a DRA claim."""

    pool: str  # The key of its offer
    device: str
    exclusive: bool  # If not, it pins no device, but still keeps its pool on offer.


class Attached(msgspec.Struct, frozen=True):
    """What the journal of attachments says of a device."""

    owner: str
    problem: str | None = None


class Holders(msgspec.Struct, frozen=True, kw_only=True):
    """Who has what, at one moment."""

    holds: tuple[Hold, ...] = ()  # Of either API
    sharing: tuple[str, ...] = ()  # A pool's key, once for each claim that pins nothing in it
    attached: Mapping[str, Attached] = {}  # By device
    rebinding: frozenset[str] = frozenset()  # Their device nodes may be changing right now.
    overdue: frozenset[str] = frozenset()  # Those of them whose turn has run out
    confirmed: bool = False  # Kubelet has answered, so a device without a hold has no pod.


class Holds:
    """Those of the device plugin."""

    def __init__(self, stored: Iterable[Hold] = ()) -> None:
        self._holds = {Key(hold.resource, hold.device): hold for hold in stored}
        self._allocated_at = dict.fromkeys(
            (key for key, hold in self._holds.items() if not hold.uid), time.monotonic()
        )
        self._ended: set[str] = set()  # Pods that linger in kubelet's checkpoint
        self._settled: object = None  # The last evidence, if the same again would change nothing
        self.confirmed = False

    def __iter__(self) -> Iterator[Hold]:
        return iter(self._holds.values())

    def __len__(self) -> int:
        return len(self._holds)

    def get(self, resource: str, device: str) -> Hold | None:
        return self._holds.get(Key(resource, device))

    def take(self, resource: str, device: str, nodes: Iterable[str] = ()) -> None:
        key = Key(resource, device)
        self._holds[key] = Hold(resource, device, nodes=tuple(nodes))
        self._allocated_at[key] = time.monotonic()
        self._settled = None

    def in_doubt(self, seen: Assignments) -> set[str]:
        """The UIDs of pods that kubelet no longer lists. `update` must know which still run."""
        if seen.listed is None:
            return set()
        return {
            hold.uid
            for key, hold in self._holds.items()
            if hold.uid and key not in seen.listed and not self._only_unlisted(key, hold, seen)
        }

    def update(self, seen: Assignments, running: Set[str]) -> bool:
        """Whether a hold has changed, or kubelet has answered for the first time."""
        evidence = seen.listed, seen.recorded, seen.kubelet, running
        if evidence == self._settled:
            return False
        before, ended = (self._holds, self.confirmed), self._ended
        self._ended = (self._ended | (self.in_doubt(seen) - running)) & {*seen.recorded.values()}
        keys = {*self._holds, *seen.recorded, *(seen.listed or ())}
        updated = {key: self._updated(key, seen, running) for key in sorted(keys)}
        self._holds = {key: hold for key, hold in updated.items() if hold}
        self._allocated_at = {k: at for k, at in self._allocated_at.items() if k in self._holds}
        self.confirmed |= seen.listed is not None
        changed = (self._holds, self.confirmed) != before
        admitting = any(seen.asked_at < t + _ADMISSION_SECONDS for t in self._allocated_at.values())
        self._settled = None if changed or admitting or ended != self._ended else evidence
        return changed

    def _updated(self, key: Key, seen: Assignments, running: Set[str]) -> Hold | None:
        hold = self._holds.get(key)
        allocated_at = self._allocated_at.get(key, float("-inf"))
        if allocated_at > seen.asked_at:
            return hold  # The answer is about the previous holder.
        uid, nodes = seen.recorded.get(key), hold.nodes if hold else ()
        if seen.listed and key in seen.listed:
            uid = uid or (hold.uid if hold else None)
            return Hold(*key, seen.listed[key], uid, listed_by=seen.kubelet, nodes=nodes)
        if hold and seen.listed is None:
            return hold
        if hold and hold.uid in running:
            return msgspec.structs.replace(hold, forgotten=True)
        if uid and uid not in self._ended:
            return hold if hold and hold.uid == uid else Hold(*key, uid=uid, nodes=nodes)
        if hold and not hold.listed_by and seen.asked_at < allocated_at + _ADMISSION_SECONDS:
            return hold
        return None

    @staticmethod
    def _only_unlisted(key: Key, hold: Hold, seen: Assignments) -> bool:
        """Kubelet lists neither init containers nor, just after it starts, any pod at all.

        Calling such a device unhealthy would make kubelet reject the pod that holds it.
        """
        known = seen.recorded.get(key) == hold.uid
        return known and hold.listed_by != seen.kubelet and not hold.forgotten
