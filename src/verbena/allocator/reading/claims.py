"""ResourceClaims, their templates, and DeviceClasses."""

from typing import Annotated, Literal

import msgspec

from verbena.allocator.cel.selector import Selector
from verbena.allocator.nodes import NodeSelector, Toleration, Wire
from verbena.allocator.objects import (
    MOST_SELECTORS,
    Allocation,
    Alternative,
    ClaimSpec,
    Config,
    Constraint,
    DeviceClass,
    Hold,
    Request,
)
from verbena.allocator.reading.slices import Amount
from verbena.allocator.reading.values import read_quantity, read_selector
from verbena.documents.source import Source, Step

_MOST, _MOST_ALTERNATIVES = 32, 8


class _Cel(Wire, frozen=True):
    expression: str


class _Selector(Wire, frozen=True):
    cel: _Cel


class _Capacity(Wire, frozen=True):
    requests: dict[str, Amount] = {}


class _Exact(Wire, frozen=True, kw_only=True):
    device_class_name: str = ""
    selectors: tuple[_Selector, ...] = ()
    allocation_mode: Literal["ExactCount", "All", ""] = ""
    count: Annotated[int, msgspec.Meta(ge=0)] = 0
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: _Capacity | None = None


class _Alternative(_Exact, frozen=True, kw_only=True):
    name: str


class _Request(_Alternative, frozen=True, kw_only=True):
    """v1beta1 has the fields of `exactly` in the request itself."""

    exactly: _Exact | None = None
    first_available: tuple[_Alternative, ...] = ()


