"""Slices gathered into pools, and the devices that one node can reach."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import compress, count
from operator import attrgetter

from verbena.allocator import traits
from verbena.allocator.cel.selector import Selector
from verbena.allocator.nodes import Node, Taint
from verbena.allocator.objects import Device, PoolId, Slice, TaintRule


class Pool:
    """The newest generation of its slices."""

    def __init__(self, slices: Iterable[Slice]) -> None:
        listed = sorted(slices, key=lambda each: each.name)
        newest = max(each.generation for each in listed)
        self.slices = [each for each in listed if each.generation == newest]
        self.id: PoolId = self.slices[0].pool
        self.devices = {device.name: device for each in self.slices for device in each.devices}
        self.counters = {
            (name, counter): amount
            for each in self.slices
            for name, counters in each.counter_sets
            for counter, amount in counters.items()
        }
        expected = self.slices[0].slice_count
        self.complete = expected in (None, len(self.slices))
        self.problem = (
            next(self._flaws(), None)
            if self.complete
            else f"has {len(self.slices)} of its {expected} slices"
        )

    def _flaws(self) -> Iterator[str]:
        names = [device.name for each in self.slices for device in each.devices]
        devices = Counter(names if len(names) > len(self.devices) else ())
        sets = Counter([name for each in self.slices for name, _ in each.counter_sets])
        for kind, counts in (("device", devices), ("counter set", sets)):
            yield from (f"lists the {kind} {name} twice" for name, n in counts.items() if n > 1)
        for device in [device for device in self.devices.values() if device.counters]:
            for name, counter, _ in device.counters:
                if (name, counter) not in self.counters:
                    yield f"has no counter {counter} in a set {name}, which {device.name} draws on"

    def __str__(self) -> str:
        return "/".join(self.id)


class NodeDevices:
    """A node's devices in the scheduler's order. A set of them is a mask: bit N is device N."""

    def __init__(self, node: Node, pools: Iterable[Pool], rules: Sequence[TaintRule]) -> None:
        self.node = node
        self.pools: list[Pool] = []
        self.unusable: list[Pool] = []
        self.devices: list[Device] = []
        self.bits: dict[PoolId, dict[str, int]] = {}
        for pool in sorted(pools, key=_order):
            local = [each.node == node.name for each in pool.slices]
            reached = list(pool.devices.values())
            if not all(local):
                reached = [device for device in reached if device.reach.includes(node)]
            if pool.problem:
                self.unusable += [pool] if reached or any(local) else []
            elif reached or any(local):
                self.pools.append(pool)
                self.bits[pool.id] = {d.name: n for n, d in enumerate(reached, len(self.devices))}
                self.devices += reached
        self.everything = (1 << len(self.devices)) - 1
        self.shared = self.mask([device.shared for device in self.devices])
        self.counting = self.mask([device.counters for device in self.devices])
        self.taints: dict[int, tuple[Taint, ...]] = {
            1 << index: (*device.taints, *(rule.taint for rule in rules if rule.applies(device)))
            for index, device in enumerate(self.devices)
            if rules or device.taints
        }
        self._traits = traits.Table([device.traits for device in self.devices])
        self._verdicts: dict[Selector, tuple[int, int]] = {}
        self._values: dict[str, dict[str, int]] = {}
        self._having: dict[str, dict[str, int]] = {}

    @staticmethod
    def mask(flags: Iterable[object]) -> int:
        return sum(1 << index for index in compress(count(), flags))

    def device(self, bit: int) -> Device:
        return self.devices[bit.bit_length() - 1]

    def select(self, selectors: Iterable[Selector], among: int) -> tuple[int, int]:
        """Those that pass all selectors, and those on which one fails before another says no."""
        errors = 0
        for selector in selectors:
            if selector not in self._verdicts:
                self._verdicts[selector] = selector.masks(self._traits)
            passed, failed = self._verdicts[selector]
            errors |= among & failed
            among &= passed
        return among, errors

    def values(self, attribute: str) -> dict[str, int]:
        """The devices that have each value of it."""
        if attribute not in self._values:
            self._values[attribute] = _by_element(self._traits.column(attribute))
        return self._values[attribute]

    def having(self, attribute: str) -> dict[str, int]:
        """As `values`, but a list is one value."""
        if attribute not in self._having:
            self._having[attribute] = _by_trait(self._traits.column(attribute))
        return self._having[attribute]

    @cached_property
    def attributes(self) -> list[str]:
        """Those that any of the devices has."""
        names = set[str]().union(*(device.traits for device in self.devices))
        return sorted(name for name in names if "/" in name and name[0] != traits.CAPACITY)


@lru_cache(maxsize=256)  # Most of a cluster's nodes are alike.
def _by_trait(column: tuple[str | None, ...]) -> dict[str, int]:
    found: dict[str, int] = {}
    for index, trait in enumerate(column):
        if trait:
            found[trait] = found.get(trait, 0) | 1 << index
    return found


@lru_cache(maxsize=256)
def _by_element(column: tuple[str | None, ...]) -> dict[str, int]:
    found: dict[str, int] = {}
    for trait, mask in _by_trait(column).items():
        for value in traits.elements(trait):
            found[value] = found.get(value, 0) | mask
    return found


def _order(pool: Pool) -> tuple[bool, PoolId]:
    return any(map(attrgetter("binding_conditions"), pool.devices.values())), pool.id


def bits(mask: int) -> Iterator[int]:
    """Lowest first."""
    while mask:
        bit = mask & -mask
        yield bit
        mask ^= bit
