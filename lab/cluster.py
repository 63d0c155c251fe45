"""The cluster lab: a node that shares this machine's kernel."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from lab import node
from lab.exposure import Exposure
from lab.instance import ADDRESS, NODE_NAME, Instance
from lab.waiting import wait_for


class Cluster(Instance):
    """A named lab. As a context manager, it is up inside the block."""

    def __init__(self, name: str = "default", gates: Mapping[str, bool] | None = None) -> None:
        super().__init__(name, gates)
        self.run = self.namespaces.run
        self.spawn = self.namespaces.spawn
        self.path = self.namespaces.path

        self.node = node.Node(self.folder / "node", NODE_NAME, ADDRESS)
        kubelet = self.node.kubelet(self.control_plane.kubeconfig)
        self.containerd = self._service(self.node.containerd(), self._containerd_serves)
        self.kubelet = self._service(kubelet, self._kubelet_serves)
        etcd, *others = self._control_services
        # In the order of starting.
        self.services = (etcd, self.containerd, *others, self.kubelet)

    @property
    def running(self) -> bool:
        return all(service.running for service in self.services)

    def up(self, *, detach: bool = False) -> None:
        """Start afresh, and return when pods can be scheduled.

        Unless detached, the lab belongs to this process: once that has died, the next `up` of
        any lab removes it.
        """
        programs = self._fetch()
        with self._starting(programs, detach):
            self.node.write_config(programs.cni_plugins, self.gates)
            for service in self.services:
                # The API server's clients exit if it is not there; the rest can start together.
                service.start(wait=service in (self.containerd, self.api_server))
            self.import_image(programs.busybox_image)
            for service in self.services:
                service.start()
            self.wait_schedulable()

    def reset(self) -> None:
        """Start any daemon that was stopped, and delete the pods of every namespace."""
        for service in self.services:
            if not service.running:
                service.start()
        self.kubectl.delete("pods", "--all", "--all-namespaces")
        # A force-deleted pod outlives its object, and holds its devices meanwhile.
        wait_for(lambda: not self._ctr("tasks", "list", "--quiet"), 60, "all containers to end")
        self.wait_schedulable()

    def expose(self, folder: Path, *, proc: bool = False) -> Exposure:
        """A context in which the simulated host in `folder` is joined to the lab's node."""
        return Exposure(self.namespaces, folder, proc=proc)

    def import_image(self, archive: Path) -> None:
        self._ctr("images", "import", str(archive))

    def __enter__(self) -> Self:
        self.up()
        return self

    def _ctr(self, *arguments: str) -> str:
        return self.run("ctr", "--namespace=k8s.io", *arguments).stdout

    def _containerd_serves(self) -> object:
        return self.path(node.CONTAINERD_SOCKET).exists() and self._ctr("version")

    def _kubelet_serves(self) -> object:
        self._kubelet_answers()
        # Kubelet answers before its device manager listens, and the old socket file lingers.
        return node.KUBELET_SOCKET in self.path("/proc/1/net/unix").read_text()
