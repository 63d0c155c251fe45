"""Replacing files so that no reader, and no crash, sees half of one."""

import contextlib
import os
from pathlib import Path

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def replace(
    path: Path,
    content: bytes,
    *,
    mode: int = 0o644,
    owner: tuple[int, int] | None = None,
    durable: bool = False,
) -> bool:
    """Make `path` hold `content`, and say whether that changed it.

    With `durable`, the new content also survives a power cut.
    """
    with contextlib.suppress(OSError):
        if path.read_bytes() == content:
            return False
    # In the same folder, since containerd 2.1 misses a CDI file renamed in from another.
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        descriptor = os.open(temporary, _CREATE, mode)
    except (FileNotFoundError, FileExistsError):
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.unlink(missing_ok=True)
        descriptor = os.open(temporary, _CREATE, mode)
    try:
        with open(descriptor, "wb", buffering=len(content) + 2) as file:
            os.fchmod(file.fileno(), mode)  # Whatever the umask.
            if owner:
                os.fchown(file.fileno(), *owner)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise
    if durable:
        _sync_folder(path.parent)
    return True


def identity(path: str | os.PathLike[str]) -> tuple[int, ...] | None:
    """A value that differs once the file is edited or replaced, or a link to it is repointed."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
