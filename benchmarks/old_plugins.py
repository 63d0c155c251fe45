"""The Go programs that Verbena replaces, if LAB_OLD_PLUGINS names a folder with static builds."""

import os
from pathlib import Path

from benchmarks.result import Skipped

VARIABLE = "LAB_OLD_PLUGINS"


def find(name: str) -> Path | None:
    """A folder without the program is a mistake, and no reason to skip."""
    if not (folder := os.environ.get(VARIABLE)):
        return None
    program = Path(folder, name).absolute()
    if not os.access(program, os.X_OK):
        raise SystemExit(f"{VARIABLE} names {folder}, which has no program {name}.")
    return program


def skipped(peer: str) -> Skipped:
    return Skipped(f"the comparison with {peer}", f"{VARIABLE} is not set")
