"""Offers rendered as CDI."""

from collections.abc import Iterable

from verbena import cdi
from verbena.grants.grant import Grant, all_nodes
from verbena.grants.offers import PoolOffer

# Kubelet stores CDI names with the pod, so a shared pool has one name that outlives its adapters.
_ALL = "all"


def pool_spec(pool: PoolOffer) -> cdi.Spec:
    if pool.shared:
        grants = {_ALL: [offer.grant for offer in pool.devices.values()]} if pool.devices else {}
    else:
        grants = {device: [offer.grant] for device, offer in pool.devices.items()}
    devices = [
        cdi.Device(cdi.device_name(name), _edits(members)) for name, members in grants.items()
    ]
    return cdi.spec(cdi.pool_kind(pool.resource), devices)


def qualified_names(pool: PoolOffer, ids: Iterable[str]) -> list[str]:
    kind = cdi.pool_kind(pool.resource)
    return [f"{kind}={cdi.device_name(name)}" for name in ([_ALL] if pool.shared else ids)]


def _edits(grants: Iterable[Grant]) -> cdi.Edits:
    nodes = tuple(
        cdi.DeviceNode(path, permissions="rw", host_path=source if source != path else None)
        for path, source in sorted(all_nodes(grants).items())
    )
    # One device without edits would make the runtime reject the whole file.
    return cdi.Edits(device_nodes=nodes, env=() if nodes else ("VERBENA_CDI=1",))
