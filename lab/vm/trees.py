"""Folders that hold Debian programs with their libraries, newer than this machine's may be."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from lab import cache, commands, debian
from lab.namespaces import SYSTEM_PATH

SUITE = "trixie"
LIBRARIES = "usr/lib/x86_64-linux-gnu"


def furnish(root: Path) -> None:
    """Add the links that unpacked packages rely on, and drop what no program reads."""
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True, exist_ok=True)
        if not (root / name).is_symlink():
            (root / name).symlink_to(f"usr/{name}")
    for name in ("doc", "info", "locale", "man"):
        shutil.rmtree(root / "usr/share" / name, ignore_errors=True)


def cached(name: str, packages: Sequence[str]) -> Path:
    def unpack(root: Path) -> None:
        with debian.Archive(root / ".apt", SUITE) as archive:
            archive.unpack(root, *packages, dependencies=True)
        furnish(root)

    return cache.entry(cache.key(name, Path(__file__), *packages), unpack)


def chroot(root: Path, *command: commands.Arg) -> str:
    """The kernel's build tools read /proc. The mount ends with the command."""
    (root / "proc").mkdir(exist_ok=True)
    enter = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", f"--root={root}"]
    return commands.run(*command, wrapper=enter, env={"PATH": SYSTEM_PATH}).stdout


def program(root: Path, name: str) -> list[str]:
    """The words that run one of the tree's programs on this machine's files."""
    loader = root / LIBRARIES / "ld-linux-x86-64.so.2"
    return [str(loader), "--library-path", str(root / LIBRARIES), str(root / "usr/bin" / name)]
