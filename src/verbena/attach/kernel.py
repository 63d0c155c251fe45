"""Everything that attaching asks of the running kernel, in one place that tests can replace."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import msgspec

from verbena.cnierror import CniError, Code
from verbena.inventory.netdevs import read_interfaces
from verbena.inventory.uplink import find_uplinks
from verbena.linux import netns, pci
from verbena.linux.host import Host
from verbena.linux.netns import Namespace
from verbena.linux.sysfs import Folder, Sysfs

T = TypeVar("T")

_NETNS = "/var/run/netns"


class Function(msgspec.Struct, frozen=True, kw_only=True):
    """A function as it is this moment; the agent's inventory may be a moment old."""

    id: str
    driver: str | None = None
    parent: str | None = None  # A VF's PF
    index: int | None = None
    num_vfs: int = 0
    netdevs: tuple[str, ...] = ()
    ifindex: int | None = None  # Of the first netdev; unlike a name, udev leaves it alone.
    netdev_away: bool = False
    rdma_devices: tuple[str, ...] = ()  # Those in other namespaces too, where sysfs tells
    rdma_away: bool = False


class Kernel:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._vf_indexes: dict[str | None, int] = {}  # Hints, checked before each use

    @cached_property
    def boot_id(self) -> str:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()

    def home(self) -> Namespace:
        """The host's namespace, which the agent runs in."""
        if not self._host.live:
            message = f"the agent's --host-root {self._host.root} is a plain folder"
            raise CniError(Code.UNAVAILABLE, f"{message}, so it changes no device")
        return Namespace.own()

    def find(self, path: str, identity: tuple[int, int]) -> Namespace | None:
        return netns.find(self._host, path, identity)

    def leads_to(self, path: str, namespace: Namespace) -> bool:
        """While the namespace is open its inode is not reused, so that is enough to know it by."""
        folder, _, name = path.rpartition("/")
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(f"{self._host.quick_path(folder)}/{name}")
            return os.path.samestat(status, os.fstat(namespace.descriptor))
        return False

    def path_of(self, namespace: Namespace) -> str | None:
        """Where the runtime has mounted it, which outlasts any of its processes."""
        with contextlib.suppress(OSError):
            paths = (f"{_NETNS}/{name}" for name in os.listdir(self._host.quick_path(_NETNS)))
            return next((path for path in paths if self.leads_to(path, namespace)), None)
        return None

    def identity_at(self, path: str) -> tuple[int, int] | None:
        with contextlib.suppress(OSError, ValueError), Namespace.at(self._host, path) as namespace:
            return namespace.identity
        return None

    def uplinks(self) -> dict[str, str]:
        return find_uplinks(self._host, Sysfs(self._host))

    def bind(self, address: str, driver: str) -> None:
        pci.bind(self._host, address, driver)

    def unbind(self, address: str, driver: str) -> None:
        pci.unbind(self._host, address, driver)

    def function(self, name: str) -> Function | None:
        """Called several times for each ADD and DEL, so it lists and resolves little."""
        bus = "pci" if ":" in name else "auxiliary"
        sysfs = Sysfs(self._host)
        path = f"/sys/bus/{bus}/devices/{name}"

        def at(below: str = "") -> Folder:
            # A kernel's links are relative. In a plain folder, one might lead out of it.
            return (
                Folder(sysfs, path + below, set())
                if self._host.live
                else sysfs.folder(path + below)
            )

        folder, net, infiniband = at(), at("/net"), at("/infiniband")
        if not folder.exists():
            return None
        parent, netdevs = folder.link("physfn"), sorted(net.names())
        if len(netdevs) > 1:  # Some may be a switch's representors.
            netdevs = [
                each.name for each in read_interfaces([sysfs.folder(path)], eswitch=True).own
            ]
        rdma_devices = sorted(infiniband.names())
        rdma_away = not rdma_devices and infiniband.exists()
        if rdma_away:
            verbs = at("/infiniband_verbs")
            rdma_devices = [d for n in verbs.names() if (d := verbs.text(f"{n}/ibdev", "rdma"))]
        return Function(
            id=name,
            driver=folder.link("driver"),
            parent=parent,
            index=self._vf_index(at("/physfn"), name) if parent else None,
            num_vfs=0 if parent else folder.read("sriov_numvfs", "num_vfs", int) or 0,
            netdevs=tuple(netdevs),
            ifindex=net.read(f"{netdevs[0]}/ifindex", "netdevs", int) if netdevs else None,
            netdev_away=not netdevs and net.exists(),
            rdma_devices=tuple(rdma_devices),
            rdma_away=rdma_away,
        )

    def ifindex(self, address: str) -> int | None:
        """As `function` gives it, at a third of the cost."""
        net = Folder(Sysfs(self._host), f"/sys/bus/pci/devices/{address}/net", set())
        if self._host.live and len(names := list(net.names())) == 1:
            return net.read(f"{names[0]}/ifindex", "netdevs", int)
        function = self.function(address)
        return function.ifindex if function else None

    def _vf_index(self, pf: Folder, address: str) -> int | None:
        index = self._vf_indexes.get(address)
        if index is None or pf.link(f"virtfn{index}") != address:
            links = [name for name in pf.names() if name.startswith("virtfn")]
            found = {pf.link(name): int(name[6:]) for name in links}
            self._vf_indexes.update(found)
            return found.get(address)
        return index


@contextlib.contextmanager
def doing(action: str) -> Iterator[None]:
    """Name the action in the kernel's refusal."""
    try:
        yield
    except OSError as error:
        code = Code.TRY_AGAIN if error.errno in (errno.EBUSY, errno.EAGAIN) else Code.FAILED
        raise CniError(code, f"cannot {action}: {error.strerror or error}") from error


def poll(probe: Callable[[], T | None], seconds: float) -> T | None:
    """The probe's first true value, for what the kernel finishes in the background."""
    deadline = time.monotonic() + seconds
    while not (value := probe()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return value
