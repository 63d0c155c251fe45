"""The agent's parts, each built from those before it, and the tasks that run them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from verbena import threads
from verbena.agent.adapters import manager_of
from verbena.agent.addresses import addresses_of, keep_reviewed
from verbena.agent.counts import Counts
from verbena.agent.dra import LazyDriver
from verbena.agent.labels import NodeConfig
from verbena.agent.monitoring import monitoring
from verbena.agent.nri import LazyNri
from verbena.agent.reload import ConfigFiles
from verbena.agent.settings import Settings
from verbena.attach.attacher import Attacher
from verbena.attach.kernel import Kernel
from verbena.attach.legacy import OldPlugins
from verbena.attach.store import AttachmentStore
from verbena.cni import watch
from verbena.cni.commands import Commands
from verbena.cni.server import Server
from verbena.cni.sweeper import Sweeper
from verbena.cni.tombstones import Tombstones
from verbena.deviceplugin.allocate import AllocateHandler
from verbena.deviceplugin.plugins import Plugins
from verbena.dra.claims import Claims
from verbena.dra.lost import LostClaims
from verbena.dra.sandboxes import Sandboxes
from verbena.dra.store import ClaimStore
from verbena.grants.allocations import Allocations
from verbena.grants.checkpoint import Checkpoint
from verbena.grants.snapshot import Published
from verbena.ipam import Ipam
from verbena.journal.folder import StateFolder
from verbena.kubelet.other_plugins import OtherPlugins
from verbena.kubelet.registration import Registration
from verbena.kubelet.runtime import Runtime
from verbena.linux.events import watch_host
from verbena.logs import log_finding
from verbena.monitor.links import LinkMonitor
from verbena.monitor.uses import Users
from verbena.notifier import Notifier
from verbena.nri.interfaces import PodInterfaces
from verbena.pools.spec import Config
from verbena.reconciler import health
from verbena.reconciler.files import Files
from verbena.reconciler.reconciler import Reconciler
from verbena.reconciler.renumbering import Renumbering
from verbena.supervision import Supervisor
from verbena.ticks import next_tick

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from verbena.nri.plugin import NriPlugin

_SWEEP_SECONDS = 2.0
_FOLDERS_SECONDS = 60.0


class Agent:
    def __init__(
        self, settings: Settings, config_files: ConfigFiles, config: Config, state: StateFolder
    ) -> None:
        """Reads what the last agent stored. Raises InputError."""
        host, stale = settings.host, Notifier()
        counts, self.registry = _counting(settings)
        counts.config_judged(config_files.valid)
        self.supervisor = supervisor = Supervisor(self.registry)

        node_config = NodeConfig(settings, state, config)
        config = node_config.current()

        # State
        checkpoint, attachments = Checkpoint(state), AttachmentStore(state)
        claim_store = ClaimStore(state)
        for finding in (*attachments.findings, *claim_store.findings):
            log_finding(finding)
        published = Published(checkpoint.offers())
        allocations = Allocations(host, checkpoint.holds(), attachments, published, stale)
        lost = LostClaims(host, settings.node_name, config, published.current.offers)
        claims = Claims(host, claim_store, lost, allocations, published, supervisor)

        # Publishing
        others, files = OtherPlugins(host), Files(host, claims)
        runtime = Runtime(host, stale.notify)
        adapters = manager_of(settings, state, allocations, published, supervisor)
        users = Users(allocations, claims, attachments)
        links = LinkMonitor(host, state, published, users, stale, supervisor)
        self._reconciler = reconciler = Reconciler(
            host,
            config,
            allocations,
            others,
            runtime,
            files,
            published,
            stale,
            counts.scanned,
            supervisor,
            adapters,
            links.degraded,
        )

        # Attaching
        kernel, ipam = Kernel(host), Ipam(host, state.children_lock)
        self._ipam = ipam
        old, renumbering = OldPlugins(host, kernel), Renumbering(allocations, reconciler, published)
        addresses = addresses_of(settings, state, kernel, attachments)
        attacher = Attacher(
            kernel,
            attachments,
            ipam,
            old,
            renumbering,
            stale.notify,
            supervisor,
            allows_uplink=lambda device: published.current.allows_uplink(device),
            addresses=addresses,
        )
        commands = Commands(
            host,
            kernel,
            attachments,
            attacher,
            ipam,
            old,
            rail_of=lambda device: published.current.rail_names(device),
        )
        tombstones = Tombstones(host, commands, counts.cni_called, supervisor)
        self._sweeper = Sweeper(attacher, tombstones, supervisor)
        sandboxes = Sandboxes(claims, kernel, attachments, attacher, ipam, settings.cni_path)

        # Servers
        self._cni = cni = Server(
            host, commands, tombstones, sandboxes.hook, counts.cni_called, supervisor
        )
        handler = AllocateHandler(allocations, reconciler, published, counts.allocated, supervisor)
        # Kubelet looks into its registry only once a second, which is too slow for a hand-over.
        direct = settings.generation is not None
        self._plugins = Plugins(host, published, handler, others, supervisor, direct=direct)
        self._dra = LazyDriver(
            settings, claims, sandboxes, allocations, published, counts, supervisor
        )
        self._interfaces = PodInterfaces(host, published, sandboxes.attach_children)

        def load_nri() -> "NriPlugin":
            from verbena.nri.plugin import NriPlugin

            return NriPlugin(host, published, claims.offers_in, supervisor, self._interfaces)

        nri = LazyNri(published, load_nri)

        if self.registry is not None:
            from verbena.agent.metrics import AdapterCollector, AddressCollector, StateCollector

            self.registry.register(AddressCollector(addresses, attachments))
            self.registry.register(
                StateCollector(
                    published, attachments, claims, nri.is_connected, self._registrations
                )
            )
            if adapters:
                self.registry.register(AdapterCollector(adapters))

        # By the label under which a bug in each is counted
        self._tasks: dict[str, Callable[[], Awaitable[object]]] = {
            "nri": nri.run,
            "device-plugin": self._plugins.run,
            "sweep": self._keep_swept,
            "interfaces": self._keep_folders_swept,
            "addresses": partial(keep_reviewed, addresses),
            "cni": cni.run,
            "dra": self._dra.run,
            "checkpoint": partial(checkpoint.keep_saved, published, allocations),
            "reconciler": partial(reconciler.follow_host, cni.calls),
            "holds": reconciler.follow_holds,
            "files": reconciler.follow_files,
            "runtime": runtime.follow,
            "events": partial(watch_host, host, reconciler.host_changed),
            "cni-folder": partial(watch.follow, host, settings.cni_path),
            "config": partial(config_files.follow, node_config.configure, counts.config_judged),
            "labels": partial(node_config.follow, reconciler.configure),
        }
        if adapters:
            self._tasks["adapters"] = partial(adapters.run, reconciler)
        self._published = published
        self._running: dict[str, asyncio.Task[NoReturn]] = {}
        tasks, self.documents = monitoring(
            settings, links, self.registry, supervisor, self.obstacles, lambda: config_files.valid
        )
        self._tasks |= tasks
        self.documents[health.ROUTE] = lambda: health.of(published.current)

    async def run(self) -> None:
        with self.supervisor.isolated("reconciler"):  # Its task tries again.
            await self._reconciler.reconcile()
        async with asyncio.TaskGroup() as tasks:
            for part, run in self._tasks.items():
                self._running[part] = tasks.create_task(self.supervisor.keep_running(part, run))

    async def wind_down(self) -> None:
        """End all but the device plugins. CNI calls and claims can wait, and Allocate cannot."""
        ending = [task for part, task in self._running.items() if part != "device-plugin"]
        for task in ending:
            task.cancel()
        await asyncio.gather(*ending, return_exceptions=True)
        self._ipam.stop()

    def obstacles(self) -> list[str]:
        """Why the agent is not ready. Any thread may ask."""
        waiting = [name for name, each in self._registrations().items() if not each.registered]
        reasons = [f"{name} is not registered" for name in waiting]
        if not self._published.ready.is_set():
            reasons.append("the pools are not published yet")
        if self._published.current.config.awaits_labels:
            reasons.append("the config has a nodeSelector, and the node's labels are not read yet")
        if self._published.current.cdi_off:
            reasons.append("the container runtime has CDI off")
        if obstacle := self._dra.obstacle():
            reasons.append(obstacle)
        if not self._cni.listening:
            reasons.append("CNI is not served yet")
        return reasons

    def _registrations(self) -> dict[str, Registration]:
        return self._plugins.registrations() | self._dra.registrations()

    async def _keep_swept(self) -> NoReturn:
        while True:
            self._sweeper.start_due()
            await next_tick(_SWEEP_SECONDS)

    async def _keep_folders_swept(self) -> NoReturn:
        while True:
            await threads.run(self._interfaces.sweep)
            await asyncio.sleep(_FOLDERS_SECONDS)


def _counting(settings: Settings) -> "tuple[Counts, CollectorRegistry | None]":
    """The library for metrics brings an HTTP server with it, so only an agent with one loads it."""
    if not settings.metrics_address:
        return Counts(), None
    from verbena.agent.metrics import Metrics

    metrics = Metrics()
    return metrics, metrics.registry
