"""Why nothing arrived in a test, by the rules of `doctor pod`, `doctor pair` and `doctor log`."""

from collections.abc import Iterator

from msgspec.structs import replace

from verbena.doctor import remedies
from verbena.doctor.fabric.perftest import PROGRAM, Outcome
from verbena.doctor.fabric.ports import Port
from verbena.doctor.log.diagnosis import diagnose
from verbena.doctor.log.evidence import Evidence
from verbena.doctor.node_access import Nodes
from verbena.doctor.pair import Link, Pair
from verbena.doctor.pod import Rail, examine, rails
from verbena.doctor.pod_probe import PodProbe
from verbena.findings import Finding

_NO_CAUSE = ("peer-failed", "unexplained", "roce-blocked")  # The last gets plainer words below.
_NCCL_ONLY = ("gid-mismatch",)  # Of a single pod, it is about variables that perftest ignores.


def from_nodes(nodes: Nodes, sender: Port, receiver: Port) -> Finding | None:
    """It looks through both nodes' agents, and blocks. Raises InputError."""
    return next((f for f in _examined(nodes, sender, receiver) if f.severity == "error"), None)


def from_output(outcome: Outcome, sender: Port) -> Finding:
    if outcome.is_unconnected and not outcome.has_no_server:
        message = "The sender cannot connect to the receiver's TCP port, so RDMA is never tried."
        fix = f"Check that the two addresses reach each other on this rail. {remedies.TCP}"
        return Finding("tcp-blocked", "error", "", message, fix)
    evidence = Evidence()
    ends = {"the sender": outcome.sender, "the receiver": outcome.receiver}
    if outcome.has_no_server:  # The sender's words would then blame a firewall.
        del ends["the sender"]
    for name, output in ends.items():
        evidence.scan(name, iter([output.text]))
    found = diagnose(evidence)
    for each in found:
        if each.severity == "error" and each.code not in _NO_CAUSE:
            return each
    # An adapter gives up after seven retries. Soft RoCE goes on, and the rate is then 0.
    if outcome.reported is not None or any(each.code == "roce-blocked" for each in found):
        message = "TCP works, but no RDMA packet is acknowledged."
        fix = remedies.ROCE if sender.rail.gid_kind else remedies.INFINIBAND
        return Finding("roce-blocked", "error", "", message, fix)
    status, text = next((each for each in ends.values() if each.text.strip()), outcome.receiver)
    said = " ".join(text.split())[-200:] or "nothing"
    message = f"{PROGRAM} ended with status {status} before it had a result, and said: {said}"
    fix = "The image needs perftest and `timeout`. Status 124 means that an end waited in vain."
    return Finding("test-failed", "error", "", message, fix)


def _examined(nodes: Nodes, sender: Port, receiver: Port) -> Iterator[Finding]:
    probes, ends = [], []
    for port in (receiver, sender):
        probes.append(probe := PodProbe(port.shell.pod, None, None, nodes))
        # Messages name the node, since the pod will be gone when they are read.
        probe.name = port.shell.pod["spec"]["nodeName"]
        seen = probe.inspect()
        end = next((each for each in rails(seen) if _is_same(each, port.rail)), None)
        for each in examine(probe.name, seen):
            # Beside other rails that work, `doctor pod` only warns of a port that is down.
            if (each.severity == "error" and each.code not in _NCCL_ONLY) or (
                each.code == "port-down" and not end
            ):
                message = f"In the test pod on {probe.name}: {each.message}"
                yield replace(each, severity="error", message=message)
        ends += [end] if end else []
    if len(ends) == 2:
        yield from Pair(*probes).examine(Link(ends[0], ends[1]))


def _is_same(seen: Rail, tested: Rail) -> bool:
    """`doctor pod` names no interface on InfiniBand."""
    same_port = (seen.device, seen.port) == (tested.device, tested.port)
    return same_port and seen.interface in (None, tested.interface)
