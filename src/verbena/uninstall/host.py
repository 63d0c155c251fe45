"""Uninstalling from one host. Every step may be repeated, and none disturbs a running pod."""

import asyncio
import contextlib
import shutil
import threading
import time
from collections.abc import Iterator

from verbena import cdi, devinfo, shim
from verbena.adapters.record import AdapterStore
from verbena.attach import interfaces, kinds
from verbena.attach.attacher import Attacher
from verbena.attach.kernel import Kernel, poll
from verbena.attach.kinds import PLUGINS, PROGRAMS
from verbena.attach.legacy import OldPlugins
from verbena.attach.locks import WAIT_SECONDS
from verbena.attach.store import AttachmentStore
from verbena.cni import install, wire
from verbena.cni.commands import Commands
from verbena.cni.tombstones import Tombstones, unreadable
from verbena.cnierror import CniError
from verbena.deviceplugin.plugin import socket_name
from verbena.dra import DRIVER, SOCKET, rendering
from verbena.dra.store import ClaimStore
from verbena.findings import Finding, InputError
from verbena.grants.offers import PoolOffer
from verbena.ipam import Ipam
from verbena.journal.folder import FOLDER, StateFolder, UnreadableRecordError
from verbena.kubelet.assignments import assignments
from verbena.kubelet.claims import prepared_claims
from verbena.kubelet.other_plugins import OtherPlugins
from verbena.kubelet.registration import DEVICE_PLUGINS, REGISTRY
from verbena.linux import sockets
from verbena.linux.host import Host
from verbena.linux.processes import programs_named
from verbena.logs import log
from verbena.supervision import Supervisor

_LOCK_SECONDS = 3.0
_SETTLE_SECONDS = 15.0
_SHIM_SECONDS = 15.0  # A shim waits 10 s for the agent before it leaves a tombstone.


