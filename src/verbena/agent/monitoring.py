"""The monitors' tasks, routes and metrics. What is off is not loaded."""

import importlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from verbena import threads
from verbena.agent.dra import connect
from verbena.agent.settings import Settings
from verbena.monitor.links import LinkMonitor
from verbena.supervision import Supervisor

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

Tasks = dict[str, Callable[[], Awaitable[object]]]
Routes = dict[str, Callable[[], object]]


def monitoring(
    settings: Settings,
    links: LinkMonitor,
    registry: "CollectorRegistry | None",
    supervisor: Supervisor,
    obstacles: Callable[[], list[str]],
    config_is_valid: Callable[[], bool],
) -> tuple[Tasks, Routes]:
    """There is a `registry` only if the agent serves metrics."""
    tasks: Tasks = {"links": links.run}
    if settings.events:
        tasks["link-events"] = partial(_keep_telling, settings, links)
    if registry is None:
        return tasks, {}
    from verbena.monitor.documents import Documents
    from verbena.monitor.metrics import RailCollector
    from verbena.monitor.status import HOLDERS_ROUTE, STATUS_ROUTE

    documents = Documents(links, obstacles, config_is_valid)
    tasks["holders"] = documents.keep_interfaces
    counters = None
    if settings.counters:
        from verbena.monitor.counters import CounterMonitor

        counters = CounterMonitor(settings.host, links, supervisor)
        tasks["counters"] = counters.run
    registry.register(RailCollector(links, counters, pods=settings.pod_labels))
    return tasks, {STATUS_ROUTE: documents.status, HOLDERS_ROUTE: documents.holders}


async def _keep_telling(settings: Settings, links: LinkMonitor) -> None:
    await threads.run(importlib.import_module, "verbena.monitor.events")
    from verbena.monitor.events import keep_telling

    await keep_telling(partial(connect, settings), settings.node_name, links)
