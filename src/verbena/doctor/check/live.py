"""The objects that a cluster has now."""

from collections.abc import Iterable

from verbena.doctor.check.objects import Objects
from verbena.kube.api import Api, ApiError
from verbena.kube.objects import CONFIG_MAP, NETWORK, NODE, POD, Kind
from verbena.kube.snapshot import listed, resource_kinds


async def load(api: Api, objects: Objects, *, pods: bool) -> None:
    objects.live = True
    kinds = [kind for kind in await resource_kinds(api) if kind.kind != "ResourceSlice"]
    await _add(api, objects, [NODE, NETWORK, *kinds, *([POD] if pods else [])])
    try:
        await _add(api, objects, [CONFIG_MAP])
    except ApiError as error:
        if error.status != 403:  # Without the pools' configs, nodes still show their names.
            raise


async def _add(api: Api, objects: Objects, kinds: Iterable[Kind]) -> None:
    for kind in kinds:
        async for each in listed(api, kind):
            if each.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
                objects.add(each)
