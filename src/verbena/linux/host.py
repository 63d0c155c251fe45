"""The host's file tree, wherever it is mounted."""

import ctypes
import errno
import os
from functools import cached_property
from pathlib import Path

KUBELET_DIR = "/var/lib/kubelet"
SHIM_DIR = "/var/lib/verbena/bin"

_SYSFS_MAGIC = 0x62656572
_MAX_LINKS = 40  # The kernel's own limit.


def filesystem_type(path: Path) -> int | None:
    """The magic number of the file system that holds `path`."""
    statfs = (ctypes.c_long * 32)()  # Room for struct statfs, whose first field is f_type.
    return None if ctypes.CDLL(None).statfs(os.fsencode(path), statfs) else statfs[0]


class Host:
    """Turns paths as the host sees them into paths that this process can open."""

    def __init__(
        self,
        root: str | os.PathLike[str] = "/",
        *,
        kubelet_dir: str = KUBELET_DIR,
        shim_dir: str = SHIM_DIR,
    ) -> None:
        self.kubelet_dir = kubelet_dir
        self.shim_dir = shim_dir
        self.root = Path(root).resolve()
        self._is_own = self.root == Path("/")
        self._prefix = str(self.root).rstrip("/")

    def __repr__(self) -> str:
        return f"Host({str(self.root)!r})"

    @cached_property
    def live(self) -> bool:
        """Whether a kernel is behind this root. If not, it is a plain folder: use only files."""
        return filesystem_type(self.path("/sys")) == _SYSFS_MAGIC

    def of_kubelet(self, usual: str) -> str:
        """Where this host has what is usually at that path below KUBELET_DIR.

        Not for device-plugins, which kubelet keeps there whatever its --root-dir.
        """
        return self.kubelet_dir + usual.removeprefix(KUBELET_DIR)

    def quick_path(self, host_path: str) -> str:
        """As `path`, but only to open: on the host itself, the kernel does the resolving."""
        return host_path if self._is_own and host_path[:1] == "/" else self._resolve(host_path)

    def path(self, host_path: str) -> Path:
        """Resolve `host_path` as the host would: no link or `..` leads out of the root."""
        return Path(self._resolve(host_path))

    def _resolve(self, host_path: str) -> str:
        resolved: list[str] = []
        pending = host_path.split("/")[::-1]
        links = 0
        while pending:
            part = pending.pop()
            if part == "..":
                resolved = resolved[:-1]
            elif part not in ("", "."):
                try:
                    target = os.readlink("/".join((self._prefix, *resolved, part)))
                except OSError:
                    resolved.append(part)
                    continue
                links += 1
                if links > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), host_path)
                if target.startswith("/"):
                    resolved = []
                pending += target.split("/")[::-1]
        return "/".join((self._prefix, *resolved)) or "/"
