"""Offers rendered as CDI."""

from collections.abc import Iterable, Mapping, Sequence

from verbena import cdi, shim
from verbena.grants.grant import all_nodes
from verbena.grants.offers import Offer, PoolOffer

# Kubelet stores CDI names with the pod, so a shared pool has one name that outlives its adapters.
_ALL = "all"

_TMPFS_OPTIONS = ("nosuid", "nodev", "noexec", "mode=755", "size=1m")


def any_isolated(pools: Iterable[PoolOffer]) -> bool:
    return any(offer.terms.isolate for pool in pools for offer in pool.devices.values())


def pool_spec(pool: PoolOffer, classes: Mapping[str, int | None] | None = None) -> cdi.Spec:
    """`classes` are the inventory's `rdma_classes`, on a node where any pool isolates."""
    if pool.shared:
        groups = {_ALL: list(pool.devices.values())} if pool.devices else {}
    else:
        groups = {device: [offer] for device, offer in pool.devices.items()}
    devices = [
        cdi.Device(cdi.device_name(name), edits(offers, classes or {}))
        for name, offers in groups.items()
    ]
    return cdi.spec(cdi.pool_kind(pool.resource), devices)


def qualified_names(pool: PoolOffer, ids: Iterable[str]) -> list[str]:
    kind = cdi.pool_kind(pool.resource)
    return [f"{kind}={cdi.device_name(name)}" for name in ([_ALL] if pool.shared else ids)]


def edits(offers: Sequence[Offer], classes: Mapping[str, int | None]) -> cdi.Edits:
    nodes = tuple(
        cdi.DeviceNode(path, permissions="rw", host_path=source if source != path else None)
        for path, source in sorted(all_nodes(offer.grant for offer in offers).items())
    )
    # Only classes that exist, since a mount over an absent one fails the container. The runtime
    # folds the identical mounts of several devices into one.
    covered = sorted(classes) if any(offer.terms.isolate for offer in offers) else []
    return cdi.Edits(
        # One device without edits would make the runtime reject the whole file.
        env=() if nodes else ("VERBENA_CDI=1",),
        device_nodes=nodes,
        mounts=tuple(
            cdi.Mount("tmpfs", f"/sys/class/{name}", "tmpfs", _TMPFS_OPTIONS) for name in covered
        ),
        hooks=_view_hooks(offers, classes),
    )


def _view_hooks(offers: Sequence[Offer], classes: Mapping[str, int | None]) -> tuple[cdi.Hook, ...]:
    """A pool that does not isolate has one too: it may share a container with a pool that does."""
    entries = {path: target for offer in offers for path, target in offer.grant.view.items()}
    if not (classes and entries):
        return ()
    entries |= {f"{name}/abi_version": str(abi) for name, abi in classes.items() if abi is not None}
    words = [word for path, value in sorted(entries.items()) for word in (*path.split("/"), value)]
    return (cdi.Hook("createContainer", shim.HOST_PATH, ("verbena-shim", "view", *words)),)
