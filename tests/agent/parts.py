"""The agent's parts in the test's own process, on a simulated host."""

import asyncio

from tests.agent.node import SERVER, config
from verbena.agent.reload import ConfigFiles
from verbena.agent.settings import Settings
from verbena.agent.wiring import Agent
from verbena.attach.store import AttachmentStore
from verbena.demo.simulation import simulate
from verbena.dra.claims import Claims
from verbena.dra.lost import LostClaims
from verbena.dra.store import ClaimStore
from verbena.grants.allocations import Allocations
from verbena.grants.snapshot import Published
from verbena.journal.folder import StateFolder
from verbena.kubelet.other_plugins import OtherPlugins
from verbena.kubelet.runtime import Runtime
from verbena.linux.host import Host
from verbena.notifier import Notifier
from verbena.pools.spec import Config
from verbena.reconciler.files import Files
from verbena.reconciler.reconciler import Reconciler
from verbena.supervision import Supervisor


def agent_registry(folder):
    """The metrics of an agent that has not run."""

    async def build():
        settings = Settings(host=Host(folder), configs=[], metrics_address=("127.0.0.1", 0))
        return Agent(settings, ConfigFiles(settings), Config(), StateFolder(settings.host)).registry

    return asyncio.run(build())


class Parts:
    """Those that decide what is offered, with no kubelet and no server."""

    def __init__(self, folder, *pools, use_cdi=True):
        self.hardware = simulate(SERVER, folder / "host")
        self.host = host = Host(folder / "host")
        self._settings = Settings(host=host, configs=[str(folder / "config.json")], use_cdi=use_cdi)
        loaded, state, supervisor = self._load(pools), StateFolder(host), Supervisor()
        self.stale, self.scans = Notifier(), []
        self.published = published = Published({})
        self.allocations = Allocations(host, (), AttachmentStore(state), published, self.stale)
        lost = LostClaims(host, "node-1", loaded, {})
        claims = Claims(host, ClaimStore(state), lost, self.allocations, published, supervisor)
        self.reconciler = Reconciler(
            host,
            loaded,
            self.allocations,
            OtherPlugins(host),
            Runtime(host, self.stale.notify),
            Files(host, claims),
            published,
            self.stale,
            self.scans.append,
            supervisor,
        )

    def configure(self, *pools):
        self.reconciler.configure(self._load(pools))

    def offer(self, resource, device):
        return self.published.current.offers[resource].devices[device]

    def _load(self, pools):
        with open(self._settings.configs[0], "w") as file:
            file.write(config(*pools))
        return ConfigFiles(self._settings).load()
