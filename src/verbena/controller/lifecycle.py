"""What the controller and the opensm writer both do to start and stop."""

import asyncio
import contextlib
import signal
from collections.abc import Coroutine
from typing import Any

from verbena.findings import Finding, InputError
from verbena.kube.api import Api, ApiError
from verbena.kube.objects import NAMESPACE, Object
from verbena.logs import log

# An API server that has just started refuses everyone until it has read the roles.
_REFUSALS = 10
_RETRY_SECONDS = 1.0


async def until_signal(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await task
    except* InputError as group:
        raise group.exceptions[0] from None
    log.info("stopped")


async def cluster_identity(api: Api) -> str:
    """The UID of kube-system. Waits out an API server that is away, but not a lasting refusal."""
    refusals = 0
    while True:
        try:
            if found := await api.get(NAMESPACE.path(None, "kube-system"), Object):
                return found.metadata.uid
        except ApiError as error:
            refusals = refusals + 1 if error.status in (401, 403) else 0
            if refusals > _REFUSALS:
                fix = "Run it under the service account that the chart defines for it."
                raise InputError(
                    Finding("forbidden", "error", "API server", f"{error}.", fix)
                ) from error
            log.warning("waiting for the API server", error=error)
        await asyncio.sleep(_RETRY_SECONDS)
