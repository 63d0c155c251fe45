"""A packing, tried pod by pod against all that ties one node to another.

That is affinity, claims that pods share, and devices that several nodes reach. Where the packing
breaks one of those, other nodes are tried.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from verbena.allocator.demand import Demand
from verbena.allocator.jobs.devices import Devices
from verbena.allocator.jobs.packing import Packing
from verbena.allocator.jobs.same import Agreement
from verbena.allocator.jobs.shapes import Member, Shape
from verbena.allocator.objects import Allocation, Claim
from verbena.allocator.placement import Placer
from verbena.allocator.pods import Neighbours


class Seat(NamedTuple):
    member: Member
    node: str
    claims: list[Claim]
    replaced: list[tuple[Claim, Allocation]]  # What earlier pods there had before it came


class Seating:
    """The cluster assumes the allocations of the pods in `seats`."""

    def __init__(
        self, placer: Placer, devices: Devices, neighbours: Neighbours, agreement: Agreement
    ) -> None:
        self.seats: list[Seat] = []
        self._placer = placer
        self._cluster = placer.cluster
        self._devices = devices
        self._neighbours = neighbours
        self._agreement = agreement
        self._on_node: dict[str, list[Seat]] = {}

    def complete(self, shapes: Sequence[Shape], packing: Packing, order: Sequence[str]) -> bool:
        """Seat every pod or none. `order` has the nodes to try after the packing's."""
        turns = list(_turns(shapes, packing))
        # By pod, the nodes that it has left to try, and those on which it has no future
        trying: list[tuple[Iterator[str], set[str]]] = []
        while len(self.seats) < len(turns):
            self._devices.check_time()
            turn = len(self.seats)
            shape, member, proposed = turns[turn]
            if turn == len(trying):
                is_alike = turn and turns[turn - 1][0] is shape
                nodes = _candidates(proposed, shape, order)
                trying.append((nodes, set(trying[-1][1]) if is_alike else set()))
            nodes, failed = trying[turn]
            if not any(node not in failed and self._take(member, node) for node in nodes):
                trying.pop()
                if not self.seats:
                    return False
                trying[-1][1].add(self._leave())
        return True

    def partial(self, shapes: Sequence[Shape], packing: Packing) -> list[Member]:
        """Seat the pods that the packing has room for, and return the others."""
        turns = _turns(shapes, packing)
        return [member for _, member, node in turns if not (node and self._take(member, node))]

    def clear(self) -> None:
        while self.seats:
            self._leave()

    def _take(self, member: Member, node: str) -> bool:
        pod, described = member.pod, self._cluster.nodes[node]
        here = self._on_node.setdefault(node, [])
        used: Counter[str] = Counter()
        for seat in here:
            used.update(dict(seat.member.pod.requests))
        through_dra = self._placer.through_dra(pod, node)
        if not self._placer.room.copies(described, pod.requests, used, through_dra):
            return False
        if self._neighbours.objections(pod, [described]) or not self._reaches(member, node):
            return False
        seat = Seat(member, node, self._devices.claims(member, node), [])
        # The pods that came first may have taken what only this one needs.
        if not (self._allocate([seat]) or (here and self._allocate_anew(here, seat))):
            return False
        self.seats.append(seat)
        here.append(seat)
        self._neighbours.add(pod, described)
        if seat.replaced and not all(self._reaches(s.member, s.node) for s in self.seats):
            self._leave()
            return False
        return True

    def _reaches(self, member: Member, node: str) -> bool:
        for claim in member.shared:
            allocation = self._cluster.allocation(claim.key)
            if not allocation or (
                allocation.nodes and not allocation.nodes.matches(self._cluster.nodes[node])
            ):
                return False
        return True

    def _allocate(self, seats: Sequence[Seat]) -> bool:
        node = seats[0].node
        asks = [self._devices.ask(seat.member, node) for seat in seats]
        picks = self._devices.picks(node, asks, self._agreement)
        if picks is not None:
            demand = Demand(self._cluster, [claim for seat in seats for claim in seat.claims])
            allocations = demand.allocations(node, picks)
            for claim, allocation in zip(demand.claims, allocations, strict=True):
                self._cluster.assume(claim, allocation)
        return picks is not None

    def _allocate_anew(self, earlier: Sequence[Seat], seat: Seat) -> bool:
        for claim in (claim for each in earlier for claim in each.claims):
            allocation = self._cluster.allocation(claim.key)
            assert allocation
            seat.replaced.append((claim, allocation))
            self._cluster.forget(claim)
        if self._allocate([*earlier, seat]):
            return True
        self._restore(seat)
        return False

    def _leave(self) -> str:
        """The last pod leaves its node."""
        seat = self.seats.pop()
        self._on_node[seat.node].pop()
        self._neighbours.remove_last()
        for claim in seat.claims:
            self._cluster.forget(claim)
        self._restore(seat)
        return seat.node

    def _restore(self, seat: Seat) -> None:
        for claim, allocation in seat.replaced:
            self._cluster.assume(claim, allocation)


def _turns(shapes: Sequence[Shape], packing: Packing) -> Iterator[tuple[Shape, Member, str | None]]:
    """Each pod with its node in the packing, if it has one."""
    proposed: dict[Shape, list[str]] = {}
    for node, load in packing.loads:
        for shape, count in load.items():
            proposed.setdefault(shape, []).extend([node] * count)
    for shape in shapes:
        nodes = iter(proposed.get(shape, ()))
        yield from ((shape, member, next(nodes, None)) for member in shape.members)


def _candidates(proposed: str | None, shape: Shape, order: Sequence[str]) -> Iterator[str]:
    if proposed:
        yield proposed
    yield from (node for node in order if node != proposed and node in shape.nodes)
