"""Starts the NRI plugin once a pool wants it. Until then, its protocol is not loaded."""

from collections.abc import Callable, Container, Iterable
from typing import TYPE_CHECKING, NoReturn

from verbena.grants.offers import Offer
from verbena.grants.snapshot import Published
from verbena.linux.host import Host
from verbena.notifier import listening
from verbena.nri.interfaces import PodInterfaces
from verbena.supervision import Supervisor

if TYPE_CHECKING:
    from verbena.nri.plugin import NriPlugin


class LazyNri:
    def __init__(
        self,
        host: Host,
        published: Published,
        claimed: Callable[[Container[str]], Iterable[Offer]],
        supervisor: Supervisor,
        pod_interfaces: PodInterfaces,
    ) -> None:
        self._host = host
        self._published = published
        self._claimed = claimed
        self._supervisor = supervisor
        self._pod_interfaces = pod_interfaces
        self._plugin: NriPlugin | None = None

    def is_connected(self) -> bool:
        return self._plugin is not None and self._plugin.connected

    async def run(self) -> NoReturn:
        with listening(self._published.changes) as changes:
            while not self._published.current.nri_keys:
                await changes.wait()
        # Not in a thread: a container that kubelet created meanwhile would go without.
        from verbena.nri.plugin import NriPlugin

        self._plugin = NriPlugin(
            self._host, self._published, self._claimed, self._supervisor, self._pod_interfaces
        )
        await self._plugin.run()
