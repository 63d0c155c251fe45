"""Running IPAM plugins, as the container runtime would."""

import atexit
import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping

import msgspec

from verbena import shim
from verbena.cnierror import CniError, Code
from verbena.linux.descriptors import memfd_create, pidfd_open
from verbena.linux.host import Host

_TIMEOUT_SECONDS = 90
_MAX_OUTPUT = 120 << 10
_INDEPENDENT = ("host-local", "static", "whereabouts", "nv-ipam")


class Delegate(msgspec.Struct, frozen=True):
    """A plugin with its input. The journal stores these values, to release an address later."""

    program: str  # As the host sees it
    environment: dict[str, str]
    config: str

    @property
    def name(self) -> str:
        return self.program.rpartition("/")[2]

    @property
    def needs_interface(self) -> bool:
        """Whether it may look at the interface, as dhcp does, and so must wait for it."""
        return self.name not in _INDEPENDENT


class Ipam:
    def __init__(self, host: Host, inherited: tuple[int, ...] = ()) -> None:
        """Plugins keep the descriptors `inherited`, so that a lock can outlive the agent."""
        self._host = host
        self._inherited = inherited
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False
        atexit.register(self.stop)

    def delegate(self, name: str, environment: Mapping[str, str], config: str) -> Delegate:
        search = environment.get("CNI_PATH", "")
        for folder in filter(None, search.split(":")):
            path = self._host.quick_path(program := f"{folder}/{name}")
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return Delegate(program, dict(environment), config)
        message = f"ipam.type: there is no plugin {name!r} in CNI_PATH ({search})"
        raise CniError(Code.INVALID_CONFIG, message, "Install it on the node, or correct the name.")

    def run(self, delegate: Delegate, command: str) -> bytes:
        """The plugin's output. Its failure is raised with its own code and message."""
        with self.started(delegate, command) as output:
            return output()

    @contextlib.contextmanager
    def started(self, delegate: Delegate, command: str) -> Iterator[Callable[[], bytes]]:
        """As `run`, beside other work. Leaving the block waits for the plugin in any case."""
        if self._stopped:
            raise CniError(Code.TRY_AGAIN, "the agent is stopping")
        with contextlib.ExitStack() as stack:
            try:
                # Files in memory rather than pipes, so that nobody has to keep them flowing.
                stdin, stdout, stderr = (_memory_file(stack) for _ in range(3))
                os.pwrite(stdin, delegate.config.encode(), 0)
                process = subprocess.Popen(
                    shim.in_root(self._host, delegate.program),
                    env=delegate.environment | {"CNI_COMMAND": command},
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=self._inherited,
                    process_group=0,  # So that what the plugin starts can be killed with it
                )
            except OSError as error:
                message = f"cannot run IPAM plugin {delegate.name}: {error.strerror}"
                raise CniError(Code.IO, message) from error
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            self._running.add(process)
            stack.callback(self._running.discard, process)
            stack.callback(_ends_in_time, process, deadline)

            def output() -> bytes:
                in_time, status = _ends_in_time(process, deadline), process.returncode
                if status and self._stopped:
                    raise CniError(Code.TRY_AGAIN, "the agent is stopping")
                if not in_time:
                    message = f"IPAM plugin {delegate.name} did not answer in {_TIMEOUT_SECONDS} s"
                    raise CniError(Code.TRY_AGAIN, message)
                text = os.pread(stdout, _MAX_OUTPUT, 0)
                if status:
                    raise _failure(delegate.name, status, text, os.pread(stderr, _MAX_OUTPUT, 0))
                return text

            yield output

    def stop(self) -> None:
        """A plugin that outlived the agent could free an address that the next one has given."""
        self._stopped = True
        for process in list(self._running):
            _kill(process)


def _ends_in_time(process: subprocess.Popen[bytes], deadline: float) -> bool:
    """Wait for it, and kill it at the deadline."""
    if process.poll() is not None:
        return True
    # `wait(timeout)` polls, and would add up to 50 ms. Linux has had pidfds since 5.3.
    with contextlib.suppress(OSError), open(pidfd_open(process.pid), "rb", 0) as ended:
        waiting = select.poll()
        waiting.register(ended, select.POLLIN)
        waiting.poll(1000 * max(0, deadline - time.monotonic()))
    try:
        process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        _kill(process)
        process.wait()
        return False
    return True


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _memory_file(stack: contextlib.ExitStack) -> int:
    descriptor = memfd_create("ipam")
    stack.callback(os.close, descriptor)
    return descriptor


class _Error(msgspec.Struct):
    msg: str
    code: int = Code.FAILED
    details: str = ""


def _failure(name: str, status: int, output: bytes, log: bytes) -> CniError:
    try:
        error = msgspec.json.decode(output, type=_Error)
    except (msgspec.DecodeError, ValueError, RecursionError):
        said = (log or output).decode(errors="replace").strip()[-500:]
        error = _Error(f"exit status {status}", details=said)
    return CniError(error.code, f"IPAM plugin {name}: {error.msg}", error.details)
