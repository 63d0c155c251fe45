"""Notices changes in a plain folder that stands for a host."""

import asyncio
import contextlib
import ctypes
import errno
import os
import struct
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

from verbena.linux.host import Host, filesystem_type
from verbena.linux.routes import default_route_netdevs

_IN_MODIFY = 0x2
_IN_ATTRIB = 0x4
_IN_MOVED_FROM = 0x40
_IN_MOVED_TO = 0x80
_IN_CREATE = 0x100
_IN_DELETE = 0x200
_IN_Q_OVERFLOW = 0x4000
_IN_ONLYDIR = 0x1000000
_IN_ISDIR = 0x40000000
_ENTRIES = _IN_CREATE | _IN_DELETE | _IN_MOVED_FROM | _IN_MOVED_TO
_CONTENT = _ENTRIES | _IN_MODIFY | _IN_ATTRIB
_EVENT = struct.Struct("=iIII")  # watch, mask, cookie, length of the name

_PROC_SUPER_MAGIC = 0x9FA0
_POLL_SECONDS = 1.0
_SETTLE_SECONDS = 0.1

_libc = ctypes.CDLL(None, use_errno=True)


async def watch_folder(host: Host, changed: Callable[[], None]) -> NoReturn:
    async with asyncio.TaskGroup() as tasks:
        if _has_procfs(host):  # Where inotify sees nothing.
            tasks.create_task(_poll(lambda: default_route_netdevs(host), changed))
        with contextlib.suppress(_NoWatches):
            await _notify(host, changed)
        await _poll(lambda: _fingerprint(host), changed)
    raise AssertionError("unreachable")


class _NoWatches(Exception):
    """The kernel grants no more inotify instances or watches."""


class _Watches:
    """Keeps nothing for each folder: watching one twice is harmless, so it walks them all again."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._only: dict[int, tuple[bytes, ...]] = {}  # Where just some entries matter
        self._lock = threading.Lock()  # A walk can outlast its cancelled task.
        self.descriptor: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.descriptor < 0:
            raise _NoWatches

    def close(self) -> None:
        with self._lock:
            os.close(self.descriptor)
            self.descriptor = -1

    def add_all(self) -> None:
        self._add(str(self._host.root), _ENTRIES, only=(b"sys", b"dev", b"proc"))
        if not _has_procfs(self._host):
            self._add(str(self._host.path("/proc")), _ENTRIES, only=(b"net",))
        for top, mask in _trees(self._host):
            for folder in _folders(top):
                self._add(folder, mask)

    def _add(self, path: str, mask: int, only: tuple[bytes, ...] = ()) -> None:
        with self._lock:
            watch = _libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask | _IN_ONLYDIR)
            if watch < 0 and ctypes.get_errno() in (errno.ENOSPC, errno.ENOMEM, errno.EBADF):
                raise _NoWatches
            if watch >= 0 and only:
                self._only[watch] = only

    def events(self) -> Iterator[bool]:
        """For each waiting event that matters, whether there may be new folders to watch."""
        try:
            data = os.read(self.descriptor, 1 << 16)
        except BlockingIOError:
            return
        offset = 0
        while offset < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            with self._lock:
                only = self._only.get(watch)
            if only is None:
                arrived = mask & _IN_ISDIR and mask & (_IN_CREATE | _IN_MOVED_TO)
                yield bool(arrived or mask & _IN_Q_OVERFLOW)
            elif data[offset - length : offset].rstrip(b"\0") in only:
                yield True


async def _notify(host: Host, changed: Callable[[], None]) -> NoReturn:
    loop = asyncio.get_running_loop()
    new_folders = asyncio.Event()

    def drain() -> None:
        if events := set(watches.events()):
            changed()
        if True in events:
            new_folders.set()

    with contextlib.closing(_Watches(host)) as watches:
        loop.add_reader(watches.descriptor, drain)
        try:
            while True:
                await asyncio.to_thread(watches.add_all)
                changed()  # For what was written into a folder before its watch began.
                await new_folders.wait()
                await asyncio.sleep(_SETTLE_SECONDS)
                new_folders.clear()
        finally:
            loop.remove_reader(watches.descriptor)


async def _poll(observe: Callable[[], object], changed: Callable[[], None]) -> NoReturn:
    last: object = None
    while True:
        if (seen := await asyncio.to_thread(observe)) != last:
            last = seen
            changed()
        await asyncio.sleep(_POLL_SECONDS)


def _fingerprint(host: Host) -> int:
    total = 0
    for top, mask in _trees(host):
        for folder in _folders(top):
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    total += hash((entry.path, entry.inode()))
                    if mask & _IN_MODIFY:
                        status = entry.stat(follow_symlinks=False)
                        total += hash((entry.path, status.st_ctime_ns, status.st_size))
    return total


def _has_procfs(host: Host) -> bool:
    return filesystem_type(host.path("/proc")) == _PROC_SUPER_MAGIC


def _trees(host: Host) -> Iterator[tuple[str, int]]:
    yield str(host.path("/sys")), _CONTENT
    yield str(host.path("/dev")), _ENTRIES  # Writing to a device node changes no scan.
    if not _has_procfs(host):
        yield str(host.path("/proc/net")), _CONTENT


def _folders(top: str) -> Iterator[str]:
    """Each folder before it is listed, so that a watch on it catches what the listing misses."""
    pending = [top]
    while pending:
        folder = pending.pop()
        yield folder
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            pending += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
