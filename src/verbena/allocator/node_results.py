"""One shape of demand across the cluster's nodes. What has not changed is not solved again."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from typing import NamedTuple

from verbena.allocator import explain, slowness
from verbena.allocator.demand import Demand
from verbena.allocator.errors import AllocationError, OutOfTimeError, UndecidedError
from verbena.allocator.objects import Alternative
from verbena.allocator.search.problem import Picks, Problem, Usage, selected

_MOST_EXPLAINED = 8
_EXPLAINING_SECONDS = 1.0


class _Answer(NamedTuple):
    usage: Usage  # It holds for as long as this is the node's.
    picks: Picks | None
    easy: bool


class NodeResults:
    """Good until the cluster's layout changes."""

    def __init__(self, demand: Demand, erring: dict[Hashable, set[str]]) -> None:
        """`erring` remembers, for all shapes, on which nodes some selectors fail."""
        self.undecided: list[str] = []  # Nodes on which the last search ran out of time
        self._cluster = demand.cluster
        self._answers: dict[str, _Answer] = {}
        self._slow_node: str | None = None
        self._warned = False
        self._explained: tuple[object, list[str]] = None, []
        wanted = [a for spec in demand.specs for r in spec.requests for a in r.alternatives]
        self._risky = set().union(*(self._risky_nodes(each, erring) for each in wanted))

    def best(self, demand: Demand, nodes: Sequence[str], budget: float) -> tuple[str, Picks] | None:
        """The first node that gives the earliest alternatives. Raises AllocationError."""
        deadline, self.undecided = time.monotonic() + budget, []
        # An error on any node aborts the pod, even if another node fits.
        for node in [node for node in nodes if node in self._risky] if self._risky else ():
            with contextlib.suppress(OutOfTimeError):
                self._picks(demand, node, deadline)
        best: tuple[int, str, Picks] | None = None
        for node in nodes:
            # One hard node must not use up the time of those after it.
            own_deadline = deadline if node == nodes[-1] else (time.monotonic() + deadline) / 2
            try:
                picks = self._picks(demand, node, own_deadline)
            except UndecidedError:
                raise
            except OutOfTimeError:
                self.undecided.append(node)
                continue
            if picks is not None:
                rank = sum(option.rank for option, _ in picks)
                if rank == 0:
                    return node, picks
                if best is None or rank < best[0]:
                    best = rank, node, picks
        return best and best[1:]

    def warning(self, demand: Demand, node: str) -> tuple[str, str] | None:
        """At most once for a shape, since a thousand replicas would all say the same."""
        found, answer = None, self._answers[node]
        with contextlib.suppress(OutOfTimeError):
            if not self._warned and not answer.easy and answer.picks:
                deadline = time.monotonic() + _EXPLAINING_SECONDS
                found = slowness.on_fitting(demand.problem(node), answer.picks, deadline)
        if not self._warned and not found and self._slow_node and self._slow_node != node:
            found, self._slow_node = slowness.on_failing(demand.problem(self._slow_node)), None
        self._warned |= bool(found)
        return found

    def reasons(
        self, demand: Demand, names: Sequence[str], nodes: Sequence[str], siblings: Set[str]
    ) -> list[str]:
        """For nodes that do not fit, grouped. `siblings` are the claims of the workload's pods."""
        question = self._cluster.version, tuple(names), tuple(nodes)
        if question != self._explained[0]:
            self._explained = question, self._reasons(demand, names, nodes, siblings)
        return self._explained[1]

    def _reasons(
        self, demand: Demand, names: Sequence[str], nodes: Sequence[str], siblings: Set[str]
    ) -> list[str]:
        deadline = time.monotonic() + _EXPLAINING_SECONDS
        alike: defaultdict[Hashable, list[str]] = defaultdict(list)
        for node in nodes:
            alike[_signature(demand.problem(node))].append(node)
        # The nodes that come closest are of most use.
        groups = sorted(alike.values(), key=lambda group: -_closeness(demand.problem(group[0])))
        texts: defaultdict[str, list[str]] = defaultdict(list)
        remedies = []
        for group in groups[:_MOST_EXPLAINED]:
            problem = demand.problem(group[0])
            core = explain.conflict(problem, deadline)
            ignored = "".join(
                f" The pool {p} is ignored: it {p.problem}." for p in problem.node_devices.unusable
            )
            text = explain.describe(core, names, problem) + ignored
            if text not in texts and (remedy := explain.holders(demand, core, siblings, deadline)):
                remedies.append(remedy)
            texts[text] += group
        if others := [node for group in groups[_MOST_EXPLAINED:] for node in group]:
            texts["it does not fit there either; use --node to see why."] = others
        return [
            *(f"{explain.listing(sorted(each))}: {text}" for text, each in texts.items()),
            *remedies,
        ]

    def _picks(self, demand: Demand, node: str, deadline: float) -> Picks | None:
        usage, known = self._cluster.usage(node), self._answers.get(node)
        if known is None or known.usage is not usage:
            try:
                picks, easy = demand.solve(demand.problem(node), deadline)
            except AllocationError as error:
                raise AllocationError(f"{node}: {error}") from None
            known = self._answers[node] = _Answer(usage, picks, easy)
            self._slow_node = node if picks is None and not easy else self._slow_node
        return known.picks

    def _risky_nodes(self, wanted: Alternative, erring: dict[Hashable, set[str]]) -> set[str]:
        cluster, key = self._cluster, (wanted.driver, wanted.selectors)
        if wanted.count is None:
            return set(cluster.nodes)
        if key not in erring:
            erring[key] = {
                node for node in cluster.nodes if selected(wanted, cluster.node_devices(node))[1]
            }
        return erring[key]


def _signature(problem: Problem) -> Hashable:
    options = tuple((o.matched, o.mask, o.tainted, o.unsized) for r in problem.requests for o in r)
    node_devices, start = problem.node_devices, problem.start
    return (
        options,
        start.values,
        tuple(start.left.values()),
        len(node_devices.devices),
        tuple(node_devices.unusable),
    )


def _closeness(problem: Problem) -> float:
    return sum(max(min(o.mask.bit_count() / o.count, 1) for o in r) for r in problem.requests)
