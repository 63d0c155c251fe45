"""Network namespaces, held open by descriptor."""

import contextlib
import ctypes
import errno
import os
import socket
from collections.abc import Iterator
from functools import cached_property
from typing import Self

from verbena.linux import ethtool
from verbena.linux.descriptors import mounted
from verbena.linux.host import Host
from verbena.linux.ip import Ip
from verbena.linux.links import Link, Links
from verbena.linux.netlink import NETLINK_RDMA, NETLINK_ROUTE, Netlink
from verbena.linux.rdma import RdmaDevices
from verbena.linux.vfs import Vfs

_CLONE_NEWNET = 0x40000000
_OWN = "/proc/thread-self/ns/net"
MOUNTS = "/var/run/netns"  # Where runtimes keep sandboxes' namespaces

# PyDLL keeps the GIL. setns does not block, and handing the GIL round would cost more than it does.
_libc = ctypes.PyDLL(None, use_errno=True)


class Namespace:
    """For one thread at a time. Close it soon: while it is open, its devices cannot return."""

    def __init__(self, descriptor: int) -> None:
        """Takes over the descriptor."""
        self.descriptor = descriptor
        self._is_own = False
        self._closing = contextlib.ExitStack()
        self._closing.callback(os.close, descriptor)

    @classmethod
    def own(cls) -> Self:
        namespace = cls(os.open(_OWN, os.O_RDONLY))
        namespace._is_own = True
        return namespace

    @classmethod
    def at(cls, host: Host, path: str) -> Self:
        # The last part is left to the kernel: in /proc it is a link that only open can follow.
        folder, _, name = path.rpartition("/")
        return cls(os.open(f"{host.quick_path(folder)}/{name}", os.O_RDONLY | os.O_NONBLOCK))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.close()

    def copy(self) -> "Namespace":
        return Namespace(os.dup(self.descriptor))

    @cached_property
    def identity(self) -> tuple[int, int]:
        """Its inode, which is soon reused, and its cookie, which is not (0 before Linux 5.14)."""
        return os.fstat(self.descriptor).st_ino, self._route.netns_cookie()

    @cached_property
    def links(self) -> Links:
        return Links(self._route)

    @cached_property
    def vfs(self) -> Vfs:
        return Vfs(self._route)

    @cached_property
    def ip(self) -> Ip:
        return Ip(self._route)

    @cached_property
    def rdma(self) -> RdmaDevices:
        return RdmaDevices(self._netlink(NETLINK_RDMA), self._entered)

    def socket(self, family: int, kind: int = socket.SOCK_DGRAM) -> socket.socket:
        with self._entered():
            return socket.socket(family, kind)

    def configure(self, ifname: str, settings: dict[str, int]) -> None:
        """Set an interface's sysctls, named as in "ipv4/arp_notify". Absent ones are skipped."""
        with self._entered():
            for key, value in settings.items():
                family, name = key.split("/")
                with contextlib.suppress(FileNotFoundError):
                    file = os.open(f"/proc/sys/net/{family}/conf/{ifname}/{name}", os.O_WRONLY)
                    try:
                        os.write(file, b"%d" % value)
                    finally:
                        os.close(file)

    @contextlib.contextmanager
    def sysfs(self) -> Iterator[str]:
        """The path of its own sysfs. The thread stays inside: some drivers filter GIDs by that."""
        with self._entered(), mounted("sysfs") as path:
            yield path

    def mount_sysfs(self, mounts: contextlib.ExitStack) -> str:
        """As `sysfs`, from outside. The mount lasts as `mounts` does, and keeps no device away."""
        with self._entered():
            return mounts.enter_context(mounted("sysfs"))

    def has_link(self, name: str) -> bool:
        """Netlink would queue behind other links' moves; an ioctl would try to load a module."""
        if name in ("all", "default"):
            return False
        with self._entered():
            return os.access(f"/proc/sys/net/ipv4/conf/{name}", os.F_OK)

    def device_of(self, link: Link) -> str | None:
        """The bus address of the function that this is the interface of."""
        if link.stacked or link.kind not in ("", "ipoib"):
            return None
        if link.device:
            return link.device
        with self.socket(socket.AF_INET) as probe, contextlib.suppress(OSError):
            return ethtool.bus_address(probe, link.name) or None
        return None

    @cached_property
    def _route(self) -> Netlink:
        return self._netlink(NETLINK_ROUTE)

    def _netlink(self, protocol: int) -> Netlink:
        with self._entered():
            return self._closing.enter_context(Netlink.open(protocol))

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        if self._is_own:
            yield
            return
        earlier = os.open(_OWN, os.O_RDONLY)
        try:
            setns(self.descriptor)
            try:
                yield
            finally:
                try:
                    setns(earlier)
                except OSError:
                    os.abort()  # The thread's next task would take a pod for the host.
        finally:
            os.close(earlier)


def setns(descriptor: int, kind: int = _CLONE_NEWNET) -> None:
    """Python has its own from 3.12."""
    if _libc.setns(descriptor, kind):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def find(host: Host, path: str, identity: tuple[int, int]) -> Namespace | None:
    """The namespace with this identity: at `path`, or else wherever a process still uses it."""
    for candidate in _candidates(host, path, identity[0]):
        with contextlib.suppress(OSError), Namespace.at(host, candidate) as namespace:
            if namespace.identity == identity:
                return namespace.copy()
    return None


def each(host: Host) -> Iterator[Namespace]:
    """Every one that is mounted or has a process, once. Each is open until the next is taken."""
    seen = set()
    paths = [f"{MOUNTS}/{name}" for name in _listed(host, MOUNTS)]
    paths += [f"/proc/{pid}/ns/net" for pid in _listed(host, "/proc") if pid.isdigit()]
    for path in paths:
        try:
            namespace = Namespace.at(host, path)
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            continue
        with namespace:
            status = os.fstat(namespace.descriptor)
            if (status.st_dev, status.st_ino) not in seen and _is_namespace(namespace):
                seen.add((status.st_dev, status.st_ino))
                yield namespace


def _listed(host: Host, folder: str) -> list[str]:
    try:
        return os.listdir(host.quick_path(folder))
    except FileNotFoundError:
        return []


def _is_namespace(namespace: Namespace) -> bool:
    """A runtime unmounts a dead sandbox's file before it removes it."""
    try:
        return bool(namespace.identity)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False


def _candidates(host: Host, path: str, inode: int) -> Iterator[str]:
    yield path
    proc = host.path("/proc")
    for pid in filter(str.isdigit, os.listdir(proc)):
        try:
            found = os.readlink(f"{proc}/{pid}/ns/net") == f"net:[{inode}]"
        except OSError:
            continue
        if found:
            yield f"/proc/{pid}/ns/net"
