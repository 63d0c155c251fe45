"""One running device plugin for each pool that has something to offer."""

import asyncio
import functools
from collections.abc import Mapping
from typing import NoReturn

from verbena.deviceplugin.allocate import AllocateHandler
from verbena.deviceplugin.plugin import DevicePlugin, socket_name
from verbena.grants.offers import PoolOffer
from verbena.grants.snapshot import Published
from verbena.kubelet.other_plugins import OtherPlugins
from verbena.kubelet.registration import Registration
from verbena.linux.host import Host
from verbena.notifier import listening
from verbena.supervision import Supervisor

_RETRY_SECONDS = 10.0


class Plugins:
    def __init__(
        self,
        host: Host,
        published: Published,
        handler: AllocateHandler,
        other_plugins: OtherPlugins,
        supervisor: Supervisor,
        *,
        direct: bool = False,
    ) -> None:
        """If `direct`, they register through kubelet's own socket even where it has a registry."""
        self._direct = direct
        self._host = host
        self._published = published
        self._handler = handler
        self._other_plugins = other_plugins
        self._supervisor = supervisor
        self._running: dict[str, tuple[Registration, asyncio.Task[NoReturn]]] = {}

    def registrations(self) -> dict[str, Registration]:
        """Safe to call from another thread."""
        return {name: registration for name, (registration, _) in self._running.copy().items()}

    async def run(self) -> None:
        await self._published.ready.wait()
        with listening(self._published.changes) as changes:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await changes.wait(_RETRY_SECONDS)
                    with self._supervisor.isolated("device-plugin"):
                        self._match(self._published.current.offers, tasks)

    def _match(self, pools: Mapping[str, PoolOffer], tasks: asyncio.TaskGroup) -> None:
        for resource in self._running.keys() - pools.keys():
            _, task = self._running.pop(resource)
            task.cancel()
        for resource, pool in pools.items():
            # As with the old plugins, a node does not advertise an exclusive pool it never had.
            if not pool.dra and resource not in self._running and (pool.shared or pool.devices):
                registration = self._plugin(pool).registration
                serving = self._supervisor.keep_running("device-plugin", registration.run)
                self._running[resource] = registration, tasks.create_task(serving)

    def _plugin(self, pool: PoolOffer) -> DevicePlugin:
        in_use = {other.socket_name for other in self.registrations().values()}
        other_plugin = functools.partial(self._other_plugins.of, pool.name, shared=pool.shared)
        socket = socket_name(pool, in_use)
        return DevicePlugin(
            self._host,
            pool,
            socket,
            self._published,
            self._handler,
            other_plugin,
            direct=self._direct,
        )
