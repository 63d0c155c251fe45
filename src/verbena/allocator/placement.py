"""Placing pods one after another, as the scheduler would."""

import contextlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from verbena.allocator.cel.selector import DEADLINE
from verbena.allocator.cluster import Cluster
from verbena.allocator.demand import BUDGET_SECONDS, Demand
from verbena.allocator.errors import (
    AllocationError,
    MissingError,
    OutOfTimeError,
    Verdict,
    verdict_of,
)
from verbena.allocator.explain import listing
from verbena.allocator.node_results import NodeResults
from verbena.allocator.nodes import Node, NodeSelector
from verbena.allocator.objects import MOST_CONSUMERS, Alternative, Claim, ClaimSpec, Json, Request
from verbena.allocator.pods import ClaimUse, Neighbours, Placing, Pod
from verbena.allocator.quantity import ONE
from verbena.allocator.resources import Room, class_for, is_extended
from verbena.findings import Finding

LEFT_OUT = "ports, volumes, quotas, topology spread, preferences and preemption"

_MOST_SHAPES = 256
_EXPLAINING_SECONDS = 1.0


class Outcome(msgspec.Struct, kw_only=True):
    name: str
    namespace: str
    verdict: Verdict = "no-fit"
    node: str | None = None
    allocations: dict[str, Json] = {}
    reasons: list[str] = []
    seconds: float = 0.0
    workload: str | None = None


