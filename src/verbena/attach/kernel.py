"""Everything that attaching asks of the running kernel, in one place that tests can replace."""

import contextlib
import errno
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
        bus = "pci" if ":" in name else "auxiliary"
        folder = Sysfs(self._host).folder(f"/sys/bus/{bus}/devices/{name}")
        if not folder.names():
            return None
        parent = folder.link("physfn")
        netdevs = _netdevs(folder)
        ifindex = None
        if netdevs:
            ifindex = folder.child(f"net/{netdevs[0]}").read("ifindex", "netdevs", int)
        here = _listed(folder, "infiniband")
        verbs = (folder.child(f"infiniband_verbs/{n}") for n in _listed(folder, "infiniband_verbs"))
        return Function(
            id=name,
            driver=folder.link("driver"),
            parent=parent,
            index=_vf_index(folder.child("physfn"), name) if parent else None,
            num_vfs=sum(entry.startswith("virtfn") for entry in folder.names()),
            netdevs=netdevs,
            ifindex=ifindex,
            netdev_away="net" in folder.names() and not netdevs,
            rdma_devices=here or tuple(filter(None, (v.text("ibdev", "rdma") for v in verbs))),
            rdma_away="infiniband" in folder.names() and not here,
        )


def _listed(folder: Folder, name: str) -> tuple[str, ...]:
    return tuple(sorted(folder.child(name).names())) if name in folder.names() else ()


def _netdevs(folder: Folder) -> tuple[str, ...]:
    names = _listed(folder, "net")
    if len(names) > 1:  # Some may be a switch's representors.
        return tuple(netdev.name for netdev in read_interfaces([folder], eswitch=True).own)
    return names


def _vf_index(pf: Folder, address: str) -> int | None:
    links = (name for name in pf.names() if name.startswith("virtfn"))
    return next((int(name[6:]) for name in links if pf.link(name) == address), None)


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
