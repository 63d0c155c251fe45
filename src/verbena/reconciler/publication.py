"""The next snapshot, computed from the last one and from what has been observed since."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from verbena.grants import adjustments
from verbena.grants.holds import Holders
from verbena.grants.offers import PoolOffer, offers, pins
from verbena.grants.snapshot import Snapshot, Withdrawn
from verbena.grants.specs import any_isolated
from verbena.inventory.model import Inventory
from verbena.kubelet.assignments import Key
from verbena.pools.adapters import with_rails
from verbena.pools.selection import Pool, select
from verbena.pools.spec import Config
from verbena.reconciler.degraded import on_degraded, withdrawing

_KUBELET_LAG_SECONDS = 5.0


class Readiness(NamedTuple):
    """Of the devices of declared adapters."""

    not_ready: Mapping[str, str] = {}  # Why, by device. A pod that has one keeps it.
    changing: frozenset[str] = frozenset()  # Those of them that no pod may get any more


class Inputs(NamedTuple):
    config: Config
    inventory: Inventory
    holders: Holders
    other_plugins: Mapping[str, str]  # By pool, the socket at which another program serves it
    cdi_off: bool = False  # In the container runtime
    readiness: Readiness = Readiness()
    degraded: Mapping[str, str] = {}  # Why, by adapter

    def select(self) -> tuple[Pool, ...]:
        held = pins(self.holders.holds, self.inventory)
        return select(self.config, self.inventory, held, self.readiness.not_ready)


def following(last: Snapshot, inputs: Inputs, pools: Iterable[Pool]) -> Snapshot:
    """`pools` are those that `inputs` select."""
    previous = _under_other_api(inputs, last) | _with_reinstated(last, inputs.holders)
    current = offers(pools, inputs.inventory, inputs.holders, previous)
    for key, socket in inputs.other_plugins.items():
        if key in current and current[key].dra:  # A device plugin just does not register.
            problem = f"another program offers it as a device plugin, at {socket}"
            current[key] = _withheld(current[key], inputs.holders, problem)
    needing_cdi = [key for key, pool in current.items() if pool.use_cdi] if inputs.cdi_off else []
    for key in needing_cdi:
        current[key] = _withheld(current[key], inputs.holders, "the container runtime has CDI off")
    changing = inputs.readiness.changing
    current = {key: _being_set_up(pool, changing) for key, pool in current.items()}
    degraded = _withdraw_degraded(current, inputs)
    withdrawn = _withdrawn(last, current)
    return Snapshot(
        offers=current,
        config=with_rails(inputs.config, inputs.inventory),
        inventory=inputs.inventory,
        holders=inputs.holders,
        withdrawn={key: each for key, each in withdrawn.items() if key.device not in changing},
        classes=inputs.inventory.rdma_classes if any_isolated(current.values()) else {},
        nri_keys=tuple(adjustments.wanted(current.values())),
        cdi_off=bool(needing_cdi),
        not_ready=inputs.readiness.not_ready,
        withdrawn_adapters=degraded,
    )


def without_files(snapshot: Snapshot, error: OSError) -> Snapshot:
    problem = f"the agent cannot write its files: {error}"
    withheld = {k: _withheld(p, snapshot.holders, problem) for k, p in snapshot.offers.items()}
    return replace(snapshot, offers=withheld, files_error=str(error))


def _being_set_up(pool: PoolOffer, changing: frozenset[str]) -> PoolOffer:
    names = changing & pool.devices.keys()
    if pool.shared or not names:
        return pool
    marked = {name: replace(pool.devices[name], problem="it is being set up") for name in names}
    return replace(pool, devices=pool.devices | marked)


def _withdraw_degraded(current: dict[str, PoolOffer], inputs: Inputs) -> frozenset[str]:
    """It changes those of `current` that ask for that, and returns the adapters concerned."""
    withdrawn: set[str] = set()
    opted_in = {spec.key for spec in inputs.config.pools if spec.withdraw_degraded}
    for key in opted_in & current.keys():
        if adapters := dict(on_degraded(current[key], inputs.inventory, inputs.degraded)):
            reasons = {name: inputs.degraded[adapter] for name, adapter in adapters.items()}
            current[key] = withdrawing(current[key], reasons, inputs.holders)
            withdrawn.update(adapters.values())
    return frozenset(withdrawn)


def _with_reinstated(last: Snapshot, holders: Holders) -> dict[str, PoolOffer]:
    """The last offers, with those withdrawn devices back that were granted all the same."""
    pools = dict(last.offers)
    for hold in holders.holds:
        withdrawn = last.withdrawn.get(Key(hold.resource, hold.device))
        if withdrawn and (pool := pools.get(hold.resource)):
            devices = pool.devices | {hold.device: withdrawn.offer}
            pools[hold.resource] = replace(pool, devices=devices)
    return pools


def _under_other_api(inputs: Inputs, last: Snapshot) -> dict[str, PoolOffer]:
    """Stands in for lost offers of pools that pods hold from, and whose API has changed since."""
    held = {*inputs.holders.sharing, *(hold.resource for hold in inputs.holders.holds)}
    former = (replace(spec, dra=not spec.dra, use_cdi=True) for spec in inputs.config.pools)
    lost = tuple(spec for spec in former if spec.key in held - last.offers.keys())
    if not lost:
        return {}
    pools = inputs._replace(config=Config(pools=lost)).select()
    return offers(pools, inputs.inventory, inputs.holders, {})


def _withdrawn(last: Snapshot, current: Mapping[str, PoolOffer]) -> dict[Key, Withdrawn]:
    now = time.monotonic()
    found = {key: each for key, each in last.withdrawn.items() if each.until > now}
    for resource, pool in last.offers.items():
        for device, offer in pool.devices.items():
            found[Key(resource, device)] = Withdrawn(offer, now + _KUBELET_LAG_SECONDS, now)
    return {
        key: each
        for key, each in found.items()
        if key.resource in current and key.device not in current[key.resource].devices
    }


def _withheld(pool: PoolOffer, holders: Holders, problem: str) -> PoolOffer:
    held = {hold.device for hold in holders.holds if hold.resource == pool.resource}
    devices = {
        name: offer if name in held else replace(offer, problem=problem)
        for name, offer in pool.devices.items()
    }
    return replace(pool, devices=devices)
