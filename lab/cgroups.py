"""A lab's own cgroup in each hierarchy, which it sees as the root."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lab.errors import Unavailable
from lab.waiting import wait_for

# Cgroup v2 gives controllers only to the children of a cgroup without processes, so the lab's
# programs live in this leaf, beside kubelet's pods.
LEAF = "programs"

_MOUNT = Path("/sys/fs/cgroup")
_KUBELET_NEEDS = {"cpu", "cpuset", "memory", "pids"}


def unified() -> bool:
    return (_MOUNT / "cgroup.controllers").exists()


def plan(name: str) -> list[Path]:
    """Where cgroups called `name` belong."""
    if unified():
        # The caller's cgroup has processes, so it could pass on no controllers.
        return [_MOUNT / name]
    # Beneath the caller's own cgroups, so that the caller's limits hold.
    own = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    roots = []
    for _, controllers, path in own:
        for _, _, _, top, mount_point, *_, kind, _, options in mounts:
            if controllers:
                found = kind == "cgroup" and controllers.split(",")[0] in options.split(",")
            else:
                found = kind == "cgroup2"
            if found and Path(path).is_relative_to(top):
                roots.append(mount_point / Path(path).relative_to(top) / name)
                break
    return roots


def create(roots: Sequence[Path]) -> None:
    try:
        if unified():
            _enable_controllers(_MOUNT)
        for root in roots:
            for group in (root, root / LEAF):
                group.mkdir(exist_ok=True)
                if not unified():
                    _inherit_cpuset(group)
    except OSError as error:
        raise Unavailable(f"cannot create the lab's cgroups: {error}") from error


def remove(roots: Sequence[Path]) -> None:
    """Kill whatever is left in the cgroups, and remove them."""

    def gone() -> bool:
        for root in roots:
            for group, _, _ in os.walk(root, topdown=False):
                with suppress(OSError):
                    _kill_members(Path(group))
                    os.rmdir(group)
        left = [str(root) for root in roots if root.exists()]
        assert not left, f"still there: {', '.join(left)}"
        return True

    wait_for(gone, 30, "the lab's cgroups to empty", interval=0.05)


def _enable_controllers(group: Path) -> None:
    control = group / "cgroup.subtree_control"
    for controller in _KUBELET_NEEDS - set(control.read_text().split()):
        control.write_text(f"+{controller}")


def _inherit_cpuset(group: Path) -> None:
    """A new v1 cpuset is empty, and takes no process until it is filled."""
    for name in ("cpuset.cpus", "cpuset.mems"):
        if (group / name).exists():
            (group / name).write_text((group.parent / name).read_text())


def _kill_members(group: Path) -> None:
    # Under v1, a frozen process does not die until it is thawed.
    if (group / "freezer.state").exists():
        (group / "freezer.state").write_text("THAWED")
    for pid in map(int, (group / "cgroup.procs").read_text().split()):
        # 0 stands for a process that this PID namespace cannot see.
        if pid > 0:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
