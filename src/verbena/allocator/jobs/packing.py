"""How many of a job's pods each node takes, once the values that they share are chosen.

Here each node stands alone, so a packing is only a proposal, while a refusal is sure.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from verbena.allocator.jobs.devices import Devices
from verbena.allocator.jobs.same import Agreement
from verbena.allocator.jobs.shapes import Ask, Shape
from verbena.allocator.placement import Placer

Load = dict[Shape, int]  # The pods on one node


class Packing(NamedTuple):
    loads: tuple[tuple[str, Load], ...] = ()
    placed: int = 0

    def plus(self, node: str, load: Load) -> "Packing":
        count = sum(load.values())
        return Packing((*self.loads, (node, load)), self.placed + count) if count else self


class _Alone(NamedTuple):
    """One node, for the pods of one shape."""

    ask: Ask
    limit: int  # By resources and anti-affinity
    kind: int  # Nodes of one kind have devices for as many.


class Packer:
    def __init__(self, placer: Placer, devices: Devices, shapes: Sequence[Shape]) -> None:
        self.total = sum(len(shape.members) for shape in shapes)
        self.admitted: dict[str, list[Shape]] = {}  # By node
        for shape in shapes:
            for node in shape.nodes:
                self.admitted.setdefault(node, []).append(shape)
        self._placer = placer
        self._devices = devices
        self._shapes = shapes
        self._alone: dict[tuple[str, Shape], _Alone] = {}
        self._numbers: dict[Hashable, int] = {}
        # For one agreement: by kind of node a bound, and by kind and limit the pods that fit
        self._bounds: dict[int, int] = {}
        self._rooms: dict[tuple[int, int], int] = {}
        self._rooms_for: tuple[Agreement, bool] = {}, False

    def pack(self, nodes: Sequence[str], agreement: Agreement) -> Packing:
        """As many pods as possible, on the earliest of the nodes."""
        packing = self.first_fit(nodes, agreement)
        if packing.placed == self.total or all(len(self.admitted[node]) == 1 for node in nodes):
            return packing
        return self._exactly(nodes, agreement)

    def first_fit(self, nodes: Iterable[str], agreement: Agreement) -> Packing:
        left = {shape: len(shape.members) for shape in self._shapes}
        self._devices.check_time()
        loads, placed = [], 0
        for node in nodes:
            load: Load = {}
            for shape in self.admitted[node]:
                if count := left[shape] and self.room(node, load, shape, left[shape], agreement):
                    load[shape] = count
                    left[shape] -= count
            if load:
                loads.append((node, load))
                if (placed := placed + sum(load.values())) == self.total:
                    break
        return Packing(tuple(loads), placed)

    def room(self, node: str, load: Load, shape: Shape, limit: int, agreement: Agreement) -> int:
        """How many pods of a shape fit beside the load, up to `limit`."""
        alone = self._by_itself(node, shape)
        if not alone.limit:
            return 0
        if load:
            limit = min(limit, self._beside(node, load, shape))
            return self._search(node, load, alone.ask, limit, agreement)
        if self._rooms_for[0] is not agreement or self._rooms_for[1] != self._devices.first_choices:
            self._bounds, self._rooms = {}, {}
            self._rooms_for = agreement, self._devices.first_choices
        if alone.kind not in self._bounds:
            self._bounds[alone.kind] = self._devices.most(node, alone.ask, agreement)
        key = alone.kind, min(limit, alone.limit, self._bounds[alone.kind])
        if key not in self._rooms:
            self._rooms[key] = self._search(node, {}, alone.ask, key[1], agreement)
        return self._rooms[key]

    def examples(self) -> list[tuple[str, Ask, int]]:
        """One node of each kind that has room by its resources, and how many there are."""
        nodes: dict[int, list[tuple[str, Ask]]] = {}
        for node, shapes in self.admitted.items():
            for alone in (self._by_itself(node, shape) for shape in shapes):
                nodes.setdefault(alone.kind, []).append((node, alone.ask))
        return [(*alike[0], len(alike)) for kind, alike in nodes.items() if kind >= 0]

    def _by_itself(self, node: str, shape: Shape) -> _Alone:
        if not (alone := self._alone.get((node, shape))):
            ask, limit = self._devices.ask(shape.members[0], node), self._beside(node, {}, shape)
            likeness = self._devices.likeness(node, ask) if limit else None
            kind = self._numbers.setdefault((ask, likeness), len(self._numbers)) if limit else -1
            alone = self._alone[node, shape] = _Alone(ask, limit, kind)
        return alone

    def _search(self, node: str, load: Load, ask: Ask, limit: int, agreement: Agreement) -> int:
        limit = limit and min(limit, self._devices.most(node, ask, agreement))
        if not (limit and ask.names):
            return limit
        asks = [self._devices.ask(s.members[0], node) for s, n in load.items() for _ in range(n)]

        def fails(count: int) -> bool:
            return self._devices.picks(node, [*asks, *[ask] * count], agreement) is None

        return bisect.bisect_left(range(1, limit), True, key=fails) if fails(limit) else limit

    def _beside(self, node: str, load: Load, shape: Shape) -> int:
        """As `room`, by resources and anti-affinity alone."""
        placer, described = self._placer, self._placer.cluster.nodes[node]
        if any(placer.neighbours.clash(shape.pod, each.pod, described) for each in load):
            return 0
        used: Counter[str] = Counter()
        for each, count in load.items():
            used.update({name: count * amount for name, amount in each.pod.requests})
        most = placer.room.copies(
            described, shape.pod.requests, used, placer.through_dra(shape.pod, node)
        )
        return min(most, 1) if placer.neighbours.clash(shape.pod, shape.pod, described) else most

    def _exactly(self, nodes: Sequence[str], agreement: Agreement) -> Packing:
        """Node by node, it keeps each packing that leaves other pods than the rest do."""
        index = {shape: number for number, shape in enumerate(self._shapes)}
        last_node = {shape: node for node in nodes for shape in self.admitted[node]}
        frontier = {tuple(len(s.members) * (s in last_node) for s in self._shapes): Packing()}
        for node in nodes:
            loads = list(self._loads(node, {}, self.admitted[node], agreement))
            reached: dict[tuple[int, ...], Packing] = {}
            for (before, packing), load in itertools.product(frontier.items(), loads):
                self._devices.check_time()
                taken = {shape: min(count, before[index[shape]]) for shape, count in load.items()}
                left = list(before)
                for shape in self.admitted[node]:
                    left[index[shape]] -= taken.get(shape, 0)
                    if last_node[shape] == node:  # No later node takes the rest.
                        left[index[shape]] = 0
                after = packing.plus(node, {shape: n for shape, n in taken.items() if n})
                if after.placed == self.total:
                    return after
                if after.placed >= reached.get(tuple(left), after).placed:
                    reached[tuple(left)] = after
            frontier = self._unsurpassed(reached)
        return max(frontier.values(), key=lambda packing: packing.placed)

    def _loads(
        self, node: str, load: Load, shapes: Sequence[Shape], agreement: Agreement
    ) -> Iterator[Load]:
        """Among them is every load to which no pod can be added."""
        self._devices.check_time()
        whole = dict(load)
        for shape in shapes:
            if self.room(node, whole, shape, len(shape.members), agreement) < len(shape.members):
                break
            whole[shape] = len(shape.members)
        else:
            yield whole
            return
        first, *rest = shapes
        most = self.room(node, load, first, len(first.members), agreement)
        for count in range(most + 1) if rest else [most]:
            yield from self._loads(node, load | {first: count} if count else load, rest, agreement)

    def _unsurpassed(
        self, reached: dict[tuple[int, ...], Packing]
    ) -> dict[tuple[int, ...], Packing]:
        """One is surpassed by another that leaves no more of any shape, and has lost no more."""
        kept: dict[tuple[int, ...], Packing] = {}
        for left, packing in sorted(reached.items(), key=lambda each: (sum(each[0]), each[0])):
            self._devices.check_time()
            if not any(
                all(map(int.__le__, other, left))
                and better.placed + sum(other) >= packing.placed + sum(left)
                for other, better in kept.items()
            ):
                kept[left] = packing
        return kept
