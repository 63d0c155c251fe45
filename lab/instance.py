"""What every lab has: a folder, namespaces, a control plane and a lifetime."""

import hashlib
import ipaddress
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from lab import cache, namespaces, tools
from lab.controlplane import ControlPlane
from lab.errors import LabError
from lab.kubectl import Kubectl
from lab.processes import Pid
from lab.services import Service

NODE_NAME = "lab"
SECOND_NODE = "second"
ADDRESS = ipaddress.IPv4Interface("10.250.0.1/24")


class Instance:
    """A lab without its node. Creating the object starts nothing."""

    def __init__(
        self, name: str, gates: Mapping[str, bool] | None = None, kubernetes: str = tools.KUBERNETES
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,39}", name):
            raise LabError(f"{name!r} cannot name a lab: use up to 40 letters, digits and dashes")
        self.name = name
        self.kubernetes, minor = kubernetes, int(kubernetes.split(".")[1])
        self.gates = {"DynamicResourceAllocation": True} if minor in (32, 33) else {}
        self.gates |= gates or {}
        self.folder = _instances() / name
        self._owner_file = self.folder / "owner.pid"
        # Labs of the same name may come from different caches.
        self.cgroup = f"verbena-lab-{name}-{hashlib.sha256(bytes(self.folder)).hexdigest()[:6]}"

        self.namespaces = namespaces.Namespaces(self.folder)
        self.logs = self.namespaces.logs
        self.kubectl = Kubectl(self.namespaces.run, NODE_NAME)
        self.wait_schedulable = self.kubectl.wait_schedulable
        self.control_plane = plane = ControlPlane(self.folder / "control", str(ADDRESS.ip), minor)
        self.api_server = self._service(plane.api_server(self.gates), self._api_serves)
        self.scheduler = self._service(plane.scheduler(self.gates))
        self.controller_manager = self._service(
            plane.controller_manager(self.gates), self._has_service_account
        )
        # In the order of starting.
        self._control_services = (
            self._service(plane.etcd(Path("/var/lib/etcd"))),
            self.api_server,
            self.controller_manager,
            self.scheduler,
        )

    @property
    def abandoned(self) -> bool:
        """Whether the process that the lab belongs to has died."""
        owner = Pid.load(self._owner_file)
        return owner is not None and not owner.alive

    def down(self) -> None:
        """Remove every process, mount, cgroup and file of the lab, however far it had got."""
        with cache.locked("instances"):
            self._remove()

    def __exit__(self, *_: object) -> None:
        self.down()

    def _fetch(self) -> tools.Tools:
        namespaces.check_machine(self.folder, Path(__file__), Path(sys.executable), Path.cwd())
        return tools.fetch(self.kubernetes)

    @contextmanager
    def _starting(self, programs: tools.Tools, detach: bool) -> Iterator[None]:
        """Make fresh namespaces, and remove them again if the block fails."""
        self._claim()
        try:
            self.control_plane.write_credentials()
            self._create_namespaces(programs)
            yield
        except BaseException:
            self.down()
            raise
        if detach:
            self._owner_file.unlink()

    def _claim(self) -> None:
        with cache.locked("instances"):
            for owner_file in list(_instances().glob("*/owner.pid")):
                if (other := Instance(owner_file.parent.name)).abandoned:
                    other._remove()
            if owner := Pid.load(self._owner_file):
                raise LabError(f"lab {self.name} is in use by process {owner.number}")
            self._remove()
            self.folder.mkdir(mode=0o700, parents=True)
            Pid.of(os.getpid()).save(self._owner_file)

    def _remove(self) -> None:
        namespaces.Namespaces(self.folder / SECOND_NODE).remove()
        self.namespaces.remove()
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _create_namespaces(self, programs: tools.Tools) -> None:
        self.namespaces.create(
            cgroup=self.cgroup,
            hostname=NODE_NAME,
            address=str(ADDRESS),
            env={
                "PATH": ":".join([*map(str, programs.programs), namespaces.SYSTEM_PATH]),
                "KUBECONFIG": str(self.control_plane.kubeconfig),
                "HOME": str(self.folder),
                "LANG": "C.UTF-8",
            },
        )

    def _service(
        self, command: Sequence[str], probe: Callable[[], object] = lambda: True
    ) -> Service:
        return Service(self.namespaces, self.folder, command, probe)

    def _api_serves(self) -> object:
        return self.kubectl("get", "--raw=/readyz")

    def _has_service_account(self) -> object:
        return self.kubectl.get("serviceaccount", "default")


def _instances() -> Path:
    return cache.folder() / "instances"
