"""What the scenarios share. They run in the guest, with this folder on their path."""

import json
import subprocess
import time
from pathlib import Path

from cni import LEASES

JOURNAL = Path("/var/lib/verbena/attachments")


def sh(script):
    result = subprocess.run(script, shell=True, capture_output=True, text=True)
    assert result.returncode == 0, f"{script}: {result.stderr}"
    return result.stdout


def ip(arguments):
    return json.loads(sh(f"ip -json {arguments}"))


def until(check, what, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def records():
    return list(JOURNAL.glob("[!.]*"))


def leases():
    return [path.name for path in Path(LEASES).glob("*/[0-9]*")]


def host_state():
    """As iproute2 reports it, which shares no code with the agent."""
    keys = "address", "mtu", "vfinfo_list"
    links = {
        link["ifname"]: [link.get(key) for key in keys]
        for link in ip("link")
        if link["ifname"] not in ("lo", "mgmt0", "cni0")
    }
    return links, sorted(path.name for path in Path("/sys/class/infiniband").glob("*"))


def assert_as_before(before, when):
    assert not records(), (when, records())
    assert not leases(), (when, leases())
    now = host_state()
    differing = {name: (was, now[0].get(name)) for name, was in before[0].items()}
    assert now == before, (when, {k: v for k, v in differing.items() if v[0] != v[1]}, now[1])
