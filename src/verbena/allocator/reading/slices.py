"""ResourceSlices and DeviceTaintRules."""

from functools import lru_cache
from sys import intern

from verbena.allocator import traits
from verbena.allocator.nodes import NodeSelector, Taint, Wire
from verbena.allocator.objects import Capacity, Device, PoolId, Reach, Slice, TaintRule
from verbena.allocator.reading.values import read_quantity
from verbena.documents.source import Source, Step

Amount = str | int | float

_MOST_DEVICES, _MOST_TRAITS = 128, 32
_KINDS = {
    "bool": traits.BOOL,
    "int": traits.INT,
    "string": traits.STRING,
    "version": traits.VERSION,
}
_TYPES = {"bool": bool, "int": int, "string": str, "version": str}


class _Range(Wire, frozen=True):
    min: Amount | None = None
    max: Amount | None = None
    step: Amount | None = None


class _Policy(Wire, frozen=True):
    default: Amount | None = None
    valid_values: tuple[Amount, ...] = ()
    valid_range: _Range = _Range()


class _Amount(Wire, frozen=True):
    value: Amount
    request_policy: _Policy | None = None


class _Draw(Wire, frozen=True):
    counter_set: str
    counters: dict[str, _Amount]


class _CounterSet(Wire, frozen=True):
    name: str
    counters: dict[str, _Amount]


class _Placed(Wire, frozen=True, kw_only=True):
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class _Basic(_Placed, frozen=True, kw_only=True):
    attributes: dict[str, object] = {}
    capacity: dict[str, _Amount] = {}
    consumes_counters: tuple[_Draw, ...] = ()
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class _Device(_Basic, frozen=True, kw_only=True):
    name: str
    basic: _Basic | None = None  # v1beta1


class _Pool(Wire, frozen=True):
    name: str
    resource_slice_count: int
    generation: int = 0


class _Spec(_Placed, frozen=True, kw_only=True):
    driver: str
    pool: _Pool
    per_device_node_selection: bool = False
    devices: tuple[_Device, ...] = ()
    shared_counters: tuple[_CounterSet, ...] = ()


