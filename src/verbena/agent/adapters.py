"""Declared adapters in the agent. Without --manage-adapters, none of their code is loaded."""

from typing import TYPE_CHECKING

from verbena.agent.settings import Settings
from verbena.grants.allocations import Allocations
from verbena.grants.snapshot import Published
from verbena.journal.folder import StateFolder
from verbena.supervision import Supervisor

if TYPE_CHECKING:
    from verbena.reconciler.adapters import AdapterManager


def manager_of(
    settings: Settings,
    state: StateFolder,
    allocations: Allocations,
    published: Published,
    supervisor: Supervisor,
) -> "AdapterManager | None":
    if not settings.manage_adapters:
        return None
    from verbena.reconciler.adapters import AdapterManager

    return AdapterManager(
        settings.host, state, settings.node_name, allocations, published, supervisor
    )
