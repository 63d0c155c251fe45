"""Which nodes a job would rather have: under few leaf switches, and in use already."""

from collections.abc import Iterable, Sequence, Set

from verbena.allocator.jobs.packing import Packer, Packing
from verbena.allocator.jobs.same import Agreement
from verbena.allocator.placement import Placer

_ENOUGH_NODES = 500  # Once so many are rated and the job fits, the other switches are not.

Cost = tuple[int, int, int]


class Preferences:
    def __init__(
        self,
        placer: Placer,
        packer: Packer,
        topology: str | None,
        siblings: Set[str],
        domain: str | None,
    ) -> None:
        """`siblings` are the nodes of the job's other pods. All must have one value of `domain`."""
        cluster = placer.cluster
        self._packer = packer
        self._nodes = cluster.nodes
        self._topology = topology
        self._domain = domain
        counts = {node: cluster.count_devices(node) for node in packer.admitted}
        self._free = {node: total - held for node, (total, held) in counts.items()}
        self._idle = {n for n, (_, held) in counts.items() if not held and not placer.room.busy(n)}
        self._home = {self.switch(node) for node in siblings if node in self._nodes}
        self.nodes = sorted(counts, key=self._rank)

    def _rank(self, node: str) -> tuple[bool, int, str]:
        """Of those in use, the fullest first. Of idle ones the largest, so that few are taken."""
        is_idle = node in self._idle
        return is_idle, -self._free[node] if is_idle else self._free[node], node

    def switch(self, node: str) -> str:
        """A node without the label is taken to have a switch to itself."""
        if not self._topology:
            return ""
        return self._nodes[node].labels.get(self._topology) or f"node {node}"

    def cost(self, packing: Packing) -> Cost:
        """Less is better: the pods left out, further switches, and idle nodes taken."""
        nodes = {node for node, _ in packing.loads}
        switches = set(map(self.switch, nodes)) - self._home
        return self._packer.total - packing.placed, len(switches), len(nodes & self._idle)

    def pack(self, agreement: Agreement) -> Packing:
        """It has as many pods as any packing can."""
        domains: dict[str | None, list[str]] = {}
        for node in self.nodes:
            domains.setdefault(self._nodes[node].labels.get(self._domain or ""), []).append(node)
        if self._domain:
            domains.pop(None, None)
        packings = (self._among(nodes, agreement) for nodes in domains.values())
        return min(packings, key=self.cost, default=Packing())

    def _among(self, nodes: Sequence[str], agreement: Agreement) -> Packing:
        packer = self._packer
        under: dict[str, list[str]] = {}
        for node in nodes:
            under.setdefault(self.switch(node), []).append(node)
        home = [node for node in nodes if self.switch(node) in self._home]
        others = sorted(under.keys() - self._home, key=lambda s: (-self._spare(under[s]), s))
        if not (self._topology and others):
            return packer.pack(nodes, agreement)
        rated: dict[str, Packing] = {}
        seen = placed = 0
        for switch in others:
            rated[switch] = packer.first_fit(under[switch], agreement)
            seen, placed = seen + len(under[switch]), placed + rated[switch].placed
            if seen > _ENOUGH_NODES and placed >= packer.total:
                break
        best_first = sorted(rated, key=lambda switch: self._rating(rated[switch], under[switch]))
        order = [node for switch in (*best_first, *others[len(rated) :]) for node in under[switch]]
        packing = packer.pack([*home, *order], agreement)
        # Under the switches that it needs, nodes in use go first again.
        needed = {self.switch(node) for node, _ in packing.loads}
        again = packer.first_fit((n for n in nodes if self.switch(n) in needed), agreement)
        return min(packing, again, key=self.cost)

    def _rating(self, packing: Packing, nodes: Iterable[str]) -> tuple[Cost, int]:
        """Of two switches that would do, the fuller leaves the other for a larger job."""
        return self.cost(packing), self._spare(nodes)

    def _spare(self, nodes: Iterable[str]) -> int:
        return sum(self._free[node] for node in nodes)
