"""The status as tables, or as one JSON document."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from verbena.cli.output import print_findings, print_json, print_table, say
from verbena.cli.output import verdict as sum_up
from verbena.doctor.status import verdict
from verbena.doctor.status.gather import Gathered
from verbena.doctor.status.peers import Peers
from verbena.findings import Finding, has_errors, worst_first
from verbena.kube.objects import Json
from verbena.monitor.status import Interface, NodeStatus, Rail
from verbena.wording import counted

# In capitals, so that they stand out among the rates
_CELLS = {
    "rail-missing": "MISSING",
    "port-down": "DOWN",
    "link-flapping": "FLAPS",
    "link-slow": "SLOW",
    "link-errors": "ERRORS",
    "pcie-degraded": "PCIE",
    "mtu-mismatch": "MTU",
    "firmware-mismatch": "FW",
    "pcie-acs": "ACS",
    "device-unhealthy": "WITHDRAWN",
}


def show(
    gathered: Gathered,
    judged: verdict.Verdict,
    output: str,
    *,
    pods: bool,
    more: Sequence[Finding] = (),
) -> int:
    """Returns the exit status."""
    findings = worst_first([*verdict.findings(gathered, judged), *more])
    if output == "json":
        print_json(document(gathered, judged, pods=pods) | {"findings": findings})
        return int(has_errors(findings))
    say(f"{sum_up(findings)} {_components(gathered)}", hang=0, bold=sum_up(findings))
    tables = [
        _grid(group, judged) for group in judged.groups if any(s.rails for s in group.values())
    ]
    tables += [_pools(gathered), *([_holders(gathered)] if pods else [])]
    for header, rows in tables:
        if rows:
            say()
            print_table(header, rows)
    if pods and not any(node.holders for node in gathered.nodes):
        say()
        say("No pod holds a device.")
    if findings:
        say()
    print_findings(findings)
    return int(has_errors(findings))


def document(gathered: Gathered, judged: verdict.Verdict, *, pods: bool) -> Json:
    nodes = []
    for node in gathered.nodes:
        status = node.status or NodeStatus(version="")
        rails = [msgspec.to_builtins(rail) for rail in status.rails]
        for rail in rails:
            del rail["findings"], rail["podUids"]
        nodes.append(
            {
                "name": node.name,
                "answered": node.status is not None,
                "version": status.version or None,
                "rails": rails,
                "pools": status.pools,
                "findings": worst_first(judged.by_node[node.name]),
            }
        )
    ready, wanted = gathered.controller or (0, 0)
    found = {
        "nodes": nodes,
        "controller": gathered.controller and {"ready": ready, "replicas": wanted},
        "findings": verdict.findings(gathered, judged),
    }
    return found | ({"pods": list(_pods(gathered))} if pods else {})


def _components(gathered: Gathered) -> str:
    answered = sum(node.status is not None for node in gathered.nodes)
    agents = f"{answered:,} of {counted(len(gathered.nodes), 'agent')} answered."
    if not gathered.controller:
        return f"{agents} No controller is installed."
    ready, wanted = gathered.controller
    return f"{agents} The controller has {ready} of {counted(wanted, 'replica')} ready."


Table = tuple[list[str], list[list[str | None]]]


def _grid(group: Peers, judged: verdict.Verdict) -> Table:
    """Nodes whose rows are the same share one."""
    names = {rail.name for status in group.values() for rail in status.rails}
    columns = sorted(names, key=lambda name: (len(name), name))
    alike: dict[tuple[str, ...], list[str]] = {}
    for node, status in group.items():
        rails = {rail.name: rail for rail in status.rails}
        row = tuple(_cell(name, rails.get(name), judged.by_node[node]) for name in columns)
        alike.setdefault(row, []).append(node)
    rows: list[list[str | None]] = [
        [nodes[0] + (f" +{len(nodes) - 1:,}" if nodes[1:] else ""), *row]
        for row, nodes in sorted(alike.items(), key=lambda each: -len(each[1]))
    ]
    return ["NODES", *columns], rows


def _cell(name: str, rail: Rail | None, findings: Sequence[Finding]) -> str:
    codes = {each.code for each in findings if each.subject == name and each.severity != "info"}
    if word := next((word for code, word in _CELLS.items() if code in codes), None):
        return word
    if not rail:
        return "-"
    return "spare" if not rail.up else f"{rail.gbps:g}G" if rail.gbps else "up"


def _pools(gathered: Gathered) -> Table:
    counts: dict[tuple[str, str], Counter[str]] = {}
    for pool in (pool for node in gathered.nodes if node.status for pool in node.status.pools):
        own = {"FREE": pool.free, "HELD": pool.held, "UNHEALTHY": pool.unhealthy}
        total = counts.setdefault((pool.resource, pool.api), Counter())
        total.update(own, NODES=int(any(own.values())))
    columns = ["NODES", "FREE", "HELD", "UNHEALTHY"]
    rows: list[list[str | None]] = [
        [*key, *(f"{counts[key][name]:,}" for name in columns)] for key in sorted(counts)
    ]
    return ["POOL", "API", *columns], rows


def _pods(gathered: Gathered) -> Iterator[Json]:
    known = gathered.pods or {}
    for node in gathered.nodes:
        for holder in node.holders:
            pod = known.get(holder.pod_uid or "")
            yield {"pod": pod and pod.name, "node": node.name} | msgspec.to_builtins(holder)


def _holders(gathered: Gathered) -> Table:
    known, rows = gathered.pods or {}, []
    for node in gathered.nodes:
        for holder in node.holders:
            pod = known.get(holder.pod_uid or "")
            device = holder.device + (" (shared)" if holder.shared else "")
            for interface in holder.interfaces or [Interface(name="")]:
                gid = None if interface.gid_index is None else str(interface.gid_index)
                name = pod.name if pod else holder.pod_uid
                rows.append(
                    [name, node.name, device, holder.rail, interface.address, holder.guid, gid]
                )
    rows.sort(key=lambda row: (row[0] or "", row[3] or ""))
    return ["POD", "NODE", "DEVICE", "RAIL", "ADDRESS", "GUID", "GID"], rows
