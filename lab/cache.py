"""The folder that holds downloads and the state of running labs."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def folder() -> Path:
    return Path(os.environ.get("VERBENA_LAB") or "~/.cache/verbena-lab").expanduser().resolve()


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Exclude other processes that use the same cache and name."""
    path = folder() / "locks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def key(name: str, *recipe: str | Path) -> str:
    """A name for an entry that changes with the texts, and the files' contents, in `recipe`."""
    parts = (part.read_bytes() if isinstance(part, Path) else part.encode() for part in recipe)
    return f"{name}-{hashlib.sha256(b' '.join(parts)).hexdigest()[:8]}"


def entry(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cached folder `name`, calling `fill` to create it unless it is complete."""
    target = folder() / "downloads" / name
    # A marker rather than a rename, because a conda environment records its own path.
    marker = target / ".complete"
    with locked(name):
        if not marker.exists():
            if target.exists():
                shutil.rmtree(target)
            target.parent.mkdir(exist_ok=True)
            fill(target)
            marker.touch()
    return target
