"""One lab: its namespaces, its daemons and its lifetime."""

import hashlib
import ipaddress
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from lab import cache, namespaces, node, tools
from lab.controlplane import ControlPlane
from lab.errors import LabError
from lab.exposure import Exposure
from lab.kubectl import Kubectl
from lab.processes import Pid
from lab.services import Service
from lab.waiting import wait_for

NODE_NAME = "lab"
NODE_ADDRESS = ipaddress.IPv4Interface("10.250.0.1/24")


class Cluster:
    """A named lab. As a context manager, it is up inside the block."""

    def __init__(self, name: str = "default", gates: Mapping[str, bool] | None = None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,39}", name):
            raise LabError(f"{name!r} cannot name a lab: use up to 40 letters, digits and dashes")
        self.name = name
        self.gates = dict(gates or {})
        self.folder = _instances() / name
        self._owner_file = self.folder / "owner.pid"

        self.namespaces = namespaces.Namespaces(self.folder)
        self.run = self.namespaces.run
        self.spawn = self.namespaces.spawn
        self.path = self.namespaces.path
        self.logs = self.namespaces.logs
        self.kubectl = Kubectl(self.run, NODE_NAME)

        self.node = node.Node(self.folder / "node", NODE_NAME, NODE_ADDRESS)
        self.control_plane = plane = ControlPlane(self.folder / "control", str(NODE_ADDRESS.ip))
        self.containerd = self._service(self.node.containerd(), self._containerd_serves)
        self.kubelet = self._service(self.node.kubelet(plane.kubeconfig), self._kubelet_serves)
        self.api_server = self._service(plane.api_server(self.gates), self._api_serves)
        # In the order of starting.
        self.services = (
            self._service(plane.etcd(Path("/var/lib/etcd"))),
            self.containerd,
            self.api_server,
            self._service(plane.controller_manager(self.gates), self._has_service_account),
            self._service(plane.scheduler(self.gates)),
            self.kubelet,
        )

    @property
    def running(self) -> bool:
        return all(service.running for service in self.services)

    @property
    def abandoned(self) -> bool:
        """Whether the process that the lab belongs to has died."""
        owner = Pid.load(self._owner_file)
        return owner is not None and not owner.alive

    def up(self, *, detach: bool = False) -> None:
        """Start afresh, and return when pods can be scheduled.

        Unless detached, the lab belongs to this process: once that has died, the next `up` of
        any lab removes it.
        """
        namespaces.check_machine(self.folder, Path(__file__), Path(sys.executable), Path.cwd())
        programs = tools.fetch()
        self._claim()
        try:
            self._boot(programs)
        except BaseException:
            self.down()
            raise
        if detach:
            self._owner_file.unlink()

    def down(self) -> None:
        """Remove every process, mount, cgroup and file of the lab, however far it had got."""
        with cache.locked("instances"):
            self._remove()

    def reset(self) -> None:
        """Start any daemon that was stopped, and delete the pods of every namespace."""
        for service in self.services:
            if not service.running:
                service.start()
        self.kubectl.delete("pods", "--all", "--all-namespaces")
        # A force-deleted pod outlives its object, and holds its devices meanwhile.
        wait_for(lambda: not self._ctr("tasks", "list", "--quiet"), 60, "all containers to end")
        self.wait_schedulable()

    def wait_schedulable(self) -> None:
        def schedulable() -> bool:
            found = self.kubectl.get("node", NODE_NAME)
            (ready,) = (each for each in found["status"]["conditions"] if each["type"] == "Ready")
            assert ready["status"] == "True", ready["message"]
            assert not found["spec"].get("taints"), found["spec"]["taints"]
            return True

        wait_for(schedulable, 120, "the node to be ready")

    def expose(self, folder: Path, *, proc: bool = False) -> Exposure:
        """A context in which the simulated host in `folder` is joined to the lab's node."""
        return Exposure(self.namespaces, folder, proc=proc)

    def import_image(self, archive: Path) -> None:
        self._ctr("images", "import", str(archive))

    def __enter__(self) -> Self:
        self.up()
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    def _claim(self) -> None:
        with cache.locked("instances"):
            for owner_file in list(_instances().glob("*/owner.pid")):
                if (other := Cluster(owner_file.parent.name)).abandoned:
                    other._remove()
            if owner := Pid.load(self._owner_file):
                raise LabError(f"lab {self.name} is in use by process {owner.number}")
            self._remove()
            self.folder.mkdir(mode=0o700, parents=True)
            Pid.of(os.getpid()).save(self._owner_file)

    def _remove(self) -> None:
        self.namespaces.remove()
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _boot(self, programs: tools.Tools) -> None:
        self.control_plane.write_credentials()
        self.node.write_config(programs.cni_plugins, self.gates)
        # Labs of the same name may come from different caches.
        digest = hashlib.sha256(bytes(self.folder)).hexdigest()[:6]
        self.namespaces.create(
            cgroup=f"verbena-lab-{self.name}-{digest}",
            hostname=NODE_NAME,
            address=str(NODE_ADDRESS),
            env={
                "PATH": ":".join([*map(str, programs.programs), namespaces.SYSTEM_PATH]),
                "KUBECONFIG": str(self.control_plane.kubeconfig),
                "HOME": str(self.folder),
                "LANG": "C.UTF-8",
            },
        )
        for service in self.services:
            # The API server's clients exit if it is not there; the rest can start together.
            service.start(wait=service in (self.containerd, self.api_server))
        self.import_image(programs.busybox_image)
        for service in self.services:
            service.start()
        self.wait_schedulable()

    def _service(
        self, command: Sequence[str], probe: Callable[[], object] = lambda: True
    ) -> Service:
        return Service(self.namespaces, self.folder, command, probe)

    def _ctr(self, *arguments: str) -> str:
        return self.run("ctr", "--namespace=k8s.io", *arguments).stdout

    def _containerd_serves(self) -> object:
        return self.path(node.CONTAINERD_SOCKET).exists() and self._ctr("version")

    def _api_serves(self) -> object:
        return self.kubectl("get", "--raw=/readyz")

    def _has_service_account(self) -> object:
        return self.kubectl.get("serviceaccount", "default")

    def _kubelet_serves(self) -> object:
        self.kubectl("get", f"--raw=/api/v1/nodes/{NODE_NAME}/proxy/healthz")
        # Kubelet answers before its device manager listens, and the old socket file lingers.
        sockets = self.path("/proc/1/net/unix").read_text()
        return f"{node.KUBELET_FOLDER}/device-plugins/kubelet.sock" in sockets


def _instances() -> Path:
    return cache.folder() / "instances"
