"""What the agent has published. The reconciler alone replaces it, and everything else reads it."""

import asyncio
import time
from collections.abc import Callable, Mapping

import msgspec

from verbena.grants.holds import Holders
from verbena.grants.offers import Offer, PoolOffer
from verbena.inventory.model import Inventory
from verbena.kubelet.assignments import Key
from verbena.notifier import Notifier, listening
from verbena.pools import rails
from verbena.pools.spec import Config


class Withdrawn(msgspec.Struct, frozen=True):
    """An offer that has just ended. Kubelet may have chosen its device before it heard of that."""

    offer: Offer
    until: float  # On the monotonic clock
    since: float = 0.0


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    offers: Mapping[str, PoolOffer]  # By the pool's key
    config: Config = Config()
    inventory: Inventory = Inventory(devices={})
    holders: Holders = Holders()
    withdrawn: Mapping[Key, Withdrawn] = {}
    # The classes of /sys/class that the isolated view covers, each with its ABI version
    classes: Mapping[str, int | None] = {}
    nri_keys: tuple[str, ...] = ()  # The pool keys in use that need NRI, such as memlock
    files_error: str | None = None  # Why the CDI files may not describe these offers
    cdi_off: bool = False  # A pool needs CDI, and the container runtime has it off.
    not_ready: Mapping[str, str] = {}  # Why, by device of a declared adapter
    withdrawn_adapters: frozenset[str] = frozenset()  # Degraded, and withdrawn by some pool

    def offer(self, pool: str, device: str) -> Offer | None:
        """One that stands, or that kubelet may still go by."""
        if pool in self.offers and device in self.offers[pool].devices:
            return self.offers[pool].devices[device]
        withdrawn = self.withdrawn.get(Key(pool, device))
        return withdrawn.offer if withdrawn and withdrawn.until > time.monotonic() else None

    def rail_names(self, device: str) -> list[str]:
        """Those by which `rails` may name the device's rail."""
        found = self.inventory.devices.get(device)
        return rails.names_of(found, self.inventory, self.config.locality) if found else []

    def rail_of(self, device: str) -> str | None:
        return next(iter(self.rail_names(device)), None)

    def spreads(self, pool: str) -> bool:
        return any(p.key == pool and p.allocation_policy == "spread" for p in self.config.pools)

    def allows_uplink(self, device: str) -> bool:
        """Whether an exclusive pool offers the device with `allowUplink`."""
        offers = (self.offer(key, device) for key, pool in self.offers.items() if not pool.shared)
        return any(offer.terms.allow_uplink for offer in offers if offer)


class Published:
    """Any thread may read `current`. Until `ready`, it has the offers of the agent's last run."""

    def __init__(self, stored: Mapping[str, PoolOffer]) -> None:
        self.current = Snapshot(offers=stored)
        self.changes = Notifier()
        self.ready = asyncio.Event()

    def replace(self, snapshot: Snapshot) -> None:
        self.current = snapshot
        self.ready.set()
        self.changes.notify()

    async def until(self, condition: Callable[[], object]) -> None:
        """It is asked now, and again after each publication."""
        with listening(self.changes) as changes:
            while not condition():
                await changes.wait()