class _Constraint(Wire, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class _Opaque(Wire, frozen=True):
    driver: str
    parameters: object


class _Config(Wire, frozen=True):
    opaque: _Opaque
    requests: tuple[str, ...] = ()


class _Devices(Wire, frozen=True):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[_Constraint, ...] = ()
    config: tuple[_Config, ...] = ()


class _Spec(Wire, frozen=True):
    devices: _Devices = _Devices()


class _Class(Wire, frozen=True):
    selectors: tuple[_Selector, ...] = ()
    config: tuple[_Config, ...] = ()
    extended_resource_name: str = ""


class _Result(Wire, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, Amount] = {}


class _Results(Wire, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(Wire, frozen=True):
    devices: _Results = _Results()
    node_selector: NodeSelector | None = None


def device_class(source: Source) -> DeviceClass:
    spec = source.read(_Class, "spec", strict=True)
    selectors = _selectors(source, spec.selectors, ("spec",))
    return DeviceClass(
        name=source.name,
        selectors=selectors,
        config=_configs(spec.config),
        extended_resource=spec.extended_resource_name,
    )


def claim_spec(source: Source, *at: Step) -> ClaimSpec:
    written, path = source.read(_Spec, *at, strict=True).devices, (*at, "devices")
    for field in ("requests", "constraints", "config"):
        source.limit(getattr(written, field), _MOST, *path, field)
    requests = tuple(
        _request(source, r, (*path, "requests", n)) for n, r in enumerate(written.requests)
    )
    names: list[str] = []
    for index, request in enumerate(requests):
        for name in (
            request.name,
            *(a.name for a in request.alternatives if a.name != request.name),
        ):
            if name in names:
                source.refuse(
                    (*path, "requests", index), f"The name {name} is used twice.", "Rename one."
                )
            names.append(name)
    for field in ("constraints", "config"):
        for index, each in enumerate(getattr(written, field)):
            if unknown := [name for name in each.requests if name not in names]:
                source.refuse(
                    (*path, field, index, "requests"),
                    f"There is no request {unknown[0]}.",
                    f"Use {', '.join(names)}.",
                )
    return ClaimSpec(
        requests=requests,
        constraints=tuple(
            _constraint(source, c, (*path, "constraints", n))
            for n, c in enumerate(written.constraints)
        ),
        config=_configs(written.config),
    )


def allocation(source: Source) -> Allocation:
    path = "status", "allocation"
    written, holds = source.read(_Allocation, *path), []
    for index, result in enumerate(written.devices.results):
        amounts = result.consumed_capacity.items()
        share = {
            name: read_quantity(source, n, *path, "devices", "results", index)
            for name, n in amounts
        }
        if not result.admin_access:
            pool = result.driver, result.pool
            holds.append(
                Hold(pool=pool, device=result.device, share=share if result.share_id else None)
            )
    return Allocation(
        result=source.data["status"]["allocation"], holds=tuple(holds), nodes=written.node_selector
    )


def _selectors(
    source: Source, written: tuple[_Selector, ...], path: tuple[Step, ...]
) -> tuple[Selector, ...]:
    source.limit(written, MOST_SELECTORS, *path, "selectors")
    return tuple(
        read_selector(source, each.cel.expression, *path, "selectors", n, "cel", "expression")
        for n, each in enumerate(written)
    )


def _configs(written: tuple[_Config, ...]) -> tuple[Config, ...]:
    return tuple(
        Config(opaque=msgspec.json.encode(each.opaque), requests=each.requests) for each in written
    )


def _request(source: Source, written: _Request, path: tuple[Step, ...]) -> Request:
    name, flat = written.name, source.version == "v1beta1"
    exact = (written if written.device_class_name else None) if flat else written.exactly
    if (exact is None) != bool(written.first_available) or (written.exactly and flat):
        field = "deviceClassName" if flat else "exactly"
        source.refuse(
            path,
            f"In {source.version}, a request has either {field} or firstAvailable.",
            "Put deviceClassName, selectors and count under exactly; only v1beta1 has them in "
            "the request.",
        )
    if exact:
        if not flat and (
            written.count
            or written.selectors
            or written.allocation_mode
            or written.admin_access
            or written.tolerations
            or written.capacity
        ):
            source.refuse(path, "A field of exactly stands beside it.", "Indent it under exactly.")
        return Request(
            name=name,
            alternatives=(_alternative(source, exact, name, path if flat else (*path, "exactly")),),
        )
    source.limit(written.first_available, _MOST_ALTERNATIVES, *path, "firstAvailable")
    alternatives = tuple(
        _alternative(source, each, f"{name}/{each.name}", (*path, "firstAvailable", index))
        for index, each in enumerate(written.first_available)
    )
    if any(each.admin for each in alternatives):
        source.refuse(path, "An alternative cannot have adminAccess.", "Use exactly.")
    return Request(name=name, alternatives=alternatives)


def _alternative(source: Source, written: _Exact, name: str, path: tuple[Step, ...]) -> Alternative:
    if not written.device_class_name:
        source.refuse(path, "It lacks deviceClassName.", "Name a DeviceClass.")
    every = written.allocation_mode == "All"
    if every and written.count:
        source.refuse((*path, "count"), "With All there is no count.", "Remove one of the two.")
    amounts = written.capacity.requests.items() if written.capacity else ()
    return Alternative(
        name=name,
        device_class=written.device_class_name,
        selectors=_selectors(source, written.selectors, path),
        count=None if every else written.count or 1,
        admin=written.admin_access,
        tolerations=tuple(
            msgspec.structs.replace(t, operator=t.operator or "Equal") for t in written.tolerations
        ),
        capacity=tuple(
            sorted(
                (k, read_quantity(source, v, *path, "capacity", "requests", k)) for k, v in amounts
            )
        ),
    )


def _constraint(source: Source, written: _Constraint, path: tuple[Step, ...]) -> Constraint:
    attribute = written.match_attribute or written.distinct_attribute
    if bool(written.match_attribute) == bool(written.distinct_attribute):
        source.refuse(
            path, "A constraint has either matchAttribute or distinctAttribute.", "Give one."
        )
    if "/" not in attribute:
        source.refuse(
            path,
            f"The attribute {attribute} lacks its domain.",
            f"Write it as DOMAIN/{attribute}; a driver's own attributes have its name as their "
            "domain.",
        )
    return Constraint(
        attribute=attribute, distinct=bool(written.distinct_attribute), requests=written.requests
    )
