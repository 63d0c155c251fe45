"""Following symlinks as if a folder were the root."""

import os
from pathlib import Path

from lab.errors import LabError

_MAX_LINKS = 40


def resolve(root: Path, path: str | os.PathLike[str]) -> Path:
    """Return where `path` leads under `root`. Neither `..` nor an absolute link gets out."""
    done: list[str] = []
    ahead = os.fspath(path).split("/")
    links = 0
    while ahead:
        part = ahead.pop(0)
        if part in ("", "."):
            continue
        if part == "..":
            del done[-1:]
        elif (here := root.joinpath(*done, part)).is_symlink():
            links += 1
            if links > _MAX_LINKS:
                raise LabError(f"{here} is in a loop of symlinks")
            target = os.readlink(here)
            if target.startswith("/"):
                done.clear()
            ahead[:0] = target.split("/")
        else:
            done.append(part)
    return root.joinpath(*done)
