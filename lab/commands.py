"""Running a program to its end, with failures that show its output."""

import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from lab.errors import LabError, Timeout, Unavailable

Arg = str | Path
Result = subprocess.CompletedProcess[str]


class CommandFailed(LabError):
    """A program exited with a status other than 0."""


class Runner(Protocol):
    """Runs a program somewhere: on this machine, in namespaces or in a guest."""

    def __call__(
        self, *command: Arg, stdin: str = ..., check: bool = ..., timeout: float = ...
    ) -> Result: ...


def run(
    *command: Arg,
    stdin: str = "",
    check: bool = True,
    timeout: float = 600,
    env: Mapping[str, str] | None = None,
    cwd: Arg | None = None,
    wrapper: Sequence[str] = (),
) -> Result:
    """Run `wrapper` followed by `command`; errors name only the command."""
    words = list(map(str, command))
    try:
        result = subprocess.run(
            [*wrapper, *words],
            input=stdin,
            capture_output=True,
            errors="replace",
            timeout=timeout,
            env=env,
            cwd=cwd,
        )
    except subprocess.TimeoutExpired:
        raise Timeout(f"`{shlex.join(words)}` did not end within {timeout:g} s") from None
    return checked(words, result) if check else result


def checked(words: Sequence[str], result: Result) -> Result:
    if result.returncode:
        output = (result.stderr or result.stdout).strip()
        raise CommandFailed(f"`{shlex.join(words)}` exited with {result.returncode}: {output}")
    return result


def require(program: str, package: str, search_path: str | None = None) -> None:
    if not shutil.which(program, path=search_path):
        raise Unavailable(f"the lab needs `{program}`: install {package}")
