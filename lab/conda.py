"""Programs from conda-forge."""

from collections.abc import Sequence
from pathlib import Path

from lab import cache, commands


def environment(name: str, packages: Sequence[str]) -> Path:
    """Return the prefix of an environment that holds `packages`."""

    def create(prefix: Path) -> None:
        commands.require("micromamba", "micromamba and put it on PATH")
        options = ["--quiet", "--yes", "--override-channels", "--channel=conda-forge"]
        commands.run("micromamba", "create", *options, "--prefix", prefix, *packages)

    # Changing a version must not reuse the old environment.
    return cache.entry(cache.key(name, *packages), create)
