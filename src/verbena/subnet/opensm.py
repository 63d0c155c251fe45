"""An opensm on this machine: its partitions file, and the signal that makes it read that."""

import contextlib
import fcntl
import os
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path

from verbena.linux import files
from verbena.subnet import SubnetError, partitions_conf

_MOST_BYTES = 64 << 20


class OpenSm:
    """Calls block, and raise SubnetError."""

    def __init__(self, file: Path, pid_file: Path | None, owner: str) -> None:
        self.file = file
        self._pid_file = pid_file
        self._owner = owner

    def write(self, partitions: Mapping[int, Iterable[int]]) -> bool:
        """Say whether that changed the file."""
        try:
            file = self.file.resolve()
            folder = os.open(file.parent, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)  # Other clusters' writers share the file.
                return self._rewrite(file, partitions)
            finally:
                os.close(folder)
        except OSError as error:
            raise SubnetError(f"cannot write {self.file}: {error.strerror}") from error
        except partitions_conf.SyntaxProblemError as error:
            raise SubnetError(f"{self.file} is left as it is, because of {error}") from error

    def reload(self) -> None:
        try:
            os.kill(self._pid(), signal.SIGHUP)
        except OSError as error:
            raise SubnetError(f"cannot signal opensm: {error.strerror}") from error

    def _rewrite(self, file: Path, partitions: Mapping[int, Iterable[int]]) -> bool:
        seen = files.identity(file)
        status = file.stat() if seen else None
        if status and status.st_size > _MOST_BYTES:
            raise SubnetError(f"{self.file} has over {_MOST_BYTES >> 20} MiB")
        # Latin-1 gives every byte back as it was.
        old = file.read_bytes().decode("latin-1") if status else ""
        new = partitions_conf.rewritten(old, self._owner, partitions)
        if new == old:
            return False
        if files.identity(file) != seen:
            raise SubnetError(f"{self.file} is being edited")
        mode = status.st_mode & 0o777 if status else 0o644
        owner = (status.st_uid, status.st_gid) if status else None
        return files.replace(file, new.encode("latin-1"), mode=mode, owner=owner, durable=True)

    def _pid(self) -> int:
        """SIGHUP ends most programs, so a stale PID file must not be believed."""
        if self._pid_file:
            try:
                candidates = self._pid_file.read_text(errors="replace").split()[:1]
            except OSError as error:
                raise SubnetError(f"cannot read {self._pid_file}: {error.strerror}") from error
        else:
            candidates = os.listdir("/proc")
        found = [int(pid) for pid in candidates if pid.isdecimal() and _is_opensm(pid)]
        if len(found) > 1:
            raise SubnetError("several opensm processes run here; name one with --pid-file")
        if not found:
            where = f"with the PID in {self._pid_file}" if self._pid_file else "here"
            raise SubnetError(f"no opensm runs {where}; the writer must share its PID namespace")
        return found[0]


def _is_opensm(pid: str) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_bytes() == b"opensm\n"
    return False
