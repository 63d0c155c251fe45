"""The Dynamic Device Personalization package that an Intel adapter runs."""

import contextlib
import json
import subprocess

from verbena.linux import devlink
from verbena.linux.netlink import NETLINK_GENERIC, Netlink

_TIMEOUT = 10.0


def running_profile(address: str) -> str | None:
    """Ask devlink, as `ice` supports, and then `ddptool`, which `i40e` needs."""
    with contextlib.suppress(OSError), Netlink.open(NETLINK_GENERIC) as netlink:
        if name := devlink.versions(netlink, address).get("fw.app.name"):
            return name
    return _from_ddptool(address)


def _from_ddptool(address: str) -> str | None:
    command = ["ddptool", "-l", "-a", "-j", "-s", address]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT, check=True
        )
        name = json.loads(result.stdout)["DDPInventory"]["DDPpackage"]["name"]
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError):
        return None
    return name if isinstance(name, str) and name else None
