"""One node's problem, with some requests held to given values of an attribute."""

import copy
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from verbena.allocator.demand import Demand
from verbena.allocator.errors import OutOfTimeError
from verbena.allocator.search.problem import Option, Picks, Problem

RequestName = tuple[str, str]  # The claim's name in the pod, and the request's in the claim


class Values(NamedTuple):
    """Of a request's devices. Each of `required` stands for one device."""

    required: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()  # For further devices, which may always lack the attribute

    @classmethod
    def of(cls, traits: Iterable[str | None]) -> "Values":
        """Exactly those of some devices. None stands for a device that lacks the attribute."""
        return cls(required=tuple(sorted(filter(None, traits))))

    def permitted(self, by_value: Mapping[str, int]) -> int:
        """The devices that the request could get, where `by_value` has those of each value."""
        others = by_value.keys() - {*self.required, *self.allowed}
        return ~sum(by_value[value] for value in others)


# A request that it does not name is free. Once none has allowed values, all pods get the same.
# It is never changed.
Agreement = Mapping[RequestName, Values]


def solve_with(
    demand: Demand,
    problem: Problem,
    held_to: Sequence[Values | None],
    by_value: Mapping[str, int],
    deadline: float,
) -> Picks | None:
    """`held_to` is by request, and `by_value` has the node's devices. Raises as Demand does."""
    forms = [
        list(_forms(request, values, by_value))
        for request, values in zip(problem.requests, held_to, strict=True)
    ]
    for form in itertools.product(*forms):
        if time.monotonic() > deadline:
            raise OutOfTimeError
        # Shares of one value go first, which spares the search most of its wrong turns.
        parts = [part for request in form for part in request]
        parts.sort(key=lambda part: part[0][0].alternative is part[0][1].alternative)
        divided = copy.copy(problem)
        divided.requests = [
            [replace(option, request=number) for _, option in part]
            for number, part in enumerate(parts)
        ]
        if (picks := demand.solve(divided, deadline).picks) is not None:
            joined: dict[Option, int] = {}
            for part, (option, chosen) in zip(parts, picks, strict=True):
                whole = part[option.rank][0]
                joined[whole] = joined.get(whole, 0) | chosen
            return sorted(joined.items(), key=lambda pick: pick[0].request)
    return None


# The alternatives of a request, or of a share of its devices, each beside the option it comes from
_Part = list[tuple[Option, Option]]


def _forms(
    request: list[Option], values: Values | None, by_value: Mapping[str, int]
) -> Iterator[list[_Part]]:
    """The ways to write it as plain requests: one for each required value, and one for the rest."""
    if values is None:
        yield [[(option, option) for option in request]]
        return
    further = Values(allowed=values.allowed).permitted(by_value)
    if not values.required:
        yield [[(option, replace(option, mask=option.mask & further)) for option in request]]
        return
    required = [(n, by_value.get(value, 0)) for value, n in Counter(values.required).items()]
    for option in request:
        rest = option.count - len(values.required)
        shares = [*required, (rest, further)] if rest > 0 else required
        if rest >= 0 and all((option.mask & mask).bit_count() >= n for n, mask in shares):
            yield [[(option, _share(option, *share))] for share in shares]


def _share(option: Option, count: int, mask: int) -> Option:
    return replace(
        option,
        alternative=replace(option.alternative, count=count),
        rank=0,
        count=count,
        mask=option.mask & mask,
    )
