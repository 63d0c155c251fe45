"""Which nodes are tested."""

import asyncio
import re
from collections.abc import Sequence

from verbena.doctor.components import Components
from verbena.doctor.fabric.request import Request
from verbena.doctor.why.unhealthy import because, look_at_node
from verbena.dra import DRIVER
from verbena.findings import Finding, InputError, suggest
from verbena.kube.api import Api, ApiError
from verbena.kube.objects import NODE, Json
from verbena.kube.resources import served_version, slice_kind
from verbena.kube.snapshot import listed
from verbena.wording import counted, listing


def naturally(name: str) -> list[tuple[int, str]]:
    """A key that sorts gpu-2 before gpu-10."""
    return [(len(part) * part.isdecimal(), part) for part in re.split(r"([0-9]+)", name)]


async def chosen(api: Api, names: Sequence[str], selector: str | None) -> list[Json]:
    """Those that the command line names or selects, or else all. Raises InputError and ApiError."""
    try:
        nodes = await api.list(NODE.path(), Json, {"labelSelector": selector} if selector else None)
    except ApiError as error:
        if error.status != 400:
            raise
        fix = "Write it as for `kubectl get nodes -l`."
        raise InputError(Finding("usage", "error", "--selector", f"{error}.", fix)) from error
    known = {node["metadata"]["name"]: node for node in nodes}
    message = f"There is no such node{' among those selected' if selector else ''}."
    fix = "See `kubectl get nodes --show-labels`."
    if not (names or known):
        raise InputError(Finding("no-node", "error", selector or "cluster", message, fix))
    for name in names:
        if name not in known:
            fix = suggest(name[:253], known, fix)
            raise InputError(Finding("no-node", "error", name, message, fix))
    return [known[name] for name in sorted(set(names) or known, key=naturally)]


async def equipped(api: Api, nodes: Sequence[Json], request: Request) -> list[str]:
    """Those that have such devices at all, whether or not they are free and healthy."""
    publishing = set()
    if version := await served_version(api):
        async for each in listed(api, slice_kind(version)):
            if each["spec"]["driver"] == DRIVER:
                publishing.add(each["spec"].get("nodeName"))
    return [
        node["metadata"]["name"]
        for node in nodes
        if node["metadata"]["name"] in publishing
        or request.resources.keys() & node.get("status", {}).get("capacity", {}).keys()
    ]


async def unhealthy(
    components: Components, names: Sequence[str], request: Request
) -> list[Finding]:
    """No pod gets a device whose link is dead, so only its agent can tell that it is there."""
    found = []
    answers = await asyncio.gather(*map(components.health, names))
    for node, health in zip(names, answers, strict=True):
        for pool in health.pools if health else ():
            is_asked = pool.resource in request.resources or (pool.dra and request.templates)
            if is_asked and pool.unhealthy:
                message = (
                    f"The test cannot use {len(pool.unhealthy)} of the "
                    f"{counted(pool.devices, 'device')} of {pool.resource}, which are "
                    f"unhealthy{because(pool.unhealthy.values())}."
                )
                found.append(
                    Finding("device-unhealthy", "error", node, message, look_at_node(node))
                )
    return found


def left_out(names: Sequence[str]) -> Finding:
    message = (
        "No device of the kind that the test asks for is offered there, so nothing was tested."
    )
    fix = "Nothing, if there are no adapters. Otherwise run `verbena doctor node` there."
    return Finding("skipped", "info", listing(names, 8), message, fix)
