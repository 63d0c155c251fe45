"""What a test pod asks for to get every rail: as the flags say, or as the namespace shows."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from verbena.doctor.check.records import RESOURCE_NAME
from verbena.dra import DRIVER
from verbena.findings import Finding, InputError, suggest
from verbena.kube.api import Api
from verbena.kube.objects import NETWORK, Json
from verbena.kube.resources import resource_kind, served_version
from verbena.kube.snapshot import listed
from verbena.wording import listing

# As `verbena init` names them
_USUAL = "rails"
_SHARED = "rdma/shared"
_FLAGS = "Name what your jobs use, with --claim-template, or with --network and --resource."


class Request(NamedTuple):
    templates: Sequence[str] = ()
    networks: Sequence[str] = ()  # Once for each interface
    resources: Mapping[str, int] = {}

    def __str__(self) -> str:
        parts = [f"the claim template {name}" for name in self.templates]
        parts += [f"the network {name}" for name in self.networks]
        parts += [f"{count} of {name}" for name, count in self.resources.items()]
        return listing(parts, last=" and ")


async def complete(api: Api, namespace: str, given: Request, nodes: Sequence[Json]) -> Request:
    """Raises InputError and ApiError."""
    is_open = not any(given)
    if given.templates or is_open:
        templates = await _templates(api, namespace)
        for name in given.templates:
            _require(name, templates, "ResourceClaimTemplate", namespace)
        if is_open and (found := await _own_template(api, templates)):
            return Request(templates=[found])
    if not (given.networks or is_open):
        return given
    networks = {n["metadata"]["name"]: n async for n in listed(api, NETWORK, namespace)}
    for name in given.networks:
        _require(name, networks, NETWORK.kind, namespace)
    has_shared = any(_SHARED in node.get("status", {}).get("capacity", {}) for node in nodes)
    chosen = given.networks or _own_networks(networks, has_shared, namespace)
    selected = [name for name in dict.fromkeys(chosen) for _ in _rails(networks[name]) or [name]]
    resources = Counter(filter(None, (_resource(networks[name]) for name in selected)))
    if not (resources or given.resources or given.templates):
        if not has_shared:
            message = f"No pool is named by {listing(selected)}, so a pod would get no RDMA device."
            raise _unusable("--resource", message, "Name the shared pool with --resource.")
        resources[_SHARED] = 1
    return Request(given.templates, selected, {**resources, **given.resources})


async def _templates(api: Api, namespace: str) -> dict[str, Json]:
    if not (version := await served_version(api)):
        return {}
    kind = resource_kind(version, "ResourceClaimTemplate", "resourceclaimtemplates")
    return {each["metadata"]["name"]: each async for each in listed(api, kind, namespace)}


async def _own_template(api: Api, templates: Mapping[str, Json]) -> str | None:
    """One that takes anything but Verbena's devices, such as a GPU, is not used unasked."""
    if _USUAL in templates or not templates:
        return _USUAL if templates else None
    version = next(iter(templates.values()))["apiVersion"].partition("/")[2]
    ours = {
        each["metadata"]["name"]
        async for each in listed(api, resource_kind(version, "DeviceClass", "deviceclasses"))
        if DRIVER in json.dumps(each["spec"].get("selectors"))
    }
    classes = {name: set(_classes(each)) for name, each in templates.items()}
    found = [name for name, wanted in classes.items() if wanted and wanted <= ours]
    if found[1:]:
        message = f"Several claim templates ask for Verbena's devices: {listing(found)}."
        raise _unusable("--claim-template", message, "Name those to test with --claim-template.")
    return next(iter(found), None)


def _classes(template: Json) -> Iterator[str]:
    for request in template["spec"]["spec"].get("devices", {}).get("requests", ()):
        for each in request.get("firstAvailable") or [request.get("exactly", request)]:
            yield each.get("deviceClassName", "")


def _own_networks(networks: Mapping[str, Json], has_shared: bool, namespace: str) -> list[str]:
    if _USUAL in networks:
        return [_USUAL]
    found = [name for name, each in networks.items() if _resource(each)]
    if not found and has_shared:
        found = [name for name in networks if name.removeprefix("rail").isdecimal()]
    if not found:
        message = "It has no claim template or network that gives a pod RDMA devices."
        fix = f"Apply the networks.yaml of `verbena init` there, or give -n. {_FLAGS}"
        raise _unusable(f"namespace {namespace}", message, fix)
    pools = Counter(filter(None, (_resource(networks[name]) for name in found)))
    if rivals := [name for name in found if pools[_resource(networks[name])] > 1]:
        message = f"The networks {listing(rivals)} take devices from the same pool."
        raise _unusable("--network", message, "Name those to test with --network.")
    return found


def _resource(network: Json) -> str:
    return str(network["metadata"].get("annotations", {}).get(RESOURCE_NAME, ""))


def _rails(network: Json) -> list[str]:
    """A network with `rails` is selected once for each of them."""
    try:
        config = json.loads(network["spec"]["config"])
        return [rail for each in config.get("plugins", [config]) for rail in each.get("rails", ())]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []  # The pod will not start then, and its events say why.


def _require(name: str, known: Mapping[str, Json], kind: str, namespace: str) -> None:
    if name not in known:
        fix = suggest(name[:64], known, "Create it, or give its namespace with -n.")
        raise _unusable(f"{namespace}/{name}", f"There is no such {kind}.", fix)


def _unusable(subject: str, message: str, fix: str) -> InputError:
    return InputError(Finding("usage", "error", subject, message, fix))