class _Selects(Wire, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class _Rule(Wire, frozen=True):
    taint: Taint
    device_selector: _Selects | None = None


def resource_slice(source: Source) -> Slice:
    spec = source.read(_Spec, "spec")
    source.limit(spec.devices, _MOST_DEVICES, "spec", "devices")
    pool = intern(spec.driver), spec.pool.name
    reach = None if spec.per_device_node_selection else _reach(source, spec, ("spec",))
    return Slice(
        name=source.name,
        pool=pool,
        generation=spec.pool.generation,
        slice_count=spec.pool.resource_slice_count,
        node=reach.node if reach else None,
        devices=tuple(_device(source, each, n, pool, reach) for n, each in enumerate(spec.devices)),
        counter_sets=tuple(
            (each.name, _amounts(source, each.counters, ("spec", "sharedCounters", n, "counters")))
            for n, each in enumerate(spec.shared_counters)
        ),
    )


def taint_rule(source: Source) -> TaintRule:
    rule = source.read(_Rule, "spec", strict=True)
    which = rule.device_selector
    selects = (which.driver, which.pool, which.device) if which else None
    return TaintRule(name=source.name, taint=rule.taint, selects=selects)


def trait(source: Source, kind: str, value: object, path: tuple[Step, ...]) -> str:
    """`kind` is bool, int, string or version; `value` may be a list of such."""
    for each in value if isinstance(value, list) else [value]:
        if type(each) is not _TYPES[kind]:
            fix = "Put it in quotes." if _TYPES[kind] is str else "Write it without quotes."
            source.refuse(path, f"{str(each)[:40]!r} is not of the type {kind}.", fix)
        if kind == "version":
            try:
                traits.parse_version(str(each))
            except ValueError as error:
                source.refuse(path, f"{error}.", "Give all three numbers, with no v before them.")
    return intern(traits.encode(_KINDS[kind], value))


def _reach(source: Source, placed: _Placed, path: tuple[Step, ...]) -> Reach:
    if bool(placed.node_name) + bool(placed.node_selector) + placed.all_nodes != 1:
        source.refuse(
            path,
            "It must say which nodes it is for, in one way.",
            "Set one of nodeName, nodeSelector and allNodes.",
        )
    return Reach(node=placed.node_name or None, selector=placed.node_selector)


def _amounts(source: Source, amounts: dict[str, _Amount], path: tuple[Step, ...]) -> dict[str, int]:
    return {name: read_quantity(source, each.value, *path, name) for name, each in amounts.items()}


def _device(
    source: Source, written: _Device, index: int, pool: PoolId, reach: Reach | None
) -> Device:
    basic = written.basic or written
    path: tuple[Step, ...] = ("spec", "devices", index, *(["basic"] if written.basic else []))
    source.limit([*basic.attributes, *basic.capacity], _MOST_TRAITS, *path, "attributes")
    driver = pool[0]
    found = {traits.DRIVER: driver}
    if basic.allow_multiple_allocations:
        found[traits.SHARED] = ""
    keys = _attribute_keys(driver, tuple(basic.attributes))
    for (name, key, domain), attribute in zip(keys, basic.attributes.values(), strict=True):
        found[key] = _common(attribute) or _attribute(
            source, attribute, (*path, "attributes", name)
        )
        found[domain] = ""
    capacity = _capacities(source, basic, path) if basic.capacity else ()
    for name, each in capacity:
        key, domain = _trait_keys(traits.CAPACITY, driver, name)
        found[key] = intern(traits.encode(traits.QUANTITY, each.value))
        found[domain] = ""
    return Device(
        pool=pool,
        name=intern(written.name),
        reach=reach or _reach(source, basic, path),
        traits=found,
        capacity=capacity,
        shared=basic.allow_multiple_allocations,
        taints=basic.taints,
        counters=_draws(source, basic, path) if basic.consumes_counters else (),
        binds_to_node=basic.binds_to_node,
        binding_conditions=basic.binding_conditions,
        binding_failure_conditions=basic.binding_failure_conditions,
    )


def _capacities(
    source: Source, basic: _Basic, path: tuple[Step, ...]
) -> tuple[tuple[str, Capacity], ...]:
    return tuple(
        (intern(name), _capacity(source, each, (*path, "capacity", name)))
        for name, each in basic.capacity.items()
    )


def _draws(
    source: Source, basic: _Basic, path: tuple[Step, ...]
) -> tuple[tuple[str, str, int], ...]:
    return tuple(
        (draw.counter_set, name, amount)
        for n, draw in enumerate(basic.consumes_counters)
        for name, amount in _amounts(
            source, draw.counters, (*path, "consumesCounters", n, "counters")
        ).items()
    )


@lru_cache(maxsize=256)
def _attribute_keys(driver: str, names: tuple[str, ...]) -> tuple[tuple[str, str, str], ...]:
    """Most of a driver's devices have the same names."""
    return tuple((name, *_trait_keys("", driver, name)) for name in names)


def _trait_keys(prefix: str, driver: str, name: str) -> tuple[str, str]:
    """The trait's own, and the one that marks its domain as present."""
    qualified = prefix + (name if "/" in name else f"{driver}/{name}")
    return intern(qualified), intern(traits.PRESENT + qualified.partition("/")[0])


def _common(written: object) -> str | None:
    """A short cut for one valid string, number or boolean, of which a cluster has millions."""
    if type(written) is dict and len(written) == 1:
        if type(value := written.get("string")) is str:
            return intern(traits.STRING + value)
        if type(value := written.get("int")) is int:
            return intern(traits.encode(traits.INT, value))
        if type(value := written.get("bool")) is bool:
            return intern(traits.encode(traits.BOOL, value))
    return None


def _attribute(source: Source, written: object, path: tuple[Step, ...]) -> str:
    if isinstance(written, dict) and len(written) == 1:
        ((key, value),) = written.items()
        kind = key.removesuffix("s")
        if kind in _KINDS and isinstance(value, list) == (kind != key):
            return trait(source, kind, value, path)
    source.refuse(
        path,
        "An attribute is one typed value.",
        "Write it as {string: a}, {int: 1}, {bool: true} or {version: 1.2.3}.",
    )


def _capacity(source: Source, written: _Amount, path: tuple[Step, ...]) -> Capacity:
    def amount(value: Amount | None) -> int | None:
        return None if value is None else read_quantity(source, value, *path, "requestPolicy")

    value, policy = read_quantity(source, written.value, *path), written.request_policy
    if policy is None:
        return Capacity(value=value)
    return Capacity(
        value=value,
        default=amount(policy.default),
        valid_values=tuple(amount(each) or 0 for each in policy.valid_values),
        minimum=amount(policy.valid_range.min),
        maximum=amount(policy.valid_range.max),
        step=amount(policy.valid_range.step),
    )
