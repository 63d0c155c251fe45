"""Joins a simulated host, which is a plain folder, to the lab's real node.

An agent run with `--host-root FOLDER` then finds the real kubelet and CDI folder under FOLDER,
and the device paths that it hands out exist for containerd. The mounts exist only in the lab:
from outside, FOLDER's mount points are empty folders, and safe to delete.
"""

import itertools
import os
import re
import stat
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from lab import node, paths
from lab.errors import LabError
from lab.namespaces import Namespaces

# Reserved for local use by the kernel's list of devices.
_LOCAL_MAJORS: tuple[int, ...] = (*range(60, 64), *range(120, 128))


class Exposure:
    """A context manager. With `proc`, the lab's /proc covers the folder's own."""

    def __init__(self, namespaces: Namespaces, folder: Path, *, proc: bool = False) -> None:
        self.folder = folder.resolve(strict=True)
        self._namespaces = namespaces
        self._shared = [node.KUBELET_FOLDER, node.CDI_FOLDER, *(["/proc"] if proc else [])]
        self._undo = ExitStack()
        self._nodes: dict[Path, int] = {}
        self._invented: dict[Path, int] = {}

    def __enter__(self) -> Self:
        try:
            for shared in self._shared:
                self._bind(shared)
            self.sync()
        except BaseException:
            self._undo.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def sync(self) -> None:
        """Give the lab a character device for each file now under FOLDER/dev, and no others."""
        source = paths.resolve(self.folder, "dev")
        dev = self._namespaces.path("/dev")
        stated = {
            dev / file.relative_to(source): _stated_number(file)
            for file in sorted(source.rglob("*"))
            if stat.S_ISREG(file.lstat().st_mode)
        }
        taken = {*stated.values(), *self._invented.values()}
        major = _driverless_major()
        numbers = (os.makedev(major, minor) for minor in itertools.count())
        free = (number for number in numbers if number not in taken)
        wanted = {}
        for path, number in stated.items():
            if number is None:
                # A path keeps its number, since running containers hold it.
                number = self._invented[path] = self._invented.get(path) or next(free)
            wanted[path] = number
        self._set_nodes(wanted)

    def _bind(self, shared: str) -> None:
        target = paths.resolve(self.folder, shared)
        self._make_folder(target)
        # Private, or pods' mounts would appear here, and leave the node when this one goes.
        self._namespaces.run("mount", "--bind", "--make-private", shared, target)
        # Lazy, because an agent may still have it open.
        self._undo.callback(self._namespaces.run, "umount", "--lazy", target)

    def _set_nodes(self, wanted: dict[Path, int]) -> None:
        for path, number in list(self._nodes.items()):
            if wanted.get(path) != number:
                self._remove_node(path)
        for path, number in wanted.items():
            if path in self._nodes:
                continue
            if os.path.lexists(path):
                name = path.relative_to(self._namespaces.path("/"))
                raise LabError(f"cannot expose {self.folder}: the lab already has /{name}")
            self._make_folder(path.parent)
            os.mknod(path, stat.S_IFCHR, number)
            self._nodes[path] = number
            self._undo.callback(self._remove_node, path)
            path.chmod(0o666)

    def _remove_node(self, path: Path) -> None:
        if self._nodes.pop(path, None) is not None:
            path.unlink(missing_ok=True)

    def _make_folder(self, path: Path) -> None:
        if not path.exists():
            self._make_folder(path.parent)
            path.mkdir()
            self._undo.callback(_remove_if_empty, path)


def _remove_if_empty(folder: Path) -> None:
    # Never recursive, so that nothing can be deleted through a mount.
    with suppress(OSError):
        folder.rmdir()


def _stated_number(file: Path) -> int | None:
    match = re.fullmatch(rb"\s*(\d+):(\d+)\s*", file.read_bytes())
    return os.makedev(int(match[1]), int(match[2])) if match else None


def _driverless_major() -> int:
    characters = Path("/proc/devices").read_text().partition("Block devices")[0]
    used = {int(major) for major in re.findall(r"^ *(\d+) ", characters, re.MULTILINE)}
    for major in _LOCAL_MAJORS:
        if major not in used:
            return major
    raise LabError("every major number reserved for local use has a driver")
