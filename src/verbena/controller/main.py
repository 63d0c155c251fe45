"""The controller's wiring. Every replica admits pods, and one at a time leads."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from verbena import __version__, endpoints
from verbena.controller.infiniband import InfiniBand
from verbena.controller.metrics import Metrics
from verbena.controller.settings import Settings
from verbena.kube.api import Api
from verbena.kube.leadership import Election
from verbena.logs import log
from verbena.supervision import Supervisor
from verbena.webhook import server
from verbena.webhook.tls import CertificateFiles, OwnCertificate

_LEASE = "verbena-controller"

_Duties = dict[str, Callable[[], Awaitable[object]]]


async def serve(settings: Settings, api: Api, name: str | None) -> None:
    """Raises InputError if it cannot start."""
    # A restarted replica must not pass for its former self, whose GUIDs it does not know.
    replica = f"{name or socket.gethostname()}_{secrets.token_hex(4)}"
    metrics = Metrics()
    supervisor = metrics.supervisor
    infiniband = InfiniBand(settings, api, replica, metrics) if settings.guids else None
    tls = (
        CertificateFiles(*settings.tls_files)
        if settings.tls_files
        else OwnCertificate(
            api, settings.webhook_configuration, timedelta(settings.certificate_days), supervisor
        )
    )
    election = Election(api, settings.namespace, _LEASE, replica, settings.lease_seconds)
    metrics.leader.set_function(lambda: election.leading)
    duties: _Duties = {}
    listening, admitter, hold = False, None, None
    if settings.placement:
        # The allocator is loaded only for this.
        from verbena.controller.placement import admission
        from verbena.controller.placement.leader import PlacementMetrics, lead

        hold = admission.hold
        duties["placement"] = partial(lead, api, PlacementMetrics(metrics.registry), supervisor)

    def obstacles() -> list[str]:
        reasons = [*(infiniband.obstacles() if infiniband else ()), tls.problem]
        return [*filter(None, reasons)] or ([] if listening else ["the webhook is not served yet"])

    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(api)
        stack.enter_context(
            endpoints.serving(settings.metrics_address, metrics.registry, obstacles, supervisor)
        )
        log.info("started", version=__version__, replica=replica)
        # What the tasks use is closed after them.
        clients = await stack.enter_async_context(contextlib.AsyncExitStack())
        tasks = await stack.enter_async_context(asyncio.TaskGroup())

        def start(part: str, run: Callable[[], Awaitable[object]]) -> None:
            tasks.create_task(supervisor.keep_running(part, run))

        start("certificate", tls.run)
        if infiniband:
            admitter, leader = await infiniband.load(start, clients)
            duties["leader"] = leader.run
        start("election", partial(election.run, partial(_lead, duties, supervisor)))
        while tls.problem:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        async with server.serving(
            settings.webhook_address, tls.context, admitter, supervisor, hold
        ):
            listening = True
            await asyncio.Future()


async def _lead(duties: _Duties, supervisor: Supervisor) -> None:
    async with asyncio.TaskGroup() as tasks:
        for part, run in duties.items():
            tasks.create_task(supervisor.keep_running(part, run))
