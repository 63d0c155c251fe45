"""A node's links, read once, and with what its agent has seen of them before."""

import contextlib
import time
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from verbena.findings import Finding
from verbena.inventory import health
from verbena.inventory.model import Device, Inventory
from verbena.journal.folder import StateFolder
from verbena.linux import netns
from verbena.linux.host import Host
from verbena.linux.sysfs import Sysfs
from verbena.pools import rails
from verbena.pools.adapters import with_declared_mtu, with_rails
from verbena.pools.spec import Config
from verbena.ports import history, rules
from verbena.ports.counters import CounterReader
from verbena.ports.down import CHECK_CABLE
from verbena.ports.folders import is_inside
from verbena.ports.gpudirect import GpuDirect, read_gpudirect
from verbena.ports.history import Watched
from verbena.ports.links import adapters, as_scanned, read_link
from verbena.wording import sentence


class Survey(msgspec.Struct, frozen=True):
    """Snapshots store these values, so fields only get added."""

    links: list[Watched]
    gpudirect: GpuDirect
    unreached: list[str] = []  # Adapters inside a pod whose sysfs could not be read


def survey(host: Host, inventory: Inventory) -> Survey:
    """It writes nothing, so the agent may be running."""
    now, sysfs, reader = time.time(), Sysfs(host), CounterReader()
    known, devices = history.stored(StateFolder(host), now), list(adapters(inventory))
    unreached = []
    for device in devices:
        link = as_scanned(device, inventory)
        with contextlib.ExitStack() as mounts:
            pod = _pods_sysfs(host, device, mounts) if link.in_pod else None
            known.add(read_link(link, device, reader, sysfs, pod), device.id, now)
        if link.in_pod and not pod:
            unreached.append(device.id)
    links = [known.links[device.id] for device in devices]
    return Survey(links, read_gpudirect(host, sysfs, devices), unreached)


def findings_of(found: Survey, inventory: Inventory, config: Config) -> list[Finding]:
    localities = with_rails(config, inventory).locality
    named = [
        replace(each, rail=rails.name_of(device, inventory, localities))
        for each in found.links
        if (device := inventory.devices.get(each.link.device))
    ]
    judged = rules.judge(named, found.gpudirect, with_declared_mtu(config, inventory))
    findings = [finding for own in judged.values() for finding in own]
    return [*findings, *_in_pods(named, found.unreached, inventory)]


def _pods_sysfs(host: Host, device: Device, mounts: contextlib.ExitStack) -> Sysfs | None:
    """It lasts as `mounts` does. No record need name the holder, so each namespace is tried."""
    if not host.live:
        return None
    with contextlib.suppress(OSError):
        for namespace in netns.each(host):
            with contextlib.ExitStack() as trial:
                pod = Sysfs.mounted_at(host, namespace.mount_sysfs(trial))
                if is_inside(device, pod):
                    mounts.push(trial.pop_all())
                    return pod
    return None


def _in_pods(links: list[Watched], unreached: list[str], inventory: Inventory) -> Iterator[Finding]:
    for watched in links:
        link, device = watched.link, inventory.devices[watched.link.device]
        if device.id in unreached:
            message = f"The adapter {device.id} is not fully checked, since a pod has it."
            fix = "Run this as root on the node, which lets it read that pod's sysfs."
            yield Finding("skipped", "info", watched.rail, message, fix)
        elif link.in_pod and link.fault and not health.fault(device, inventory, in_place=True):
            message = sentence(f"The adapter {device.id} is down: {link.fault}")
            fix = f"See that the pod has raised its interface. {CHECK_CABLE}"
            yield Finding("port-down", "warning", watched.rail, message, fix)
