"""A template's claim, with further selectors that admit only the devices chosen for it.

CEL sees neither a device's name nor its node, so devices are told apart by their attributes.
"""

import copy
import json
import re
from collections.abc import Iterable, Iterator, Set

from verbena.allocator import traits
from verbena.allocator.cel.selector import MOST_BYTES
from verbena.allocator.objects import MOST_SELECTORS, Allocation, Json
from verbena.allocator.pools import NodeDevices, bits

_PART = "-part-"
_PART_SUFFIX = re.compile(f"{_PART}[0-9]+$")
_LONGEST_NAME = 63


class NarrowingError(Exception):
    """No claim would make the scheduler keep to the plan. The message names the cause and a fix."""


def undivided(request: str) -> str:
    """The name that a part of a request has in the template."""
    return _PART_SUFFIX.sub("", request)


def narrowed(
    spec: Json, allocation: Allocation, devices: NodeDevices, same: str | None, named: Set[str]
) -> Json:
    """`named` are the requests that containers name, and that therefore cannot be divided.

    Raises NarrowingError.
    """
    chosen: dict[str, int] = {}
    for result in allocation.result["devices"].get("results", ()):
        bit = 1 << devices.bits[result["driver"], result["pool"]][result["device"]]
        chosen[result["request"]] = chosen.get(result["request"], 0) | bit
    spec = copy.deepcopy(spec)
    written = spec.setdefault("devices", {})
    templates = {request["name"]: request for request in written.get("requests", ())}
    requests: list[Json] = []
    renamed: dict[str, list[str]] = {}
    for full_name, mask in chosen.items():
        name, slash, alternative = full_name.partition("/")
        parts = _parts(name, mask, devices, same, can_divide=name not in named)
        names = [name, *(f"{name}{_PART}{n}" for n in range(2, len(parts) + 1))]
        requests += (
            _request(templates[name], own, alternative, *part)
            for own, part in zip(names, parts, strict=True)
        )
        renamed |= {name: names, full_name: [f"{own}{slash}{alternative}" for own in names]}
    written["requests"] = requests
    for field in written.keys() & {"constraints", "config"}:
        written[field] = list(_for_requests(written[field], renamed))
    return spec


def _parts(
    name: str, chosen: int, devices: NodeDevices, same: str | None, *, can_divide: bool
) -> list[tuple[int, str]]:
    """The counts and selectors of the requests that together get the chosen devices.

    One request would do, but for devices with twins, of which it could take too many, and for
    shared devices, which Kubernetes 1.34 can give it twice.
    """
    counts: dict[tuple[str, str], int] = {}
    admitted = 0
    for bit in bits(chosen):
        test, twins = _test_for(bit, devices, same)
        key = devices.device(bit).pool[0], test
        counts[key], admitted = counts.get(key, 0) + 1, admitted | twins
    is_ambiguous = len(counts) > 1 and admitted != chosen
    can_divide &= len(f"{name}{_PART}{len(counts)}") <= _LONGEST_NAME
    is_too_long = len(_selector(counts).encode()) > MOST_BYTES
    if can_divide and (is_ambiguous or is_too_long or chosen & devices.shared):
        return [(count, _selector([key])) for key, count in counts.items()]
    values = {devices.device(bit).traits.get(same or "") for bit in bits(chosen)}
    if is_ambiguous and len(values) > 1:
        raise NarrowingError(
            f"No attribute tells the devices of the request {name} apart, so the scheduler could "
            f"give it other values of {same}. Let containers name the whole claim, not this "
            "request, or write one request for each device."
        )
    return [(chosen.bit_count(), _selector(counts))]


def _test_for(bit: int, devices: NodeDevices, same: str | None) -> tuple[str, int]:
    """A test of few attributes, and the devices of this one's driver that pass it."""
    own = devices.device(bit).traits

    def agreeing(attribute: str) -> int:
        having = devices.having(attribute)
        return having[own[attribute]] if attribute in own else ~sum(having.values())

    attributes, twins = [], agreeing(traits.DRIVER)
    if same and twins & sum(devices.having(same).values()):
        attributes, twins = [same], twins & agreeing(same)
    while twins != bit:
        best, fewest = None, twins
        for attribute in devices.attributes:
            if (left := twins & agreeing(attribute)).bit_count() < fewest.bit_count():
                best, fewest = attribute, left
            if fewest == bit:
                break
        if best is None:
            break
        attributes.append(best)
        twins = fewest
    return " && ".join(_comparison(each, own.get(each)) for each in attributes) or "true", twins


def _comparison(attribute: str, trait: str | None) -> str:
    """Comparing optionals would be shorter, but the API server finds their cost unbounded."""
    domain, _, name = attribute.partition("/")
    attributes, key = f"device.attributes[{_quoted(domain)}]", _quoted(name)
    if trait is None:
        return f"!({key} in {attributes})"
    is_version = trait[0] == traits.VERSION
    equals = f".compareTo({_literal(trait)}) == 0" if is_version else f" == {_literal(trait)}"
    return f"{key} in {attributes} && {attributes}[{key}]{equals}"


def _literal(trait: str) -> str:
    kind, text = trait[0], trait[1:]
    if kind.isupper():
        return f"[{', '.join(map(_literal, traits.elements(trait)))}]"
    if kind == traits.VERSION:
        return f"semver({_quoted(text)})"
    return _quoted(text) if kind == traits.STRING else text


def _quoted(text: str) -> str:
    """CEL reads JSON's escapes, apart from surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)


def _selector(tests: Iterable[tuple[str, str]]) -> str:
    by_driver: dict[str, list[str]] = {}
    for driver, test in tests:
        by_driver.setdefault(driver, []).append(test)
    return " || ".join(
        f"device.driver == {_quoted(driver)} && ({' || '.join(own)})"
        for driver, own in by_driver.items()
    )


def _request(template: Json, name: str, alternative: str, count: int, expression: str) -> Json:
    request: Json = copy.deepcopy(template) | {"name": name}
    if alternative:
        wanted = next(each for each in request["firstAvailable"] if each["name"] == alternative)
        request["firstAvailable"] = [wanted]
    else:
        wanted = request.get("exactly", request)  # v1beta1 has its fields in the request itself.
    selectors = wanted.setdefault("selectors", [])
    if len(selectors) == MOST_SELECTORS:
        expression = f"({selectors.pop()['cel']['expression']}\n) && ({expression})"
    selectors.append({"cel": {"expression": expression}})
    wanted |= {"allocationMode": "ExactCount", "count": count}
    return request


def _for_requests(entries: list[Json], renamed: dict[str, list[str]]) -> Iterator[Json]:
    """An entry that names no request is for all, so one whose requests are gone must go too."""
    for entry in entries:
        if not entry.get("requests"):
            yield entry
        elif names := [new for old in entry["requests"] for new in renamed.get(old, ())]:
            yield entry | {"requests": names}
