"""The cluster's objects, in the one form that every API version is read into."""

from typing import Any

import msgspec

from verbena.allocator.cel.selector import Selector
from verbena.allocator.nodes import Node, NodeSelector, Taint, Toleration

MOST_RESULTS = 32  # Of one claim
MOST_CONSUMERS = 256
MOST_SELECTORS = 32  # Of one request or class

Json = dict[str, Any]
PoolId = tuple[str, str]  # Driver and name


class Value(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    pass


class Capacity(Value, frozen=True, kw_only=True):
    value: int
    default: int | None = None
    valid_values: tuple[int, ...] = ()
    minimum: int | None = None
    maximum: int | None = None
    step: int | None = None

    def share(self, requested: int | None) -> int | None:
        """What a share takes of it; None if its policy has no such size."""
        if requested is None:
            return self.value if self.default is None else self.default
        if self.valid_values:
            return min((value for value in self.valid_values if value >= requested), default=None)
        least = self.minimum or 0
        amount = max(requested, least)
        amount += -(amount - least) % self.step if self.step else 0
        return None if self.maximum is not None and amount > self.maximum else amount


class Reach(Value, frozen=True, kw_only=True):
    """The nodes that a device can be used from; with neither field, all."""

    node: str | None = None
    selector: NodeSelector | None = None

    def includes(self, node: Node) -> bool:
        return (
            self.node == node.name
            if self.node
            else not self.selector or self.selector.matches(node)
        )


class Device(Value, frozen=True, kw_only=True):
    pool: PoolId
    name: str
    reach: Reach
    traits: dict[str, str]
    capacity: tuple[tuple[str, Capacity], ...] = ()
    shared: bool = False
    taints: tuple[Taint, ...] = ()
    counters: tuple[tuple[str, str, int], ...] = ()  # Set, counter and amount
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "/".join((*self.pool, self.name))


class Slice(Value, frozen=True, kw_only=True):
    name: str
    pool: PoolId
    generation: int = 0
    slice_count: int | None = None  # v1alpha2 has none.
    node: str | None = None  # If the whole slice is local to one
    devices: tuple[Device, ...] = ()
    counter_sets: tuple[tuple[str, dict[str, int]], ...] = ()


class TaintRule(Value, frozen=True, kw_only=True):
    name: str
    taint: Taint
    selects: tuple[str | None, str | None, str | None] | None  # Driver, pool and device

    def applies(self, device: Device) -> bool:
        actual = (*device.pool, device.name)
        return bool(self.selects) and all(
            w in (None, a) for w, a in zip(self.selects or (), actual, strict=True)
        )


class Config(Value, frozen=True, kw_only=True):
    opaque: bytes  # JSON, which unlike a mapping can be hashed
    requests: tuple[str, ...] = ()


class DeviceClass(Value, frozen=True, kw_only=True):
    name: str
    selectors: tuple[Selector, ...] = ()
    config: tuple[Config, ...] = ()
    extended_resource: str = ""


class Alternative(Value, frozen=True, kw_only=True):
    name: str  # `request`, or `request/alternative`
    device_class: str | None = None
    driver: str | None = None  # In place of a class, for named resources
    selectors: tuple[Selector, ...] = ()
    count: int | None = 1  # None for all
    admin: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: tuple[tuple[str, int], ...] = ()


class Request(Value, frozen=True, kw_only=True):
    name: str
    alternatives: tuple[Alternative, ...]


class Constraint(Value, frozen=True, kw_only=True):
    attribute: str
    distinct: bool = False
    requests: tuple[str, ...] = ()

    def covers(self, alternative: Alternative) -> bool:
        names = self.requests
        return not names or alternative.name in names or alternative.name.partition("/")[0] in names


class ClaimSpec(Value, frozen=True, kw_only=True, cache_hash=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Config, ...] = ()


class Reference(Value, frozen=True, kw_only=True, rename="camel"):
    api_group: str = ""
    kind: str
    name: str
    namespace: str = ""


class NamedSpec(Value, frozen=True, kw_only=True):
    """A v1alpha2 claim's."""

    resource_class: str
    parameters: Reference | None = None


class Hold(Value, frozen=True, kw_only=True):
    pool: PoolId
    device: str
    share: dict[str, int] | None = None  # None takes the whole device.


class Allocation(Value, frozen=True, kw_only=True):
    result: Json  # The AllocationResult
    holds: tuple[Hold, ...] = ()
    nodes: NodeSelector | None = None
    most_consumers: int = MOST_CONSUMERS


class Claim(Value, frozen=True, kw_only=True):
    namespace: str
    name: str
    spec: ClaimSpec | NamedSpec
    allocation: Allocation | None = None
    consumers: int = 0

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Template(Value, frozen=True, kw_only=True):
    namespace: str
    name: str
    spec: ClaimSpec | NamedSpec


class Namespace(Value, frozen=True, kw_only=True):
    name: str
    labels: dict[str, str]
