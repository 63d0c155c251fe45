"""Running IPAM plugins, as the container runtime would."""

import os
import subprocess
from collections.abc import Mapping

import msgspec

from verbena import shim
from verbena.cnierror import CniError, Code
from verbena.linux.host import Host

_TIMEOUT_SECONDS = 90


class Delegate(msgspec.Struct, frozen=True):
    """A plugin with its input. The journal stores these values, to release an address later."""

    program: str  # As the host sees it
    environment: dict[str, str]
    config: str


class Ipam:
    def __init__(self, host: Host, inherited: tuple[int, ...] = ()) -> None:
        """Plugins keep the descriptors `inherited`, so that a lock can outlive the agent."""
        self._host = host
        self._inherited = inherited

    def delegate(self, name: str, environment: Mapping[str, str], config: str) -> Delegate:
        search = environment.get("CNI_PATH", "")
        for folder in filter(None, search.split(":")):
            path = self._host.path(program := f"{folder}/{name}")
            if path.is_file() and os.access(path, os.X_OK):
                return Delegate(program, dict(environment), config)
        message = f"ipam.type: there is no plugin {name!r} in CNI_PATH ({search})"
        raise CniError(Code.INVALID_CONFIG, message, "Install it on the node, or correct the name.")

    def run(self, delegate: Delegate, command: str) -> bytes:
        """The plugin's output. Its failure is raised with its own code and message."""
        name = delegate.program.rpartition("/")[2]
        try:
            result = subprocess.run(
                shim.in_root(self._host, delegate.program),
                input=delegate.config.encode(),
                env=delegate.environment | {"CNI_COMMAND": command},
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                pass_fds=self._inherited,
            )
        except subprocess.TimeoutExpired:
            message = f"IPAM plugin {name} did not answer within {_TIMEOUT_SECONDS} s"
            raise CniError(Code.TRY_AGAIN, message) from None
        except OSError as error:
            raise CniError(Code.IO, f"cannot run IPAM plugin {name}: {error.strerror}") from error
        if result.returncode:
            raise _failure(name, result)
        return result.stdout


class _Error(msgspec.Struct):
    msg: str
    code: int = Code.FAILED
    details: str = ""


def _failure(name: str, result: subprocess.CompletedProcess[bytes]) -> CniError:
    try:
        error = msgspec.json.decode(result.stdout, type=_Error)
    except (msgspec.DecodeError, ValueError, RecursionError):
        output = (result.stderr or result.stdout).decode(errors="replace").strip()[-500:]
        error = _Error(f"exit status {result.returncode}", details=output)
    return CniError(error.code, f"IPAM plugin {name}: {error.msg}", error.details)
