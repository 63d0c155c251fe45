"""Slices gathered into pools, and the devices that one node can reach."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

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
        devices = Counter(device.name for each in self.slices for device in each.devices)
        sets = Counter(name for each in self.slices for name, _ in each.counter_sets)
        for kind, names in (("device", devices), ("counter set", sets)):
            yield from (f"lists the {kind} {name} twice" for name, n in names.items() if n > 1)
        for device in self.devices.values():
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
        for pool in sorted(pools, key=_order):
            reached = [device for device in pool.devices.values() if device.reach.includes(node)]
            if reached or any(each.node == node.name for each in pool.slices):
                (self.unusable if pool.problem else self.pools).append(pool)
                self.devices += () if pool.problem else reached
        self.everything = (1 << len(self.devices)) - 1
        self.shared = self.mask(device.shared for device in self.devices)
        self.counting = self.mask(bool(device.counters) for device in self.devices)
        self.taints: dict[int, tuple[Taint, ...]] = {}
        self.bits: dict[PoolId, dict[str, int]] = {pool.id: {} for pool in self.pools}
        for index, device in enumerate(self.devices):
            self.bits[device.pool][device.name] = index
            if rules or device.taints:
                added = (rule.taint for rule in rules if rule.applies(device))
                self.taints[1 << index] = (*device.taints, *added)
        self._verdicts: dict[Selector, tuple[int, int]] = {}
        self._values: dict[str, dict[str, int]] = {}
        self._having: dict[str, dict[str, int]] = {}

    @staticmethod
    def mask(flags: Iterable[bool]) -> int:
        return int("".join(["1" if flag else "0" for flag in flags])[::-1] or "0", 2)

    def device(self, bit: int) -> Device:
        return self.devices[bit.bit_length() - 1]

    def select(self, selectors: Iterable[Selector], among: int) -> tuple[int, int]:
        """Those that pass all selectors, and those on which one fails before another says no."""
        errors = 0
        for selector in selectors:
            if selector not in self._verdicts:
                verdicts = [selector(device.traits) for device in self.devices]
                passed = self.mask([verdict is True for verdict in verdicts])
                decided = passed.bit_count() + verdicts.count(False) == len(verdicts)
                failed = 0 if decided else self.mask(isinstance(each, str) for each in verdicts)
                self._verdicts[selector] = passed, failed
            passed, failed = self._verdicts[selector]
            errors |= among & failed
            among &= passed
        return among, errors

    def values(self, attribute: str) -> dict[str, int]:
        """The devices that have each value of it."""
        if attribute not in self._values:
            found = self._values[attribute] = {}
            for trait, mask in self.having(attribute).items():
                for value in traits.elements(trait):
                    found[value] = found.get(value, 0) | mask
        return self._values[attribute]

    def having(self, attribute: str) -> dict[str, int]:
        """As `values`, but a list is one value."""
        if attribute not in self._having:
            found = self._having[attribute] = {}
            for index, device in enumerate(self.devices):
                if trait := device.traits.get(attribute):
                    found[trait] = found.get(trait, 0) | 1 << index
        return self._having[attribute]

    @cached_property
    def attributes(self) -> list[str]:
        """Those that any of the devices has."""
        names = set[str]().union(*(device.traits for device in self.devices))
        return sorted(name for name in names if "/" in name and name[0] != traits.CAPACITY)


def _order(pool: Pool) -> tuple[bool, PoolId]:
    return any(device.binding_conditions for device in pool.devices.values()), pool.id


def bits(mask: int) -> Iterator[int]:
    """Lowest first."""
    while mask:
        bit = mask & -mask
        yield bit
        mask ^= bit
