"""Prepared claims rendered as CDI, from the same grants as the device plugin's."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from verbena import cdi, shim
from verbena.attach import interfaces
from verbena.dra.record import ContainerClaims, Item, Prepared
from verbena.grants import specs
from verbena.grants.grant import variables
from verbena.grants.offers import Offer, PoolOffer

KINDS = f"{cdi.VENDOR}/claim-"

FOLDERS = "claim-"  # Before its UID, in the name of the folder with a claim's interfaces

_MARK = "VERBENA_DEVICE_"


def qualified_name(claim: Prepared, item: Item) -> str:
    # Multus 4.3.0 takes what follows the `=` for the PCI address.
    return f"{KINDS}{claim.uid}={cdi.device_name(item.device)}"


def device_of(name: str) -> str:
    """The reverse of `qualified_name`."""
    return name.partition("=")[2]


def uid_of(spec: cdi.Spec) -> str:
    return spec.kind.removeprefix(KINDS)


def mark(item: Item) -> str:
    """A variable of its own, which no other device's can hide."""
    return _MARK + item.token


def offers_of(item: Item, pools: Mapping[str, PoolOffer]) -> list[Offer]:
    devices = pools[item.pool].devices if item.pool in pools else {}
    return [offer for name, offer in devices.items() if item.every_adapter or name == item.device]


def problem(item: Item, pools: Mapping[str, PoolOffer]) -> str | None:
    problems = [offer.problem for offer in offers_of(item, pools)] or ["it is gone"]
    return problems[0] if all(problems) else None


def first_problem(items: Iterable[Item], pools: Mapping[str, PoolOffer]) -> str | None:
    return next(filter(None, (problem(item, pools) for item in items)), None)


def spec(
    claim: Prepared,
    claims: Collection[Prepared],
    pools: Mapping[str, PoolOffer],
    classes: Mapping[str, int | None],
    shim_path: str = shim.HOST_PATH,
) -> cdi.Spec:
    devices: dict[str, cdi.Edits] = {}
    for item in claim.items:
        # With no entry, a container that restarts fails rather than run without its device.
        if not (offers := offers_of(item, pools)):
            continue
        edits, pool = specs.edits(offers, classes, shim_path), pools[item.pool]
        env = {mark(item): item.device}
        if not pool.shared:
            names = sorted({item.device, *_companions(claim, item, claims)} & pool.devices.keys())
            env |= variables(pool.name, {n: pool.devices[n].grant for n in names})
        hooks = edits.hooks
        if item.network:
            words = (
                "verbena-shim",
                "attach",
                claim.uid,
                item.device,
                ",".join(sorted(offers[0].grant.nodes)),
            )
            hooks = (cdi.Hook("createRuntime", shim_path, words), *hooks)
            if item.network.described and offers[0].grant.rdma_ports:
                edits = replace(edits, mounts=(_interfaces_mount(claim),))
        devices.setdefault(
            item.device, replace(edits, env=tuple(map("=".join, env.items())), hooks=hooks)
        )
    return cdi.spec(
        KINDS + claim.uid, (cdi.Device(cdi.device_name(n), e) for n, e in devices.items())
    )


def _interfaces_mount(claim: Prepared) -> cdi.Mount:
    folder = f"{interfaces.FOLDER}/{FOLDERS}{claim.uid}"
    return cdi.Mount(folder, interfaces.MOUNT_POINT, options=interfaces.MOUNT_OPTIONS)


def _companions(claim: Prepared, item: Item, claims: Collection[Prepared]) -> Iterator[str]:
    """The pool's devices that share a container with this one: of a variable, the last one wins."""
    peers = [other for other in claims if other.namespace == claim.namespace]
    for container in {each for other in peers for each in other.containers}:
        if _gets(container, claim, item):
            for other in peers:
                yield from (
                    i.device
                    for i in other.items
                    if i.pool == item.pool and _gets(container, other, i)
                )


def _gets(container: ContainerClaims, claim: Prepared, item: Item) -> bool:
    request = item.request.partition("/")[0]
    return (claim.name, "") in container or (claim.name, request) in container
