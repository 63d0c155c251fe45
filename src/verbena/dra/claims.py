"""The prepared claims: their journal, their holds and their CDI files. It needs no API server."""

from collections.abc import Callable, Container, Iterator, Mapping

from verbena import cdi
from verbena.dra import ClaimError, rendering
from verbena.dra.record import Prepared
from verbena.grants.holds import Hold, Holds
from verbena.grants.offers import Offer, PoolOffer
from verbena.journal.entries import Entries
from verbena.journal.folder import StateFolder, UnreadableRecordError
from verbena.linux.host import Host
from verbena.logs import log


class Claims:
    """Only the event loop changes it, so that no Allocate falls between a check and a hold."""

    def __init__(self, host: Host, state: StateFolder, holds: Holds) -> None:
        self.files = Entries(state.path / "claims", Prepared, version=1)
        self.prepared: dict[str, Prepared] = {}
        self.unreadable: list[str] = []
        self.listeners: list[Callable[[str], None]] = []  # Each gets a changed claim's UID.
        self.pools: Mapping[str, PoolOffer] = {}
        self._classes: Mapping[str, int | None] = {}
        self._holds = holds
        self._specs = cdi.SpecFolder(host, rendering.KINDS)
        for name in self.files.names():
            try:
                self.put(self.files.read(name)[0])
            except UnreadableRecordError as error:
                log.error("a claim's record is unreadable; it will be prepared again", error=error)
                self.unreadable.append(name)

    def rival(self, claim: Prepared) -> tuple[str, Prepared] | None:
        """A device that another claim has, and that claim."""
        wanted = {item.device for item in claim.items if item.exclusive}
        held = (
            (i.device, c)
            for c in self.prepared.values()
            if c.uid != claim.uid
            for i in c.items
            if i.exclusive
        )
        return next((each for each in held if each[0] in wanted), None)

    def take(self, claim: Prepared) -> None:
        """Raises ClaimError."""
        if rival := self.rival(claim):
            raise ClaimError(f"{rival[0]} is held by {rival[1]}")
        for item in claim.items:
            if not rendering.offers_of(item, self.pools):
                raise ClaimError(f"{item.device} has just left its pool")
        self.put(claim)

    def put(self, claim: Prepared) -> None:
        self.prepared = self.prepared | {claim.uid: claim}  # Threads read it.
        self._changed(claim.uid)

    def drop(self, uid: str) -> None:
        self.prepared = {key: claim for key, claim in self.prepared.items() if key != uid}
        self._changed(uid)

    def offered(self, pools: Mapping[str, PoolOffer], classes: Mapping[str, int | None]) -> None:
        """Raises OSError."""
        self.pools, self._classes = pools, classes
        self.write_specs()

    def write_specs(self, near: Prepared | None = None) -> None:
        """All, or just those that `near` has a bearing on. Raises OSError."""
        claims = list(self.prepared.values())
        if near is None:
            # An unreadable claim's containers may restart before it is prepared again.
            kept = [rendering.KINDS + name.partition("_")[0] for name in self.unreadable]
            self._specs.sync(
                (rendering.spec(c, claims, self.pools, self._classes) for c in claims), kept
            )
            return
        names = {near.name, *(name for container in near.containers for name, _ in container)}
        for claim in claims:
            if claim.namespace == near.namespace and claim.name in names:
                self._specs.write(rendering.spec(claim, claims, self.pools, self._classes))

    def remove_spec(self, uid: str) -> None:
        self._specs.remove(rendering.KINDS + uid)

    def offers_in(self, variables: Container[str]) -> Iterator[Offer]:
        """The devices of a container that has variables of these names."""
        for claim in self.prepared.values():
            for item in claim.items:
                if rendering.mark(item) in variables:
                    yield from rendering.offers_of(item, self.pools)

    def _changed(self, uid: str) -> None:
        # What pins no device still keeps its pool on offer, as a shared pool's slot does.
        self._holds.set_claimed(
            Hold(
                item.pool,
                item.device if item.exclusive else f"claim-{claim.uid}",
                pod=f"{claim.namespace}/{next(iter(claim.pods.values()), claim.name)}",
            )
            for claim in self.prepared.values()
            for item in claim.items
        )
        for listener in self.listeners:
            listener(uid)
