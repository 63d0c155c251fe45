"""Which pairs of one rail's ports to test next, and whom the results blame. It does no I/O.

A test loads one port's sending side and another's receiving side, and a port can be bad in one
direction only. So a test that passes clears those two sides, and nothing else. A port is blamed
when it has failed against two peers whose own sides are cleared.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import combinations
from typing import NamedTuple

MOST_ROUNDS = 6

_WITNESSES = 2
# Two may both be beyond a broken path, so a third is heard while there are rounds left.
_ENOUGH_WITNESSES = 3
# Among so few ports, two slow ones can be in every test of the first two rounds, and look normal.
_EVERY_PAIR_UP_TO = 4

Pair = tuple[str, str]  # The sender and the receiver
Side = tuple[str, bool]  # A port, and whether it sends


class Trial(NamedTuple):
    round: int
    sender: str
    receiver: str
    rate: float  # In Gb/s, and 0 if nothing arrived

    @property
    def pair(self) -> Pair:
        return self.sender, self.receiver

    @property
    def sides(self) -> tuple[Side, Side]:
        return (self.sender, True), (self.receiver, False)


class Scope(Enum):
    PORT = auto()  # One port, against peers that work
    RAIL = auto()  # No test passed, among three ports or more.
    UNDECIDED = auto()  # Any of these ports, or what lies between them
    PATH = auto()  # Ports that work with others, and not with each other
    ONCE = auto()  # Nothing arrived in a test, and no other test bears that out.


class Fault(NamedTuple):
    scope: Scope
    ports: list[str]
    trials: list[Trial]  # The bad ones that show it


class Survey:
    """Call `next_round` and `record` in turn, until a round is empty. Then ask for `faults`.

    A test is slow if it is under `floor`, or under the usual rate by more than the fraction
    `tolerance`. Ports that are near each other in `ports` are taken to be near in the fabric.
    """

    def __init__(self, ports: Sequence[str], tolerance: float, floor: float = 0.0) -> None:
        self.ports = list(ports)
        self.rounds = 0
        self.trials: list[Trial] = []
        self.usual = 0.0
        self.least = floor
        self._tolerance, self._floor = tolerance, floor
        self._place = {port: place for place, port in enumerate(ports)}
        self._cleared: set[Side] = set()
        self._blamed: dict[str, list[Trial]] = {}

    def record(self, rates: Iterable[tuple[Pair, float]]) -> None:
        """One round's results. A test that could not be run is left out."""
        self.rounds += 1
        self.trials += [Trial(self.rounds, *pair, rate) for pair, rate in rates]
        self.usual = _usual(self.trials)
        self.least = max(self._floor, self.usual * (1 - self._tolerance))
        self._cleared = {side for t in self.trials if self.passed(t) for side in t.sides}
        against: dict[str, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            if len(open_sides := set(trial.sides) - self._cleared) == 1:
                against[open_sides.pop()[0]].append(trial)
        self._blamed = {p: bad for p, bad in against.items() if _peers(bad) >= _WITNESSES}

    def withdraw(self, port: str) -> None:
        """It can no longer be tested. What it has shown still counts."""
        self.ports.remove(port)

    def passed(self, trial: Trial) -> bool:
        return trial.rate > 0 and trial.rate >= self.least

    def is_cleared(self, port: str) -> bool:
        return {(port, True), (port, False)} <= self._cleared

    def next_round(self) -> list[Pair]:
        """No port is in two of its pairs."""
        if len(self.ports) < 2 or self.rounds >= MOST_ROUNDS:
            return []
        if self.rounds < 2:
            return self._opening()
        settled = {p for p, bad in self._blamed.items() if _peers(bad) >= _ENOUGH_WITNESSES}
        free = dict.fromkeys(port for port in self.ports if port not in settled)
        pairs = []
        for pair in self._wanted(free):
            if all(port in free for port in pair):
                pairs.append(pair)
                del free[pair[0]], free[pair[1]]
        return pairs

    def faults(self) -> list[Fault]:
        tested = _ports_of(self.trials)
        if len(tested) > 2 and not self._cleared:
            return [Fault(Scope.RAIL, self._in_order(tested), self.trials)]
        found = [Fault(Scope.PORT, [p], self._blamed[p]) for p in self._in_order(self._blamed)]
        unexplained = self._unexplained()
        failures = Counter(trial.pair for trial in unexplained)
        recovered = {trial.pair for trial in self.trials if self.passed(trial)}
        broken = {pair for pair, count in failures.items() if count > 1} - recovered
        if broken:  # Failures that no round was left to repeat are then more of the same.
            broken |= {trial.pair for trial in unexplained if not trial.rate} - recovered
        by_scope: dict[Scope, list[Trial]] = defaultdict(list)
        for trial in unexplained:
            if not self._cleared.issuperset(trial.sides):
                by_scope[Scope.UNDECIDED].append(trial)
            elif trial.pair in broken:
                by_scope[Scope.PATH].append(trial)
            elif not trial.rate:  # One slow test is noise.
                by_scope[Scope.ONCE].append(trial)
        for scope, trials in by_scope.items():
            open_sides = {side for trial in trials for side in trial.sides} - self._cleared
            ports = {port for port, _ in open_sides} or _ports_of(trials)
            found.append(Fault(scope, self._in_order(ports), trials))
        return found

    def _opening(self) -> list[Pair]:
        """Each port meets a distant one, across the switches, and then its neighbour."""
        even, odd = self.ports[::2], self.ports[1::2]
        if self.rounds == 0:
            half = len(odd) // 2
            return list(zip(even, odd[half:] + odd[:half], strict=False))
        # Of an odd number, the last port sat out before, and the first does now.
        return list(zip(odd, even[len(even) - len(odd) :], strict=True))

    def _wanted(self, free: dict[str, None]) -> Iterator[Pair]:
        """The most telling first. The caller takes ports out of `free` meanwhile."""
        tried = Counter(trial.pair for trial in self.trials)
        suspect = {side for trial in self.trials for side in trial.sides} - self._cleared
        last_peer = {a: b for t in self.trials for a, b in (t.pair, t.pair[::-1])}
        place = self._place

        def rank(port: str, sends: bool, peer: str) -> tuple[bool, bool, bool, bool, int]:
            met = (port, peer) in tried or (peer, port) in tried
            step = place[peer] - place[port]
            # The first and last ports of a switch have their own kind on one hand only.
            same_hand = step * (place[last_peer.get(port, port)] - place[port]) > 0
            return (
                (peer, not sends) in suspect,
                met,
                same_hand,
                not self.is_cleared(peer),
                abs(step),
            )

        open_sides = [(p, s) for p in free for s in (True, False) if (p, s) not in self._cleared]
        for port, sends in sorted(open_sides, key=lambda side: side not in suspect):
            if port in free:
                pairs = {p: (port, p) if sends else (p, port) for p in free if p != port}
                ranked = [(rank(port, sends, p), v) for p, v in pairs.items() if v not in tried]
                if ranked:
                    yield min(ranked)[1]
        if len(self.ports) <= _EVERY_PAIR_UP_TO:
            yield from (p for p in combinations(self.ports, 2) if not tried.keys() & {p, p[::-1]})
        # A pair that has failed just once may have met a passing disturbance.
        unexplained = [trial.pair for trial in self._unexplained()]
        failed = set(unexplained)
        for pair in unexplained:
            if tried[pair] == 1 and (pair[::-1] not in failed or self._cleared):
                yield pair

    def _unexplained(self) -> list[Trial]:
        bad = (trial for trial in self.trials if not self.passed(trial))
        return [trial for trial in bad if not self._blamed.keys() & trial.pair]

    def _in_order(self, ports: Iterable[str]) -> list[str]:
        return sorted(ports, key=self._place.__getitem__)


def _ports_of(trials: Iterable[Trial]) -> set[str]:
    return {port for trial in trials for port in trial.pair}


def _peers(trials: Iterable[Trial]) -> int:
    """How many others one port has met in these tests of its own."""
    return len(_ports_of(trials)) - 1


def _usual(trials: Iterable[Trial]) -> float:
    """The upper quartile of the ports' best rates. Bad ports and retests do not pull it down."""
    best: dict[str, float] = {}
    for trial in trials:
        for port in trial.pair if trial.rate else ():
            best[port] = max(best.get(port, 0.0), trial.rate)
    return sorted(best.values())[len(best) * 3 // 4] if best else 0.0
