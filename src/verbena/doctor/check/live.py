"""The objects that a cluster has now."""

from http import HTTPStatus

from verbena.doctor.check import operators
from verbena.doctor.check.objects import Objects
from verbena.kube.api import Api, ApiError
from verbena.kube.objects import CONFIG_MAP, NETWORK, NODE, POD
from verbena.kube.snapshot import listed, resource_kinds

# The checks are of use without these. Nodes still show the pools' names, for example.
_OPTIONAL = (CONFIG_MAP, *operators.KINDS.values(), *operators.NV_IPAM_KINDS.values())


async def load(api: Api, objects: Objects, *, pods: bool) -> list[str]:
    """Return the optional kinds that this account may not list. Raises ApiError."""
    objects.live, forbidden = True, []
    kinds = [kind for kind in await resource_kinds(api) if kind.kind != "ResourceSlice"]
    for kind in (NODE, NETWORK, *kinds, *([POD] if pods else []), *_OPTIONAL):
        try:
            async for each in listed(api, kind):
                if each.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
                    objects.add(each)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or kind not in _OPTIONAL:
                raise
            forbidden.append(kind.kind)
    # A cluster is full of ConfigMaps that nobody expects to be checked.
    del objects.skipped[CONFIG_MAP.kind]
    return forbidden
