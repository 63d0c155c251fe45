"""Devices for some of a job's pods on one node. Nodes that are alike are solved only once."""

import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from verbena.allocator.demand import Demand
from verbena.allocator.errors import AllocationError, OutOfTimeError, UndecidedError
from verbena.allocator.jobs.same import Agreement, RequestName, Values, solve_with
from verbena.allocator.jobs.shapes import Ask, Member
from verbena.allocator.objects import Alternative, Claim
from verbena.allocator.placement import Placer
from verbena.allocator.pools import bits
from verbena.allocator.search.problem import Picks, Usage, selected

_PLENTY = 1 << 30


class _Offer(NamedTuple):
    """What one node has for one ask."""

    usage: Usage  # It holds for as long as this is the node's.
    kind: int  # Nodes of one kind have the same solutions.
    free: tuple[tuple[int, ...], ...]  # By request and alternative, at the most
    exclusive: int  # The devices that serve only one request


class Devices:
    """Raises AllocationError and OutOfTimeError."""

    def __init__(self, placer: Placer, attribute: str | None, deadline: float) -> None:
        self.deadline = deadline
        self.solved = 0
        self.doubts: dict[str, None] = {}  # Why a refusal may be wrong
        self.first_choices = False  # Only each request's first alternative counts.
        self._placer = placer
        self._cluster = placer.cluster
        self._attribute = attribute
        self._asks: dict[Hashable, Ask] = {}
        self._of_member: dict[tuple[Member, tuple[str, ...]], Ask] = {}
        self._offers: dict[tuple[str, Ask], _Offer] = {}
        self._kinds: dict[Hashable, int] = {}
        self._picks: dict[Hashable, Picks | None] = {}

    @property
    def asks(self) -> list[Ask]:
        return list(self._asks.values())

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTimeError

    def claims(self, member: Member, node: str) -> list[Claim]:
        """With the one that the scheduler would make there for extended resources."""
        resources = self._placer.through_dra(member.pod, node)
        return [*member.claims.values(), *self._placer.extended_claims(member.pod, resources)]

    def ask(self, member: Member, node: str) -> Ask:
        key = member, self._placer.through_dra(member.pod, node)
        if key not in self._of_member:
            claims = self.claims(member, node)
            form = tuple(member.claims), tuple(claim.spec for claim in claims)
            if form not in self._asks:
                demand = Demand(self._cluster, claims)
                uses = [*member.claims, None]
                names = tuple(
                    (use, request.name) if use else None
                    for use, spec in zip(uses, demand.specs, strict=False)
                    for request in spec.requests
                )
                self._asks[form] = Ask(demand, names)
            self._of_member[key] = self._asks[form]
        return self._of_member[key]

    def by_value(self, node: str) -> dict[str, int]:
        return self._cluster.node_devices(node).having(self._attribute or "")

    def free_values(self, node: str, ask: Ask) -> Iterator[tuple[RequestName, str, int]]:
        """How many devices of each value each request could have."""
        for name, masks in zip(ask.names, self._offer(node, ask).free, strict=True):
            for value, having in self.by_value(node).items() if name else ():
                if name and (count := max((mask & having).bit_count() for mask in masks)):
                    yield name, value, count

    def most(self, node: str, ask: Ask, agreement: Agreement) -> int:
        """No more pods than this fit. It is quick, and solves nothing."""
        offer, by_value, most = self._offer(node, ask), self.by_value(node), _PLENTY

        def serves(mask: int, count: int, wanted: Alternative) -> int:
            if mask.bit_count() < count:
                return 0
            return _PLENTY if wanted.admin or mask & ~offer.exclusive else mask.bit_count() // count

        requests = (request for spec in ask.demand.specs for request in spec.requests)
        for request, name, masks in zip(requests, ask.names, offer.free, strict=True):
            values = agreement.get(name) if name else None
            required = values.required if values else ()
            permitted = values.permitted(by_value) if values else -1
            total = 0
            for wanted, mask in zip(request.alternatives, masks, strict=True):
                served = serves(mask & permitted, wanted.count or 1, wanted)
                for value in required:
                    having = mask & by_value.get(value, 0)
                    served = min(served, serves(having, required.count(value), wanted))
                total += served
            if not (most := min(most, total)):
                break
        return most

    def picks(self, node: str, asks: Sequence[Ask], agreement: Agreement) -> Picks | None:
        """For one pod of each of `asks`, as if all their claims were one pod's."""
        distinct = dict.fromkeys(asks)
        held_to = {
            ask: tuple(agreement.get(n) if n else None for n in ask.names) for ask in distinct
        }
        kinds = tuple(self._offer(node, ask).kind for ask in distinct)
        key = tuple(asks), kinds, tuple(held_to.values()), self.first_choices
        if key not in self._picks:
            self._picks[key] = self._solve(node, asks, [v for ask in asks for v in held_to[ask]])
        return self._picks[key]

    def agreed_by(self, node: str, ask: Ask, picks: Picks) -> Agreement:
        """The values of the devices that one pod has picked."""
        devices = self._cluster.node_devices(node)
        found: dict[RequestName, Values] = {}
        for name, (_, chosen) in zip(ask.names, picks, strict=True):
            traits = (devices.device(bit).traits.get(self._attribute or "") for bit in bits(chosen))
            found |= {name: Values(tuple(sorted(filter(None, traits))))} if name else {}
        return found

    def _solve(self, node: str, asks: Sequence[Ask], held_to: list[Values | None]) -> Picks | None:
        self.check_time()
        self.solved += 1
        claims = [claim for ask in asks for claim in ask.demand.claims]
        demand = asks[0].demand if len(asks) == 1 else Demand(self._cluster, claims)
        problem = demand.problem(node)
        if self.first_choices:
            problem.requests = [request[:1] for request in problem.requests]
        # One hard node must not use up the time of those after it.
        deadline = (time.monotonic() + self.deadline) / 2
        try:
            picks = solve_with(demand, problem, held_to, self.by_value(node), deadline)
        except AllocationError as error:
            raise AllocationError(f"{node}: {error}") from None
        except UndecidedError:
            raise
        except OutOfTimeError:
            self.doubts["the search of a node ran out of time"] = None
            return None
        with_admin = any(each.alternative.admin for r in problem.requests for each in r)
        if picks is None and with_admin and len(asks) > 1:
            self.doubts["pods with admin access were not tried in every order"] = None
        return picks

    def _offer(self, node: str, ask: Ask) -> _Offer:
        usage, known = self._cluster.usage(node), self._offers.get((node, ask))
        if known and known.usage is usage:
            return known
        self.check_time()
        devices, specs = self._cluster.node_devices(node), ask.demand.specs
        requests = [request.alternatives for spec in specs for request in spec.requests]
        matched = [[selected(each, devices) for each in request] for request in requests]
        # A device on which a selector fails is kept, so that the solver reports it.
        free = tuple(
            tuple(
                (passed | failed) & ~(0 if wanted.admin else usage.taken)
                for wanted, (passed, failed) in zip(request, masks, strict=True)
            )
            for request, masks in zip(requests, matched, strict=True)
        )
        kind: Hashable = usage
        sized = any(each.capacity for request in requests for each in request)
        if not (sized or devices.shared or devices.counting or devices.taints or devices.unusable):
            attributes = Counter(each.attribute for spec in specs for each in spec.constraints)
            kind = (
                tuple(map(tuple, matched)),
                free,
                tuple(tuple(devices.values(attribute).values()) for attribute in attributes),
                tuple(self.by_value(node).items()),
                usage.taken,
            )
        number = self._kinds.setdefault(kind, len(self._kinds))
        offer = self._offers[node, ask] = _Offer(usage, number, free, ~devices.shared)
        return offer
