"""perftest's flags and output, which are the same for `ib_send_bw` and `ib_write_bw`."""

import re

from verbena.doctor.pod import Rail

PORT = 18515  # The ends meet there by TCP before any RDMA.
UNCONNECTED = "Couldn't connect"
TIMED_OUT = 124  # The exit status of `timeout`, under which each end runs

# iWARP connects only through RDMA CM, and EFA has no reliable connections.
_TRANSPORT_FLAGS = {"iWARP": ("-R",), "efa": ("-c", "SRD")}
# Bytes, iterations, the peak and the average
_ROW = re.compile(r"(?m)^\s*\d+\s+\d+\s+[\d.]+\s+(\d+\.\d+)\s")


def flags(rail: Rail, server: str) -> list[str]:
    """They choose the rail's port, GID and transport, and the family of the address `server`."""
    index = [] if rail.gid_index is None else ["-x", str(rail.gid_index)]
    transport = _TRANSPORT_FLAGS.get(rail.transport or "", ())
    family = ["--ipv6-addr"] if ":" in server else []  # Both ends assume IPv4 otherwise.
    return ["-d", rail.device, "-i", str(rail.port), *index, *transport, *family]


def average_rate(output: str) -> float | None:
    """None unless the test got as far as reporting one."""
    row = _ROW.search(output)
    return float(row[1]) if row else None
