"""Starts the DRA driver once it is needed. A node with no `dra` pool never loads an API client."""

import functools
import importlib
from typing import TYPE_CHECKING

from verbena import threads
from verbena.agent.counts import Counts
from verbena.agent.settings import Settings
from verbena.dra import DRIVER
from verbena.dra.claims import Claims
from verbena.dra.sandboxes import Sandboxes
from verbena.grants.allocations import Allocations
from verbena.grants.snapshot import Published
from verbena.kubelet.registration import Registration
from verbena.supervision import Supervisor

if TYPE_CHECKING:
    from verbena.dra.driver import Driver
    from verbena.kube.api import Api


def connect(settings: Settings) -> "Api":
    """Raises InputError."""
    from verbena.kube import connection

    return connection.connect(settings.kubeconfig, settings.context)


class LazyDriver:
    def __init__(
        self,
        settings: Settings,
        claims: Claims,
        sandboxes: Sandboxes,
        allocations: Allocations,
        published: Published,
        counts: Counts,
        supervisor: Supervisor,
    ) -> None:
        self._settings = settings
        self._claims = claims
        self._sandboxes = sandboxes
        self._allocations = allocations
        self._published = published
        self._counts = counts
        self._supervisor = supervisor
        self._driver: Driver | None = None

    def registrations(self) -> dict[str, Registration]:
        registration = self._driver.registration if self._driver else None
        return {DRIVER: registration} if registration else {}

    def obstacle(self) -> str | None:
        if self._driver:
            return self._driver.problem
        return "the DRA driver has not started yet" if self._is_needed() else None

    async def run(self) -> None:
        await self._published.ready.wait()
        await self._published.until(self._is_needed)
        await threads.run(importlib.import_module, "verbena.dra.driver")
        from verbena.dra.driver import Driver

        self._driver = Driver(
            self._settings.host,
            self._settings.node_name,
            functools.partial(connect, self._settings),
            self._claims,
            self._sandboxes,
            self._allocations,
            self._published,
            self._counts.dra_called,
            self._supervisor,
            binding_conditions=self._settings.binding_conditions,
            network_status=self._settings.network_status,
        )
        await self._driver.run()

    def _is_needed(self) -> bool:
        pools = self._published.current.offers.values()
        return any(pool.dra for pool in pools) or bool(self._claims.prepared or self._claims.lost)
