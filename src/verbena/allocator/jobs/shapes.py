"""A job's pods, sorted into those that can change places."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from msgspec.structs import replace

from verbena.allocator.demand import Demand
from verbena.allocator.jobs.same import Agreement, RequestName, Values
from verbena.allocator.objects import Alternative, Claim, ClaimSpec, Constraint, Request
from verbena.allocator.placement import Placer
from verbena.allocator.pods import Neighbours, Pod, distinct_terms


@dataclass(eq=False)
class Ask:
    """The devices that a pod asks for, wherever it may run."""

    demand: Demand
    names: tuple[RequestName | None, ...]  # By request; None for an extended resource's

    @cached_property
    def requests(self) -> list[Request]:
        return [request for spec in self.demand.specs for request in spec.requests]

    @cached_property
    def selections(self) -> list[Alternative]:
        """One of its alternatives for each way in which they select devices."""
        wanted = (each for request in self.requests for each in request.alternatives)
        return list({(each.driver, each.selectors): each for each in wanted}.values())

    @cached_property
    def attributes(self) -> list[str]:
        """Those of its constraints."""
        return sorted({each.attribute for spec in self.demand.specs for each in spec.constraints})

    @cached_property
    def matches(self) -> list[tuple[str, list[int]]]:
        """Each matchAttribute, with the numbers of the requests that it surely covers."""
        found, first = [], 0
        for spec in self.demand.specs:
            plain = [(n, r.alternatives) for n, r in enumerate(spec.requests, first)]
            for constraint in spec.constraints:
                covered = [n for n, own in plain if len(own) == 1 and constraint.covers(own[0])]
                if covered and not constraint.distinct:
                    found.append((constraint.attribute, covered))
            first += len(spec.requests)
        return found

    @cached_property
    def is_sized(self) -> bool:
        return any(each.capacity for request in self.requests for each in request.alternatives)

    def held_to(self, agreement: Agreement) -> tuple[Values | None, ...]:
        """By request."""
        return tuple([agreement.get(name) if name else None for name in self.names])

    def outline(self, agreement: Agreement, common: set[RequestName]) -> Hashable:
        """It is the same for two agreements that differ only by interchangeable requests.

        Those of `common` are other asks' too, so they change places with none.
        """
        names = iter(self.names)
        claims = []
        for spec in self.demand.specs:
            described = {}
            for request, name in zip(spec.requests, names, strict=False):
                unnamed = tuple(replace(each, name="") for each in request.alternatives)
                values = agreement.get(name) if name else None
                described[request.name] = unnamed, values, name if name in common else None
            claims.append(
                _unordered(
                    (tuple(described[each.name] for each in tied), _coverage(spec, tied))
                    for tied in _tied(spec)
                )
            )
        return _unordered(claims)


@dataclass(eq=False)
class Member:
    pod: Pod
    claims: dict[str, Claim]  # Those that it must get, by their names in the pod
    shared: list[Claim]  # Those that are allocated, or that an earlier member gets


@dataclass(eq=False)
class Shape:
    members: list[Member]
    nodes: dict[str, None] = field(default_factory=dict)  # Those that nothing else rules out

    @property
    def pod(self) -> Pod:
        return self.members[0].pod


def shapes_of(placer: Placer, pods: Sequence[Pod], neighbours: Neighbours) -> list[Shape]:
    """Those whose affinity may need others of them come last. Raises MissingError."""
    terms = distinct_terms([*pods, *(pod for pod, _ in neighbours.repelling)])
    alike: dict[Hashable, list[Member]] = {}
    for member in _members(placer, sorted(pods, key=lambda pod: bool(pod.attracted))):
        pod = member.pod
        key = (
            tuple((name, claim.spec) for name, claim in member.claims.items()),
            tuple(claim.key for claim in member.shared),
            pod.placing,
            pod.requests,
            msgspec.json.encode((pod.attracted, pod.repelled)),
            tuple(neighbours.selects(term, owner, pod) for term, owner in terms),
        )
        alike.setdefault(key, []).append(member)
    return [Shape(members) for members in alike.values()]


def _members(placer: Placer, pods: Iterable[Pod]) -> Iterable[Member]:
    seen: set[str] = set()
    for pod in pods:
        member = Member(pod, {}, [])
        for use in pod.claims:
            claim = placer.claim_for(pod, use)
            if claim.key in seen or placer.cluster.allocation(claim.key):
                member.shared.append(claim)
            else:
                member.claims[use.name] = claim
            seen.add(claim.key)
        yield member


def _unordered(items: Iterable[Hashable]) -> Hashable:
    return frozenset(Counter(items).items())


def _covered(constraint: Constraint, request: Request) -> tuple[bool, ...]:
    return tuple(map(constraint.covers, request.alternatives))


def _tied(spec: ClaimSpec) -> list[list[Request]]:
    """Its requests, in the sets that constraints tie together."""
    sets = [[request] for request in spec.requests]
    for constraint in spec.constraints:
        joined = [each for each in sets if any(any(_covered(constraint, r)) for r in each)]
        sets = [each for each in sets if each not in joined]
        sets.append([request for each in joined for request in each])
    return sets


def _coverage(spec: ClaimSpec, requests: list[Request]) -> Hashable:
    return frozenset(
        (each.attribute, each.distinct, covered)
        for each in spec.constraints
        if any(map(any, covered := tuple(_covered(each, request) for request in requests)))
    )
