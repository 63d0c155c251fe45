"""The level-triggered loop: scan the host, compute the pools, publish what differs."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Set
from typing import NoReturn, Protocol

from verbena import threads
from verbena.grants.allocations import Allocations
from verbena.grants.holds import Holders
from verbena.grants.offers import PoolOffer
from verbena.grants.snapshot import Published
from verbena.inventory.model import Inventory
from verbena.inventory.scanner import Scanner
from verbena.kubelet.other_plugins import OtherPlugins
from verbena.kubelet.runtime import Runtime
from verbena.linux.changes import EVERYTHING, Change
from verbena.linux.host import Host
from verbena.linux.hostlinks import raise_link
from verbena.logs import log
from verbena.notifier import Notifier, listening
from verbena.pools.spec import Config
from verbena.reconciler import publication
from verbena.reconciler.files import Files
from verbena.reconciler.publication import Inputs, Readiness
from verbena.reconciler.report import Reporter
from verbena.supervision import Supervisor
from verbena.ticks import next_tick

_SETTLE_SECONDS = 0.1  # Events come in bursts: a new VF causes half a dozen.
_HOLDS_SECONDS = 2.0  # Kubelet has no event for a pod giving a device back.
_FILES_SECONDS = 0.5
_RETRY_SECONDS = 2.0
_YIELD_SECONDS = 3.0
_RAISE_SECONDS = 5.0


class Adapters(Protocol):
    async def look(self, inventory: Inventory) -> None: ...

    def readiness(self, config: Config, inventory: Inventory, holders: Holders) -> Readiness: ...


class Reconciler:
    def __init__(
        self,
        host: Host,
        config: Config,
        allocations: Allocations,
        other_plugins: OtherPlugins,
        runtime: Runtime,
        files: Files,
        published: Published,
        stale: Notifier,
        scanned: Callable[[float], None],
        supervisor: Supervisor,
        adapters: Adapters | None = None,
        degraded: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """`stale` asks for a scan of what has changed hands, and `host_changed` for one of more.

        `scanned` is told how many seconds each scan took. `degraded` says why, by adapter.
        """
        self._host = host
        self._config = config
        self._allocations = allocations
        self._other_plugins = other_plugins
        self._runtime = runtime
        self._files = files
        self._published = published
        self._stale = stale
        self._scanned = scanned
        self._supervisor = supervisor
        self._adapters = adapters
        self._degraded = degraded
        self._scanner = Scanner(host, stale)
        self._reporter = Reporter()
        self._scanning = asyncio.Lock()
        self._inventory = Inventory(devices={})
        self._last_inputs: Inputs | None = None  # None unless they were published in full
        self._raised: set[str] = set()
        self._scan_seconds = 0.0
        self._unread = EVERYTHING  # What has changed since it was last read
        self._scanned_for = Holders()
        self._whole_scan_at = time.monotonic()

    def configure(self, config: Config) -> None:
        self._config = config
        self.host_changed()

    def host_changed(self, change: Change = EVERYTHING) -> None:
        """On the event loop."""
        self._unread = self._unread.joined(change)
        self._stale.notify()

    async def follow_host(self, calls: Set[object]) -> NoReturn:
        """`calls` always holds the CNI calls that are under way."""
        slow: set[object] = set()  # Those that one scan has waited for in vain
        with listening(self._stale) as changes:
            while True:
                await changes.wait(self._until_whole_scan())
                # Under churn, a large node's scans must leave time for everything else.
                await asyncio.sleep(min(max(_SETTLE_SECONDS, 2 * self._scan_seconds), 0.5))
                # A scan would slow the pods that are being attached, and be outdated by them.
                deadline = time.monotonic() + _YIELD_SECONDS
                while calls - slow and time.monotonic() < deadline:  # noqa: ASYNC110
                    await asyncio.sleep(_SETTLE_SECONDS)
                slow = set(calls)
                await self._ask_kubelet()
                await asyncio.sleep(0)  # What the answer has changed, the scan will see.
                changes.clear()
                if self._until_whole_scan() == 0:
                    self._unread = EVERYTHING
                await self._scan_and_publish()

    async def follow_holds(self) -> NoReturn:
        while True:
            await next_tick(_HOLDS_SECONDS)
            await self._ask_kubelet()
            if self._last_inputs and self._last_inputs.other_plugins != self._served_by_others():
                self._stale.notify()

    async def follow_files(self) -> NoReturn:
        """A container that restarts needs its CDI file, and nothing announces a restart."""
        while True:
            await next_tick(_FILES_SECONDS)
            if self._last_inputs and not self._files.intact():
                self.publish()

    async def reconcile(self) -> None:
        await self._runtime.refresh()
        await self._ask_kubelet()
        await self.rescan()

    async def rescan(self) -> None:
        self._unread = EVERYTHING
        await self._scan_and_publish()

    async def rebound(self, device: str) -> None:
        """Publish the device's new nodes. A pod is waiting for them, so kubelet is not asked."""
        while True:
            async with self._scanning:
                await self._scan(self._concerning([device]))
                if device not in self._scanner.avoided:
                    self._allocations.end_rebinding(device)
                    self.publish()
                    return
            await asyncio.sleep(_RETRY_SECONDS)

    def granted(self, pool: PoolOffer, devices: list[str]) -> None:
        """Before Allocate answers, see to it that the offer and its CDI file have the devices."""
        withdrawn = not pool.shared and any(device not in pool.devices for device in devices)
        if withdrawn or not self._files.has_spec(pool):
            self.publish()

    def publish(self) -> None:
        """Never yields to the event loop, so no Allocate falls between the holds and the offers."""
        inputs = self._inputs()
        if inputs == self._last_inputs and self._files.intact():
            return
        self._last_inputs = None
        try:
            self._publish(inputs)
        finally:
            if self._last_inputs is None:
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._stale.notify)

    def _publish(self, inputs: Inputs) -> None:
        last, pools = self._published.current, inputs.select()
        snapshot = publication.following(last, inputs, pools)
        try:
            # First, so that kubelet never hands out a device that the files do not describe.
            self._files.write(snapshot, last.offers)
            self._last_inputs = inputs
        except OSError as error:
            snapshot = publication.without_files(snapshot, error)
        self._published.replace(snapshot)
        with self._supervisor.isolated("report"):
            self._reporter.report(pools, snapshot)

    def _inputs(self) -> Inputs:
        holders, readiness = self._allocations.holders(), Readiness()
        if self._adapters:
            readiness = self._adapters.readiness(self._config, self._inventory, holders)
        return Inputs(
            config=self._config,
            inventory=self._inventory,
            holders=holders,
            other_plugins=self._served_by_others(),
            cdi_off=self._runtime.cdi_off,
            readiness=readiness,
            degraded=self._degraded(),
        )

    def _served_by_others(self) -> dict[str, str]:
        sockets = {
            spec.key: self._other_plugins.of(spec.resource, shared=spec.shared)
            for spec in self._config.pools
        }
        return {key: socket for key, socket in sockets.items() if socket}

    async def _ask_kubelet(self) -> None:
        await self._allocations.refresh()
        await self._other_plugins.refresh()

    def _until_whole_scan(self) -> float | None:
        """Not every change has an event, so scans of single functions do not put this one off."""
        if not self._config.rescan_seconds:
            return None
        return max(0, self._whole_scan_at + self._config.rescan_seconds - time.monotonic())

    def _concerning(self, devices: Iterable[str]) -> Change:
        known = self._inventory.devices
        functions = (known[name].function if name in known else name for name in devices)
        return Change(functions=frozenset(functions))

    def _changed_hands(self, holders: Holders) -> Change:
        """A device that is free again must not look as it did in its pod, even before its event."""
        last = self._scanned_for
        names = {hold.device for hold in last.holds} - {hold.device for hold in holders.holds}
        names |= last.attached.keys() - holders.attached.keys()
        known = self._inventory.devices
        return self._concerning(n for n in names if n in known and known[n].kind != "soft")

    async def _scan_and_publish(self) -> None:
        async with self._scanning:
            holders = self._allocations.holders()
            change, self._unread = self._unread.joined(self._changed_hands(holders)), Change()
            self._scanned_for = holders
            await self._scan(change)
            if self._adapters and not self._published.ready.is_set():
                await self._adapters.look(self._inventory)
            if raised := await self._raise_links():
                await self._scan(Change(netdevs=raised))
            self.publish()

    async def _scan(self, change: Change) -> None:
        started, config = time.monotonic(), self._config
        try:
            self._inventory = await self._scanner.scan(
                change, ddp=config.needs_ddp, pkeys=config.needs_pkeys
            )
        except BaseException:
            self._unread = self._unread.joined(change)
            raise
        if change.everything:
            self._whole_scan_at = started
        self._scan_seconds = time.monotonic() - started
        self._scanned(self._scan_seconds)

    async def _raise_links(self) -> frozenset[str]:
        """Once for each adapter that joins a shared pool: whoever lowers it later means to."""
        inputs = self._inputs()
        if inputs == self._last_inputs or not any(spec.shared for spec in self._config.pools):
            return frozenset()
        members = [m.device for pool in inputs.select() if pool.spec.shared for m in pool.members]
        netdevs = {device.id: device.netdevs[0] for device in members if device.netdevs}
        down = [n.name for id_, n in netdevs.items() if id_ not in self._raised and n.up is False]
        self._raised = set(netdevs)
        for name in down:
            try:
                async with asyncio.timeout(_RAISE_SECONDS):
                    await threads.run(raise_link, self._host, name)
            except OSError as error:
                log.error("cannot raise link", netdev=name, error=str(error) or "no answer")
            else:
                log.info("link raised", netdev=name)
        return frozenset(down)
