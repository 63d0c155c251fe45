"""The first solution in the scheduler's order, built one sure step at a time."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from verbena.allocator.pools import bits
from verbena.allocator.search.bounds import Need
from verbena.allocator.search.oracle import Choice, Oracle, Witness
from verbena.allocator.search.problem import Option, Picks, Problem, State
from verbena.allocator.search.walk import SelectorError, TooLongError, walk

_SPARE_STEPS = 12
_STEPS_NEAR_ERRORS = 5000


class Solution(NamedTuple):
    picks: Picks | None
    easy: bool  # The scheduler would hardly backtrack.


def solve(problem: Problem, deadline: float) -> Solution:
    """Raises SelectorError and OutOfTimeError."""
    options = [option for request in problem.requests for option in request]
    risky = any(o.errors or (o.alternative.count is None and o.constraints) for o in options)
    with contextlib.suppress(TooLongError):
        steps = _STEPS_NEAR_ERRORS if risky else _few_steps(problem)
        return Solution(walk(problem, steps), easy=True)
    picks = _first(problem, Oracle(problem, deadline))
    if risky:
        _find_error(problem, picks, deadline)
    return Solution(picks, easy=False)


def is_solvable(problem: Problem, deadline: float, requests: int | None = None) -> bool:
    """Of the first `requests`, or all. A device that a selector fails on just does not match."""
    if requests is None:
        with contextlib.suppress(TooLongError, SelectorError):
            return walk(problem, _few_steps(problem)) is not None
    choices = _choices(problem.requests[:requests])
    return not choices or Oracle(problem, deadline).solve(problem.start, choices) is not None


def _few_steps(problem: Problem) -> int:
    return sum(option.count for request in problem.requests for option in request) + _SPARE_STEPS


def _choices(requests: Sequence[Sequence[Option]]) -> list[Choice]:
    return [[Need(each, each.count, each.mask) for each in request] for request in requests]


def _first(problem: Problem, oracle: Oracle) -> Picks | None:
    state, choices = problem.start, _choices(problem.requests)
    witness = oracle.solve(state, choices)
    if witness is None:
        return None
    picks: Picks = []
    for index, choice in enumerate(choices):
        later = choices[index + 1 :]
        for need in choice[: witness[index][0].rank]:
            if (better := oracle.solve(state, [[need], *later])) is not None:
                witness = better
                break
        option, chosen = witness[index][0], 0
        need = choice[option.rank]
        while need.wanted:
            bit, need, witness = _step(problem, oracle, state, need, later, witness)
            state, chosen = problem.pick(state, option, bit), chosen | bit
        picks.append((option, chosen))
    return picks


def _step(
    problem: Problem,
    oracle: Oracle,
    state: State,
    need: Need,
    later: list[Choice],
    witness: Witness,
) -> tuple[int, Need, Witness]:
    """The lowest device that leaves a solution, what is then still needed, and that solution."""
    option = need.option
    mask, known = problem.available(state, option, need.mask), witness[option.request][1]
    while True:
        bit = mask & -mask
        rest = Need(option, need.wanted - 1, mask ^ bit)
        if bit & known:
            return bit, rest, witness | {option.request: (option, known ^ bit)}
        found = oracle.solve(problem.pick(state, option, bit), [[rest], *later])
        if found is not None:
            return bit, rest, found
        pending = [need._replace(mask=mask), *(each for choice in later for each in choice)]
        pending = [n._replace(mask=problem.available(state, n.option, n.mask)) for n in pending]
        mask &= ~oracle.alike(state, pending, bit)


def _find_error(problem: Problem, picks: Picks | None, deadline: float) -> None:
    """Where the walk is too long to follow, raise for an error that is surely on its way."""
    state = problem.start
    for index, request in enumerate(problem.requests):
        for option in request:
            passed = option.errors & ~state.blocked[option.kind]
            if picks is None:
                passed = passed if passed and is_solvable(problem, deadline, index) else 0
            elif option.rank >= picks[index][0].rank:
                # The walk stops at the last device that it picks, and tries no later option.
                picked, chosen = picks[index]
                passed &= (1 << chosen.bit_length()) - 1 if option is picked else 0
            if passed:
                raise SelectorError(option, passed & -passed)
        if picks:
            picked, chosen = picks[index]
            for bit in bits(chosen):
                state = problem.pick(state, picked, bit)
