"""A stand-in for Multus, which runs in the guest as the runtime's CNI plugin.

It starts for every call, under emulation, so it imports little and only the standard library.
"""

from typing import Any

Json = dict[str, Any]

PREFIX = "k8s.v1.cni.cncf.io"


class Failure(Exception):
    """The call fails with this message."""
