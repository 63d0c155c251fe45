"""The agent's life: wait for the lock, recover, and serve until a signal or a successor."""

import asyncio
import contextlib
import importlib
import os
import signal
from functools import partial
from pathlib import Path

from verbena import __version__, shim, threads
from verbena.agent import handover
from verbena.agent.dra import connect
from verbena.agent.labels import NodeConfig
from verbena.agent.reload import ConfigFiles
from verbena.agent.settings import Settings
from verbena.agent.wiring import Agent
from verbena.findings import Finding, InputError
from verbena.inventory.scan import scan
from verbena.journal.folder import StateFolder
from verbena.linux.host import Host
from verbena.logs import log
from verbena.pools.selection import select
from verbena.pools.spec import Config
from verbena.supervision import until_signal
from verbena.wording import listing

_ORPHAN_SECONDS = 10
_LOCK_SECONDS = 0.01  # Kubelet fails the pods that come while the lock has no holder.
_TRIAL_SECONDS = 30.0
_FOR_METRICS = ("endpoints", "agent.metrics", "monitor.documents", "monitor.metrics")


async def run(settings: Settings) -> None:
    """Serve the node until SIGTERM, SIGINT or SIGQUIT. Raises InputError if it cannot start."""
    config_files = ConfigFiles(settings)
    config = config_files.load_or_last_good()
    needs_labels = config.needs_labels and settings.node_labels is None
    if needs_labels or settings.events or any(pool.dra for pool in config.pools):
        async with connect(settings):  # A missing kubeconfig is a mistake; an outage is not.
            pass
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, config_files.reload)
    await until_signal(_serve(settings, config_files, config))


async def _serve(settings: Settings, config_files: ConfigFiles, config: Config) -> None:
    host, state = settings.host, StateFolder(settings.host)
    try:
        is_on_trial = not state.try_lock() and await _succeed(settings, config_files, config, state)
        await _outwait_orphans(state)
    except OSError as error:
        message = f"The agent cannot use its state folder: {error.strerror}."
        fix = "Run it as root, with the host's /var/lib/verbena mounted writable."
        raise InputError(Finding("state-folder", "error", str(state.path), message, fix)) from error
    log.info("started", version=__version__, host_root=str(host.root), live=host.live)
    _install_shim(host)
    agent = Agent(settings, config_files, config, state)
    with _endpoints(settings, agent):
        _say_started(settings)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(agent.run())
            if is_on_trial:
                tasks.create_task(_prove_ready(agent))
            if settings.generation is not None:
                yielding = partial(_yield_when_asked, host, settings.generation, agent)
                tasks.create_task(agent.supervisor.keep_running("handover", yielding))


def _endpoints(settings: Settings, agent: Agent) -> contextlib.AbstractContextManager[None]:
    if agent.registry is None:
        return contextlib.nullcontext()
    from verbena import endpoints

    return endpoints.serving(
        settings.metrics_address, agent.registry, agent.obstacles, agent.supervisor, agent.documents
    )


async def _succeed(
    settings: Settings, config_files: ConfigFiles, config: Config, state: StateFolder
) -> bool:
    """Take the lock from another agent. True if that one was ready, and now stands by."""
    host, generation = settings.host, settings.generation
    running = await handover.greeting(host) if generation is not None else None
    if generation is not None and not (running and running.generation >= generation):
        if not config_files.valid:
            message = "The config is unusable, so the agent that serves this node goes on."
            fix = "Mend what the log names above."
            raise InputError(Finding("config-refused", "error", "agent", message, fix))
        await threads.run(_rehearse, settings, config, state)
        running = await handover.greeting(host, ask_below=generation)
    is_asked = bool(running and generation is not None and running.generation < generation)
    if is_asked:
        log.info("another agent serves this node; it has been asked to yield")
    else:
        log.info("another agent serves this node; waiting to take over")
        _say_started(settings)  # An agent that cannot yield ends only once this one counts as up.
    while not state.try_lock():  # noqa: ASYNC110 - a blocking flock cannot be cancelled
        await asyncio.sleep(_LOCK_SECONDS)
    return bool(is_asked and running and running.ready)


def _rehearse(settings: Settings, config: Config, state: StateFolder) -> None:
    """Do what a start does and that changes nothing, so that it fails now if it is going to."""
    config = NodeConfig(settings, state, config).current()
    select(config, scan(settings.host))
    modules = []
    if any(pool.dra for pool in config.pools):
        modules.append("dra.driver")
    if any(pool.memlock or pool.pod_env for pool in config.pools):
        modules.append("nri.plugin")
    if settings.metrics_address:
        modules += _FOR_METRICS
        if settings.counters:
            modules.append("monitor.counters")
    for name in modules:
        importlib.import_module(f"verbena.{name}")


async def _outwait_orphans(state: StateFolder) -> None:
    """An orphaned IPAM plugin could take an address after recovery has released it."""
    for _ in range(_ORPHAN_SECONDS * 20):
        if state.try_children_lock():
            break
        await asyncio.sleep(0.05)


async def _prove_ready(agent: Agent) -> None:
    """If it raises, this process ends, and the agent that stands by takes the node back."""
    deadline = asyncio.get_running_loop().time() + _TRIAL_SECONDS
    while obstacles := agent.obstacles():
        if asyncio.get_running_loop().time() > deadline:
            message = f"It gives the node back, since it is not ready: {listing(obstacles)}."
            fix = "Mend that, or roll back. The earlier agent serves the node meanwhile."
            raise InputError(Finding("agent-down", "error", "agent", message, fix))
        await asyncio.sleep(0.1)


async def _yield_when_asked(host: Host, generation: int, agent: Agent) -> None:
    await handover.until_asked(host, generation, lambda: not agent.obstacles())
    await agent.wind_down()
    handover.stand_by()


def _say_started(settings: Settings) -> None:
    """The link leads nowhere once this process has ended, so a probe cannot see a stale one."""
    if not settings.started_file:
        return
    try:
        Path(settings.started_file).unlink(missing_ok=True)
        Path(settings.started_file).symlink_to(f"/proc/{os.getpid()}")
    except OSError as error:
        message, fix = f"It cannot be written: {error.strerror}.", "Name a writable folder."
        raise InputError(Finding("usage", "error", "--started-file", message, fix)) from error


def _install_shim(host: Host) -> None:
    try:
        shim.install(host)
    except OSError as error:
        log.warning("the shim is not installed", error=str(error))