class Uninstaller:
    """`steps` says what was done, and `findings` what stood in the way or is left to do."""

    def __init__(self, host: Host, cni_bin_dir: str) -> None:
        self.steps: list[str] = []
        self.findings: list[Finding] = []
        self._host = host
        self._plugins = host.path(cni_bin_dir)
        self._state = StateFolder(host)
        self._kernel = Kernel(host)
        self._old = OldPlugins(host, self._kernel)
        self._released = threading.Event()

    def rehearse(self) -> None:
        """Changes nothing, so the agent may still run."""
        with self._explained():
            store = AttachmentStore(self._state)
            self.findings += self._obstacles(store)
            self.findings += self._without_plugin(store)
            self.steps.append(f"attachments to hand to the old plugins: {len(store.all())}")

    def run(self) -> None:
        """Raises InputError if the host's files cannot be changed."""
        with self._explained():
            self.findings += self._obstacles(AttachmentStore(self._state))
            if self.findings or not self._lock():
                return
            store = AttachmentStore(self._state)  # Only now is it final.
            tombstones, attacher = self._releasing(store)
            self.findings += self._obstacles(store) or self._settle(store, tombstones, attacher)
            if self.findings:
                return
            warnings = list(self._without_plugin(store))
            for entry in store.all():
                record = entry.record
                self._old.hand_over(record)
                store.remove(entry)
                self.steps.append(f"{record.owner}: {record.owner.ifname} is handed over")
            self.steps += install.restore(self._plugins)
            poll(lambda: not self._shim_runs(), _SHIM_SECONDS)
            self.findings += self._settle(store, tombstones, attacher)
            if not self.findings:
                asyncio.run(self._remove_files())
            self.findings += warnings

    def _obstacles(self, store: AttachmentStore) -> list[Finding]:
        claims = ClaimStore(self._state)
        held = [*map(str, claims.prepared.values()), *(f"claim {n}" for n in claims.unreadable)]
        for lost in prepared_claims(self._host, DRIVER) or ():
            if lost.uid not in claims.prepared:
                held.append(f"claim {lost.namespace}/{lost.name}")
        message = "It has devices through DRA, and no old plugin could release them."
        fix = "Delete the pods that use it, and let the agent run until they are gone."
        found = [Finding("claims-held", "error", claim, message, fix) for claim in held]
        message = "It has an address from verbena-ipam, which no other plugin could release."
        fix = "Delete the pod, and let the agent run until it is gone."
        leased = (e.record for e in store.all() if e.in_force and e.record.addresses)
        owners = sorted({str(record.owner) for record in leased if record.owner.claim is None})
        found += [Finding("addresses-held", "error", owner, message, fix) for owner in owners]
        found += unreadable(self._host)
        for device, reason in store.quarantined().items():
            message = f"It is quarantined: {reason}."
            found.append(Finding("unsettled", "error", device, message, "Do so, and try again."))
        for entry in store.all() if not held else ():
            try:
                if entry.in_force and self._kernel.function(entry.record.plan.device or "-"):
                    kinds.of(entry.record.plan).to_old_plugin(self._kernel, entry.record)
            except CniError as error:
                message = f"Its attachment cannot be handed over: {error.message}."
                owner = str(entry.record.owner)
                found.append(Finding("unsettled", "error", owner, message, "Delete the pod."))
        return found

    def _lock(self) -> bool:
        state = self._state
        if poll(lambda: state.try_lock() and state.try_children_lock(), _LOCK_SECONDS):
            return True
        message = "The agent, or an IPAM plugin that it started, still runs."
        fix = "Stop the agent first. With the chart, use verbena uninstall --node NAME."
        self.findings.append(Finding("agent-running", "error", "node", message, fix))
        return False

    def _releasing(self, store: AttachmentStore) -> tuple[Tombstones, Attacher]:
        ipam = Ipam(self._host, self._state.children_lock)
        kernel, old, supervisor = self._kernel, self._old, Supervisor()
        attacher = Attacher(kernel, store, ipam, old, _renumbering, self._released.set, supervisor)
        commands = Commands(self._host, kernel, store, attacher, ipam, old)
        return Tombstones(self._host, commands, self._note_tombstone, supervisor), attacher

    def _note_tombstone(self, command: str, outcome: str) -> None:
        self.steps.append(f"a {command} that came while no agent ran: {outcome}")

    def _settle(
        self, store: AttachmentStore, tombstones: Tombstones, attacher: Attacher
    ) -> list[Finding]:
        """Release what has no live sandbox, as the agent would have."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while True:
            self._released.clear()
            tombstones.start_due()
            ended = tombstones.drain(WAIT_SECONDS)
            attacher.start_sweep()
            ended = attacher.drain(WAIT_SECONDS) and ended
            found = self._unsettled(store, tombstones, ended)
            if not found or time.monotonic() >= deadline:
                return found + unreadable(self._host)
            self._released.wait(0.1)

    def _unsettled(
        self, store: AttachmentStore, tombstones: Tombstones, ended: bool
    ) -> list[Finding]:
        fix = "Start the agent, whose log has the cause, and try again."
        found = [
            Finding(
                "unsettled",
                "error",
                entry.record.plan.device or str(entry.record.owner),
                f"It is not yet released from {entry.record.owner}: "
                f"{entry.failure or 'its device or its address has not come back'}.",
                fix,
            )
            for entry in store.all()
            if not entry.in_force
        ]
        message = "A DEL that came while no agent ran has not been carried out."
        found += [
            Finding("unsettled", "error", owner, message, fix) for owner in tombstones.owners()
        ]
        if not (found or ended):
            message = f"Looking at an attachment has not ended in {WAIT_SECONDS:.0f} s."
            found.append(Finding("unsettled", "error", "node", message, fix))
        return found

    def _without_plugin(self, store: AttachmentStore) -> Iterator[Finding]:
        for plugin in PLUGINS:
            owners = sorted(
                {str(e.record.owner) for e in store.all() if e.record.plan.plugin == plugin}
            )
            if owners and not install.has_other(self._plugins, plugin):
                message = f"No other plugin of this name is here to release {', '.join(owners)}."
                fix = "Install one before those pods end, or their VFs and addresses stay taken."
                yield Finding("no-old-plugin", "warning", plugin, message, fix)

    def _shim_runs(self) -> bool:
        return any(map(install.is_shim, programs_named(self._host, PROGRAMS)))

    async def _remove_files(self) -> None:
        host, other_plugins = self._host, OtherPlugins(self._host)
        seen = await assignments(host)
        await other_plugins.refresh()
        held = {*seen.recorded, *(seen.listed or ())}
        pools = self._last_offers()
        specs = cdi.SpecFolder(host, cdi.POOL_KINDS)
        in_use = sorted({key.resource for key in held if specs.has(cdi.pool_kind(key.resource))})
        specs.sync((), map(cdi.pool_kind, in_use))
        cdi.SpecFolder(host, rendering.KINDS).sync(())
        for pool in pools:
            resource = pool.name
            if not other_plugins.of(resource, shared=pool.shared):  # Its files have the same names.
                free = (device for device in pool.devices if (resource, device) not in held)
                devinfo.sync(host, {}, [devinfo.file_name(resource, device) for device in free])
        self._remove_sockets(pools)
        shutil.rmtree(host.path(interfaces.FOLDER), ignore_errors=True)
        if in_use:
            message = f"Pods got {', '.join(in_use)} through Verbena's CDI files, which stay."
            fix = "Re-create those pods before the node reboots; then uninstall again."
            self.findings.append(Finding("cdi-kept", "warning", "node", message, fix))
        else:
            host.path(shim.path_on(host)).unlink(missing_ok=True)
        AdapterStore(self._state, self._kernel.boot_id).clear()  # The VFs stay, for their pods.
        self._state.remove()
        self.steps.append(f"{FOLDER}: {'only the shim stays' if in_use else 'removed'}")

    def _last_offers(self) -> list[PoolOffer]:
        with contextlib.suppress(UnreadableRecordError):
            return self._state.record("offers", list[PoolOffer], version=1).read() or []
        return []

    def _remove_sockets(self, pools: list[PoolOffer]) -> None:
        """Those of an agent that was killed."""
        names = {SOCKET, *(socket_name(pool, ()) for pool in pools if not pool.dra)}
        paths = list(self._host.path(wire.SOCKET).parent.glob("*.sock"))
        for folder in map(self._host.path, (self._host.of_kubelet(REGISTRY), DEVICE_PLUGINS)):
            paths += [*(folder / name for name in names), *folder.glob("verbena.*.sock")]
        for path in paths:
            if path.is_socket() and not sockets.is_served(path):
                path.unlink()
        with contextlib.suppress(OSError):
            self._host.path(wire.TOMBSTONES).rmdir()
        with contextlib.suppress(OSError):
            self._host.path(wire.SOCKET).parent.rmdir()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CniError) as error:
            fix = "Run it as root, with the host's root writable. It can safely be run again."
            finding = Finding("state-folder", "error", "node", f"It stopped: {error}.", fix)
            raise InputError(finding) from error


@contextlib.contextmanager
def _renumbering(device: str, for_pod: bool) -> Iterator[None]:
    """A released device is in no container, so no CDI file needs its new numbers."""
    yield
    log.debug("its device nodes may have new numbers", device=device)