class Placer:
    """Each pod that fits keeps its devices, as allocations that the cluster assumes."""

    def __init__(
        self, cluster: Cluster, budget: float = BUDGET_SECONDS, node: str | None = None
    ) -> None:
        """`budget` is the time for one pod. With `node`, no other is tried."""
        self._only = node
        self.warnings: list[Finding] = []
        self.cluster = cluster
        self.budget = budget
        self.neighbours = Neighbours(cluster.namespaces)
        self.room = Room()
        self._made: defaultdict[str | None, set[str]] = defaultdict(set)  # Claims, by workload
        self._consumers: Counter[str] = Counter()
        self._layout = cluster.layout
        self._results: dict[Hashable, NodeResults] = {}
        self._erring: dict[Hashable, set[str]] = {}
        self._admitting: dict[Placing, list[str]] = {}
        self._labelled: dict[str, dict[str | None, list[Node]]] = {}  # By a label's key and value
        self._members: defaultdict[str, list[tuple[Pod, str]]] = defaultdict(list)  # By job

    def note(self, pod: Pod) -> None:
        """Count a pod that is on its node already, for its resources and others' affinity."""
        if node := self.cluster.nodes.get(pod.placing.node or ""):
            self.keep(pod, node.name, ())

    def keep(self, pod: Pod, node: str, claims: Sequence[Claim]) -> None:
        """Count a pod that has been given a node, and these claims' devices."""
        self.neighbours.add(pod, self.cluster.nodes[node])
        self.room.take(node, pod.requests)
        for claim in claims:
            self._consumers[claim.key] += 1
            self._made[pod.workload].add(claim.key)
        if pod.membership:
            self._members[pod.membership.job].append((pod, node))

    def members_of(self, job: str) -> list[tuple[Pod, str]]:
        """Its pods that have a node, each with that node."""
        return list(self._members.get(job, ()))

    def copy(self, budget: float) -> "Placer":
        """Pods that it keeps do not count here. The cluster is the same object."""
        other = Placer(self.cluster, budget, self._only)
        other.room, other.neighbours = self.room.copy(), self.neighbours.copy()
        return other

    def used(self, node: str, resource: str) -> int:
        """What pods have taken of it, in billionths."""
        return self.room.used(node, resource)

    def out_of_room(self, pod: Pod, nodes: Iterable[str]) -> bool:
        """Whether each of the nodes lacks CPU, memory or a device plugin's resource for the pod."""
        through_dra = frozenset(self._extended_classes(pod))
        objections = self.room.objections(pod.requests, self.cluster.nodes, through_dra)
        return all(node in objections for node in nodes)

    def classes_of(self, pod: Pod) -> set[str]:
        """The DeviceClasses that its claims and its extended resources name."""
        names = set(self._extended_classes(pod).values())
        with contextlib.suppress(MissingError):
            specs = (c.spec for c in self._claims(pod).values() if isinstance(c.spec, ClaimSpec))
            wanted = (a for spec in specs for each in spec.requests for a in each.alternatives)
            names |= {each.device_class for each in wanted if each.device_class}
        return names

    def instances(self, pod: Pod) -> Iterator[Pod]:
        """The pod itself, or a DaemonSet's for each node."""
        if not pod.on_every_node:
            yield pod
            return
        for node in self.admitted(pod.placing):
            yield replace(pod, name=f"{pod.name}-{node}", placing=replace(pod.placing, node=node))

    def place(self, pod: Pod, *, explain: bool = True) -> Outcome:
        started = time.perf_counter()
        outcome = Outcome(name=pod.name, namespace=pod.namespace, workload=pod.workload)
        earlier = DEADLINE.set(time.monotonic() + self.budget + _EXPLAINING_SECONDS)
        try:
            self._place(pod, outcome, explain)
        except (MissingError, AllocationError, OutOfTimeError) as error:
            late = f"its selectors gave no answer in {self.budget:g} s; raise --budget"
            outcome.verdict, outcome.reasons = verdict_of(error, late)
        finally:
            DEADLINE.reset(earlier)
        outcome.seconds = round(time.perf_counter() - started, 6)
        return outcome

    def fill(
        self, pod: Pod, most: int, place: Callable[[Pod], Outcome] | None = None
    ) -> tuple[Counter[str], Outcome | None]:
        """Place copies, each with its own claims: how many each node took, and what ended it."""
        nodes: Counter[str] = Counter()
        uses = tuple(
            replace(use, claim=None, template=use.template or f"/{use.claim}") for use in pod.claims
        )
        for number in itertools.islice(itertools.count(1), most):
            outcome = (place or self.place)(replace(pod, name=f"{pod.name}+{number}", claims=uses))
            if outcome.node is None:
                return nodes, outcome
            nodes[outcome.node] += 1
        return nodes, None

    def _place(self, pod: Pod, outcome: Outcome, explain: bool) -> None:
        cluster, claims = self.cluster, self._claims(pod)
        admitted = self.admitted(pod.placing)
        classes = self._extended_classes(pod)
        objections = self.room.objections(pod.requests, cluster.nodes, frozenset(classes))
        # The nodes, by which of the pod's extended resources DRA serves there
        by_source: dict[tuple[str, ...], list[str]] = {}
        if classes and admitted:
            for name in admitted:
                by_source.setdefault(self.through_dra(pod, name), []).append(name)
        else:
            by_source[()] = admitted
        for resources, nodes in by_source.items():
            made = self.extended_claims(pod, resources)
            more = {"extended resources": made[0]} if made else {}
            objections = self._place_among(pod, claims | more, nodes, objections, outcome, explain)
            if outcome.node:
                return
        if explain:
            outcome.reasons += self._grouped(pod, objections)

    def _place_among(
        self,
        pod: Pod,
        claims: dict[str, Claim],
        admitted: list[str],
        objections: dict[str, str],
        outcome: Outcome,
        explain: bool,
    ) -> dict[str, str]:
        """Fills in `outcome`. Returns `objections` to nodes, with those that it has found."""
        cluster = self.cluster
        pending = {
            name: claim for name, claim in claims.items() if not cluster.allocation(claim.key)
        }
        demand = Demand(cluster, list(pending.values()))
        if more := self._objections(pod, admitted, claims, demand):
            objections = objections | more
        nodes = [node for node in admitted if node not in objections] if objections else admitted
        results = self._results_for(demand)
        if best := results.best(demand, nodes, self.budget):
            node, picks = best
            if slow := results.warning(demand, node):
                self.warnings.append(
                    Finding("slow-claim", "warning", f"{pod.namespace}/{pod.name}", *slow)
                )
            for claim, allocation in zip(
                demand.claims, demand.allocations(node, picks), strict=True
            ):
                cluster.assume(claim, allocation)
                outcome.allocations[claim.name] = allocation.result
            self._consumers.update(claims[name].key for name in claims.keys() - pending.keys())
            self.keep(pod, node, demand.claims)
            outcome.verdict, outcome.node, outcome.reasons = "fits", node, []
            return objections
        if undecided := results.undecided:
            outcome.verdict = "unknown"
            outcome.reasons.append(
                f"{listing(undecided)}: no answer in {self.budget:g} s; raise --budget"
            )
        elif any(pool.complete for node in nodes for pool in cluster.node_devices(node).unusable):
            outcome.verdict = "error"  # An invalid pool may be what is in the way.
        if explain:
            decided = [node for node in nodes if node not in undecided]
            siblings = self._made[pod.workload] if pod.workload else set()
            outcome.reasons += results.reasons(demand, list(pending), decided, siblings)
        return objections

    def _extended_classes(self, pod: Pod) -> dict[str, str]:
        extended = (name for name, _ in pod.requests if is_extended(name))
        return {name: c for name in extended if (c := class_for(name, self.cluster.classes))}

    def through_dra(self, pod: Pod, node: str) -> tuple[str, ...]:
        """Its extended resources that a DeviceClass serves there, for want of a device plugin."""
        have, classes = self.cluster.nodes[node].allocatable, self.cluster.classes
        extended = (name for name, _ in pod.requests if is_extended(name) and not have.get(name))
        return tuple(name for name in extended if class_for(name, classes))

    def extended_claims(self, pod: Pod, resources: Sequence[str]) -> list[Claim]:
        """The one that the scheduler makes for these extended resources, if there are any."""
        if not resources:
            return []
        amounts, classes = dict(pod.requests), self._extended_classes(pod)
        wanted = (
            Alternative(
                name=classes[name], device_class=classes[name], count=-(-amounts[name] // ONE)
            )
            for name in resources
        )
        spec = ClaimSpec(requests=tuple(Request(name=a.name, alternatives=(a,)) for a in wanted))
        return [Claim(namespace=pod.namespace, name=f"{pod.name}-extended-resources", spec=spec)]

    def claim_for(self, pod: Pod, use: ClaimUse) -> Claim:
        """The one that it names, or a new one from its template. Raises MissingError."""
        cluster = self.cluster
        if use.claim and (claim := cluster.claims.get(f"{pod.namespace}/{use.claim}")):
            return claim
        # The webhook names a job's claims before they exist.
        if use.claim and not (use.template and pod.membership):
            raise MissingError(f"the claim {pod.namespace}/{use.claim} does not exist")
        # No template's name has a slash, which marks a claim that is to be copied.
        name = use.template or ""
        key = f"{pod.namespace}/{name.lstrip('/')}"
        source = (cluster.claims if name[:1] == "/" else cluster.templates).get(key)
        if source is None:
            raise MissingError(f"the claim template {key} does not exist")
        name = use.claim or f"{pod.name}-{use.name}"
        claim = Claim(namespace=pod.namespace, name=name, spec=source.spec)
        while not use.claim and (claim.key in cluster.claims or cluster.allocation(claim.key)):
            claim = replace(claim, name=f"{claim.name}-2")
        return claim

    def check_consumers(self, claims: Sequence[Claim]) -> None:
        """Each entry stands for one more pod that uses it. Raises MissingError."""
        uses = Counter(claim.key for claim in claims)
        for claim in claims:
            allocation = self.cluster.allocation(claim.key)
            most = allocation.most_consumers if allocation else MOST_CONSUMERS
            had = claim.consumers + self._consumers[claim.key]
            if had + uses[claim.key] > most:
                raise MissingError(
                    f"the claim {claim.key} is in use by {most} pods, and can have no more"
                    if had >= most
                    else f"the claim {claim.key} can be used by only {most} pods"
                )

    def _claims(self, pod: Pod) -> dict[str, Claim]:
        """By the name that explanations use."""
        found = {}
        for use in pod.claims:
            claim = self.claim_for(pod, use)
            is_named = claim.key in self.cluster.claims or use.name in found
            found[claim.name if is_named else use.name] = claim
        return found

    def _objections(
        self, pod: Pod, admitted: list[str], claims: dict[str, Claim], demand: Demand
    ) -> dict[str, str]:
        nodes = self.cluster.nodes
        limits: list[tuple[NodeSelector, str]] = [
            (each, "it is not among the resource class's suitableNodes")
            for each in demand.node_selectors
        ]
        self.check_consumers(list(claims.values()))
        for name, claim in claims.items():
            if (allocation := self.cluster.allocation(claim.key)) and allocation.nodes:
                limits.append((allocation.nodes, f"`{name}` is already allocated elsewhere"))
        found = {
            node: why
            for limit, why in limits
            for node in admitted
            if not limit.matches(nodes[node])
        }
        if pod.attracted or pod.repelled or self.neighbours.repelling:
            found |= self.neighbours.objections(pod, [nodes[name] for name in admitted])
        return found

    def _grouped(self, pod: Pod, objections: dict[str, str]) -> list[str]:
        groups: defaultdict[str, list[str]] = defaultdict(list)
        nodes, named = self.cluster.nodes, self._only or pod.placing.node
        if named and named not in nodes:
            return [f"the node {named} does not exist"]
        for name in [named] if named else nodes:
            if why := pod.placing.objection(nodes[name]) or objections.get(name):
                groups[why].append(name)
        return [f"{listing(names)}: {why}." for why, names in groups.items()]

    def admitted(self, placing: Placing) -> list[str]:
        if self._layout != self.cluster.layout:
            self._layout = self.cluster.layout
            self._results, self._erring, self._admitting, self._labelled = {}, {}, {}, {}
            self.room.forget_answers()
        if placing not in self._admitting:
            nodes = (n for n in self._candidates(placing) if self._only in (None, n.name))
            self._admitting[placing] = [node.name for node in nodes if not placing.objection(node)]
        return self._admitting[placing]

    def _candidates(self, placing: Placing) -> Iterable[Node]:
        """Kueue gives each of a job's pods a node selector of its own, so labels are indexed."""
        for key in {key for key, _ in placing.labels} - self._labelled.keys():
            by_value = self._labelled[key] = {}
            for node in self.cluster.nodes.values():
                by_value.setdefault(node.labels.get(key), []).append(node)
        having = (self._labelled[key].get(value, []) for key, value in placing.labels)
        return min(having, key=len, default=self.cluster.nodes.values())

    def _results_for(self, demand: Demand) -> NodeResults:
        shape = tuple((spec.requests, spec.constraints) for spec in demand.specs)
        results = self._results.pop(shape, None) or NodeResults(demand, self._erring)
        self._results[shape] = results
        if len(self._results) > _MOST_SHAPES:
            del self._results[next(iter(self._results))]
        return results
