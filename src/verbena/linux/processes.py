"""Finding a pod's processes without asking kubelet, which may have forgotten the pod."""

import os
from collections.abc import Iterator

from verbena.linux.host import Host


def pod_processes(host: Host, uid: str) -> Iterator[int]:
    """The processes in the cgroup of the pod with this UID."""
    # The systemd cgroup driver spells the UID with underscores.
    names = (f"pod{uid}".encode(), f"pod{uid.replace('-', '_')}".encode())
    proc = host.path("/proc")
    try:
        pids = [entry for entry in os.listdir(proc) if entry.isdigit()]
    except OSError:
        return
    for pid in pids:
        try:
            with open(f"{proc}/{pid}/cgroup", "rb", buffering=0) as file:
                cgroups = file.read()
        except OSError:
            continue
        if any(name in cgroups for name in names):
            yield int(pid)


def pod_is_running(host: Host, uid: str) -> bool:
    return next(pod_processes(host, uid), None) is not None
