"""Devices for some of a job's pods on one node. Nodes that are alike are solved only once."""

import itertools
import time
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from verbena.allocator.demand import Demand
from verbena.allocator.errors import AllocationError, OutOfTimeError, UndecidedError
from verbena.allocator.jobs.bounds import most_pods
from verbena.allocator.jobs.same import Agreement, RequestName, Values, solve_with
from verbena.allocator.jobs.shapes import Ask, Member
from verbena.allocator.objects import Claim
from verbena.allocator.placement import Placer
from verbena.allocator.pools import NodeDevices, bits
from verbena.allocator.search.problem import Picks, Usage, selected, union


class _Layout(NamedTuple):
    """How an ask sees the devices of a node, whoever holds them."""

    number: int
    # By request and alternative. Those on which a selector fails are in, for the solver to report.
    matched: tuple[tuple[int, ...], ...]
    cells: list[int]  # The sets of devices that it cannot tell apart


class _Offer(NamedTuple):
    """What one node has for one ask."""

    usage: Usage  # It holds for as long as this is the node's.
    layout: _Layout
    exact: Hashable  # Nodes that agree in this have the same solutions,
    alike: Hashable  # and those that agree in this have room for as many pods.

    def free(self, ask: Ask) -> list[list[int]]:
        """By request and alternative, the most that each could get."""
        return [
            [
                mask if wanted.admin else mask & ~self.usage.taken
                for wanted, mask in zip(request.alternatives, masks, strict=True)
            ]
            for request, masks in zip(ask.requests, self.layout.matched, strict=True)
        ]

    def counterparts(self, other: "_Offer", chosen: int) -> int:
        """The devices here for those of a node that is alike: in each cell, the same in turn."""
        found = 0
        for cell in self.layout.cells:
            if not cell & chosen:
                continue
            for mine, theirs in (
                (cell & ~self.usage.taken, cell & ~other.usage.taken),
                (cell & self.usage.taken, cell & other.usage.taken),
            ):
                pairs = zip(bits(mine), bits(theirs), strict=True) if chosen & theirs else ()
                found |= sum(own for own, bit in pairs if bit & chosen)
        return found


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
        self._layouts: dict[Hashable, _Layout] = {}
        self._picks: dict[Hashable, tuple[Picks | None, _Offer]] = {}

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
        for name, masks in zip(ask.names, self._offer(node, ask).free(ask), strict=True):
            for value, having in self.by_value(node).items():
                if name and (count := max((mask & having).bit_count() for mask in masks)):
                    yield name, value, count

    def likeness(self, node: str, ask: Ask) -> Hashable:
        """Nodes that agree in it have room for as many pods of the ask, if there are no others."""
        return self._offer(node, ask).alike

    def most(self, node: str, ask: Ask, agreement: Agreement) -> int:
        """No more pods than this fit."""
        free, devices = self._offer(node, ask).free(ask), self._cluster.node_devices(node)
        return most_pods(ask, devices, free, ask.held_to(agreement), self.by_value(node))

    def picks(self, node: str, asks: Sequence[Ask], agreement: Agreement) -> Picks | None:
        """For one pod of each of `asks`, as if all their claims were one pod's."""
        held_to = {ask: ask.held_to(agreement) for ask in dict.fromkeys(asks)}
        offers = [self._offer(node, ask) for ask in held_to]
        # Two asks can tell apart more than each does alone.
        kinds = tuple(offer.alike if len(offers) == 1 else offer.exact for offer in offers)
        key = tuple(asks), kinds, tuple(held_to.values()), self.first_choices
        if key not in self._picks:
            picks = self._solve(node, asks, [values for ask in asks for values in held_to[ask]])
            self._picks[key] = picks, offers[0]
        picks, solved_on = self._picks[key]
        if not picks or solved_on.usage.taken == offers[0].usage.taken:
            return picks
        return [(option, offers[0].counterparts(solved_on, chosen)) for option, chosen in picks]

    def agreed_by(self, node: str, ask: Ask, picks: Picks) -> Agreement:
        """The values of the devices that one pod has picked."""
        devices = self._cluster.node_devices(node)
        found: dict[RequestName, Values] = {}
        for name, (_, chosen) in zip(ask.names, picks, strict=True):
            traits = (devices.device(bit).traits.get(self._attribute or "") for bit in bits(chosen))
            if name:
                found[name] = Values.of(traits)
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
        devices = self._cluster.node_devices(node)
        layout = self._layout(ask, devices)
        if ask.is_sized or devices.shared or devices.counting or devices.taints or devices.unusable:
            offer = _Offer(usage, layout, usage, usage)  # Masks do not say all.
        else:
            free = tuple([(cell & ~usage.taken).bit_count() for cell in layout.cells])
            offer = _Offer(usage, layout, (layout.number, usage.taken), (layout.number, free))
        self._offers[node, ask] = offer
        return offer

    def _layout(self, ask: Ask, devices: NodeDevices) -> _Layout:
        selections = tuple([selected(wanted, devices) for wanted in ask.selections])
        values = [tuple(devices.values(attribute).values()) for attribute in ask.attributes]
        by_value = devices.having(self._attribute or "")
        key = ask, selections, tuple(values), tuple(by_value.items())
        if key not in self._layouts:
            matched = tuple(
                tuple(union(selected(wanted, devices)) for wanted in request.alternatives)
                for request in ask.requests
            )
            cells = [union([mask for masks in selections for mask in masks])]
            for mask in itertools.chain(*selections, *values, by_value.values()):
                cells = [part for cell in cells for part in (cell & mask, cell & ~mask) if part]
            self._layouts[key] = _Layout(len(self._layouts), matched, cells)
        return self._layouts[key]
