"""The VM lab: a control plane in private namespaces, and its one node in QEMU."""

import ipaddress
import shutil
import signal
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from lab import commands, node
from lab.errors import LabError, Unavailable
from lab.instance import NODE_NAME, Instance
from lab.processes import tail
from lab.vm import disk, qemu, userland
from lab.vm.daemons import Daemon
from lab.vm.hardware import Hardware
from lab.vm.remote import LOGS, Remote, Unreachable
from lab.waiting import wait_for

GUEST_ADDRESS = ipaddress.IPv4Interface("10.250.0.2/24")

_KUBECONFIG = Path("/etc/lab/kubeconfig")
# Every cycle that an idle kubelet spends is emulated, and is missed by the test.
_KUBELET_FLAGS = ("--housekeeping-interval=5m",)
_KUBELET_CONFIG = {
    "localStorageCapacityIsolation": False,
    "nodeStatusUpdateFrequency": "2s",
    "maxOpenFiles": 1_000_000,
    "oomScoreAdj": 0,
}


class Vm(Instance):
    """A named lab, with the methods of `Cluster`. As a context manager, it is up in the block."""

    def __init__(self, name: str = "default-vm", gates: Mapping[str, bool] | None = None) -> None:
        super().__init__(name, gates)
        self._remote = remote = Remote(self.namespaces, str(GUEST_ADDRESS.ip))
        self.run, self.shell, self.spawn = remote.run, remote.shell, remote.spawn
        self.read, self.write, self.put = remote.read, remote.write, remote.put
        self.hardware = Hardware(remote)
        self.console = self.logs / "console.log"

        self.node = node.Node(_KUBECONFIG.parent, NODE_NAME, GUEST_ADDRESS)
        kubelet = [*self.node.kubelet(_KUBECONFIG), *_KUBELET_FLAGS]
        self.containerd = Daemon(remote, self.logs, self.node.containerd(), self._containerd_serves)
        self.kubelet = Daemon(remote, self.logs, kubelet, self._kubelet_serves)
        self.services = (*self._control_services, self.containerd, self.kubelet)

    @property
    def running(self) -> bool:
        with suppress(Unreachable):
            return all(service.running for service in self.services)
        return False

    def up(self, *, detach: bool = False) -> None:
        """As `Cluster.up`, after building whatever the cache lacks."""
        programs = self._fetch()
        parts = disk.build(programs)
        with self._starting(programs, detach):
            self._boot(parts)
            self._configure_node()
            self.containerd.start(wait=False)
            self.sync_code()
            self.hardware.prepare()
            self.containerd.start()
            self.kubelet.start(wait=False)
            for image in disk.IMAGES:
                self._ctr("images", "import", image)
            for service in self.services:
                service.start()
            self.wait_schedulable()

    def reset(self) -> None:
        """Undo what a test has done: pods, programs, Verbena's files, limits and hardware."""
        for service in self.services:
            if not service.running:
                service.start()
        # First, because a pod's network may need a program of the test to release it.
        self.kubectl("delete", "pods", "--all", "--all-namespaces", timeout=180)
        tasks = "shopt -s nullglob; echo /run/containerd/*.task/k8s.io/*"
        wait_for(lambda: not self.shell(tasks).stdout.strip(), 120, "all containers to end")
        for key in self._remote.processes().keys() - {self.containerd.name, self.kubelet.name}:
            self._remote.call("send", key=key, number=signal.SIGKILL, group=True)
            self._remote.call("wait", key=key, timeout=60)
        plugins = f"{node.KUBELET_FOLDER}/plugins_registry"
        self.shell(f"rm -rf /var/lib/verbena; find /run/cdi {plugins} -mindepth 1 -delete")
        for daemon in (self.containerd, self.kubelet):
            if daemon.confined:
                daemon.restart()
        self.hardware.reset()
        self.wait_schedulable()
        # Otherwise the next test could take this one's devices for its own.
        wait_for(self._offers_nothing, 60, "the node to withdraw its devices")

    def import_image(self, archive: Path) -> None:
        """Through the log folder, which the guest has mounted."""
        copy = Path(shutil.copy(archive, self.logs))
        try:
            self._ctr("images", "import", f"{LOGS}/{copy.name}")
        finally:
            copy.unlink()

    def sync_code(self) -> None:
        """Replace the guest's `verbena` with the checkout's. Running programs keep the old one."""
        with tempfile.TemporaryDirectory() as folder:
            staging, package = Path(folder), f"{disk.CODE}/verbena"
            stale = shutil.ignore_patterns("__pycache__")
            shutil.copytree(disk.CHECKOUT / "src/verbena", staging / package, ignore=stale)
            userland.precompile(userland.tree(), staging, package)
            commands.run("tar", "-cf", "code.tar", package, cwd=staging)
            archive = (staging / "code.tar").read_bytes()
        self.run("sh", "-c", f"rm -rf /{package} && tar -xpC / --no-same-owner", stdin=archive)

    def __enter__(self) -> Self:
        self.up()
        return self

    def _boot(self, parts: disk.Parts) -> None:
        try:
            qemu.prepare(self.namespaces)
        except commands.CommandFailed as error:
            raise Unavailable(f"the VM lab needs a tap device: {error}") from None
        accelerator = qemu.accelerator(self.namespaces, parts)
        command = qemu.command(parts, accelerator, self.logs, NODE_NAME, GUEST_ADDRESS)
        # The guest's writes go to a nameless file in TMPDIR, so the cached disk never changes.
        machine = self.namespaces.spawn(*command, log="qemu.log", env={"TMPDIR": str(self.folder)})
        for service in self._control_services:
            service.start(wait=service is self.api_server)

        def answers() -> bool:
            if not machine.running:
                raise LabError(f"QEMU has exited:\n{tail(machine.log)}")
            with suppress(Unreachable):
                return self._remote.processes() == {}
            return False

        try:
            wait_for(answers, 180, "the guest to boot")
        except LabError as error:
            console = tail(self.console, 40) if self.console.exists() else ""
            raise LabError(f"{error}\n{console}") from None

    def _configure_node(self) -> None:
        self.write(_KUBECONFIG, self.control_plane.kubeconfig.read_text(), 0o600)
        for path, text in self.node.config_files(self.gates, **_KUBELET_CONFIG).items():
            self.write(path, text)
        self.run("ln", "-s", f"/{disk.CNI_PLUGINS}", self.node.cni_plugins)

    def _ctr(self, *arguments: str) -> str:
        return self.run("ctr", "--namespace=k8s.io", *arguments, timeout=300).stdout

    def _containerd_serves(self) -> object:
        return node.CONTAINERD_SOCKET in self.read("/proc/net/unix") and self._ctr("version")

    def _kubelet_serves(self) -> object:
        return node.KUBELET_SOCKET in self.read("/proc/net/unix") and self._kubelet_answers()

    def _offers_nothing(self) -> bool:
        return all(
            count == "0" for name, count in self.kubectl.allocatable().items() if "/" in name
        )
