"""`verbena fit`."""

import gc
from collections import Counter
from collections.abc import Iterator

import click

from verbena.allocator.demand import BUDGET_SECONDS
from verbena.allocator.explain import listing
from verbena.allocator.jobs.placer import JobOutcome, in_turns, place_job
from verbena.allocator.jobs.refusal import with_values
from verbena.allocator.objects import Json
from verbena.allocator.placement import LEFT_OUT, Outcome, Placer
from verbena.allocator.pods import Pod
from verbena.allocator.resources import class_for, is_extended
from verbena.allocator.scenario import Scenario
from verbena.cli.cluster import asking, cluster_options
from verbena.cli.common import PATH, output_option
from verbena.cli.help import Command, FloatRange
from verbena.cli.output import Progress, print_findings, print_json, say, verbose
from verbena.documents import Reader
from verbena.documents.limits import CLUSTER
from verbena.findings import Finding, InputError, worst_first
from verbena.wording import counted

_MOST_COPIES = 20_000
_MOST_IN_FULL = 4
_COLOURS = {"fits": "green", "no-fit": "red", "error": "red", "unknown": "yellow"}


@click.command(
    cls=Command,
    examples=("verbena fit --live job.yaml", "verbena fit cluster.yaml job.yaml --more"),
)
@click.argument("paths", nargs=-1, type=PATH, metavar="[FILE|FOLDER|-]...")
@click.option(
    "--live", is_flag=True, help="Start from the cluster; with no files, place its pending pods."
)
@click.option("--more", is_flag=True, help="Then say how many more of the last pod fit.")
@click.option("--node", metavar="NAME", help="Try this node alone.")
@click.option(
    "--budget",
    type=FloatRange(0, min_open=True),
    default=BUDGET_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="For each pod or job; after that, the verdict is unknown.",
)
@cluster_options
@output_option
def command(
    paths: tuple[str, ...],
    live: bool,
    more: bool,
    node: str | None,
    budget: float,
    kubeconfig: str | None,
    context: str | None,
    output: str,
) -> int:
    """Say where pods fit, or why they do not.

    It places the files' pods and workloads, in order, on the files' Nodes and ResourceSlices. It
    counts DRA claims, device-plugin resources, CPU and memory, and changes nothing.
    """
    live = live or bool(kubeconfig or context)
    if not paths and not live:
        raise click.UsageError("Name files, or use --live for the cluster's pending pods.")
    scenario, reader = Scenario(), Reader(CLUSTER)
    if live:
        asking(load_cluster(scenario, kubeconfig, context))
    reader.each_plain(paths, scenario.add)
    pods = scenario.pods()
    if paths and not pods:
        message = "There is no pod, workload or unallocated claim to place."
        raise InputError(Finding("empty", "error", listing(paths), message, "Add one."))
    gc.freeze()  # The cluster stays, and walking it would stall the first pods.
    placer = Placer(scenario.cluster, budget, node)
    for pod in scenario.placed:
        placer.note(pod)
    outcomes, jobs = _place(placer, pods)
    copies = _copies(placer, pods[-1]) if more and pods else None
    findings = [*reader.warnings, *scenario.warnings, *placer.warnings, *_skipped(scenario, pods)]
    if not scenario.cluster.has_slices and any(pod.claims for pod in pods):
        fix = (
            "Check that the DRA drivers run."
            if live
            else "Add `kubectl get resourceslices -o yaml`, or use --live."
        )
        findings.append(
            Finding("no-slices", "warning", "cluster", "There is no ResourceSlice.", fix)
        )
    if output == "json":
        document: Json = {
            "pods": outcomes,
            "jobs": jobs,
            "findings": worst_first(findings),
            "notChecked": LEFT_OUT,
        }
        document["summary"] = _summary(outcomes)
        print_json(document | ({"more": _more(*copies)} if copies else {}))
    else:
        _print(outcomes, jobs, copies and _more(*copies))
        print_findings(findings)
    return int(any(outcome.verdict != "fits" for outcome in outcomes))


def _place(placer: Placer, pods: list[Pod]) -> tuple[list[Outcome], list[JobOutcome]]:
    outcomes: list[Outcome] = []
    jobs, progress, done = [], Progress(), 0
    for turn in in_turns(pods):
        instances = [each for pod in turn for each in placer.instances(pod)]
        if instances and instances[0].membership:
            job, own = place_job(placer, instances)
            jobs.append(job)
            outcomes += own
        else:
            outcomes += map(placer.place, instances)
        done += len(turn)
        progress(f"Placed {done:,} of {len(pods):,} pods")
    return outcomes, jobs


def _copies(placer: Placer, pod: Pod) -> tuple[Counter[str], Outcome | None]:
    def in_its_job(copy: Pod) -> Outcome:
        return place_job(placer, [copy])[1][0]

    return placer.fill(pod, _MOST_COPIES, in_its_job if pod.membership else None)


async def load_cluster(scenario: Scenario, kubeconfig: str | None, context: str | None) -> None:
    # Offline use needs no HTTP client.
    from verbena.kube.connection import connect
    from verbena.kube.snapshot import allocation_objects, training_runtimes

    async with connect(kubeconfig, context) as api:
        async for each in allocation_objects(api):
            scenario.add_live(each)
        async for each in training_runtimes(api):
            scenario.add_live(each)


def _skipped(scenario: Scenario, pods: list[Pod]) -> Iterator[Finding]:
    if scenario.ignored:
        kinds = listing(f"{count} {kind}" for kind, count in scenario.ignored.most_common())
        message = f"These objects make no pod that Verbena knows of, and were not used: {kinds}."
        yield Finding("skipped", "info", "input", message, "None, unless one should make pods.")
    nodes, classes = scenario.cluster.nodes.values(), scenario.cluster.classes
    asked = {name for requests in {pod.requests for pod in pods} for name, _ in requests}
    uncounted = [
        name
        for name in sorted(asked - {"pods"})
        if not class_for(name, classes)
        if any(not n.allocatable or not (is_extended(name) or name in n.allocatable) for n in nodes)
    ]
    if uncounted:
        message = f"Where a Node does not say what it has, {listing(uncounted)} cannot be counted."
        fix = "Add `kubectl get nodes -o yaml`, or use --live."
        yield Finding(
            "skipped",
            "warning" if any(map(is_extended, uncounted)) else "info",
            "Nodes",
            message,
            fix,
        )


def _summary(outcomes: list[Outcome]) -> str:
    fitting = sum(outcome.verdict == "fits" for outcome in outcomes)
    return (
        f"{fitting:,} of {counted(len(outcomes), 'pod')} {'fits' if len(outcomes) == 1 else 'fit'}"
    )


def _more(nodes: Counter[str], end: Outcome | None) -> Json:
    exact = end is not None and end.verdict == "no-fit"
    return {
        "count": nodes.total(),
        "exact": exact,
        "nodes": nodes,
        "reasons": end.reasons if end else [],
    }


def _print(outcomes: list[Outcome], jobs: list[JobOutcome], more: Json | None) -> None:
    if not outcomes:
        say("No pod that asks for devices is pending.")
        return
    say(f"{_summary(outcomes)}.", bold=_summary(outcomes))
    by_workload: dict[str | None, list[Outcome]] = {}
    for outcome in outcomes:
        by_workload.setdefault(outcome.workload, []).append(outcome)
    for workload, own in by_workload.items() if len(by_workload) > 1 else ():
        say(f"  {workload or 'Other pods'}: {_summary(own)}.")
    for job in jobs:
        if job.verdict == "fits" and (job.values or job.switches):
            under = f" under {listing(job.switches)}" if job.switches else ""
            say(f"{job.name} fits{with_values(job.attribute, job.values)}{under}.", hang=4)
    alike: dict[object, list[Outcome]] = {}
    brief = len(outcomes) > _MOST_IN_FULL and not verbose()
    of_jobs = {tuple(job.reasons) for job in jobs if job.reasons}
    for index, outcome in enumerate(outcomes):
        is_folded = brief or tuple(outcome.reasons) in of_jobs
        key = (outcome.workload, outcome.verdict, *outcome.reasons) if is_folded else index
        alike.setdefault(key, []).append(outcome)
    for group in alike.values():
        _print_group(group)
    if more:
        where = listing(f"{count} on {node}" for node, count in more["nodes"].items())
        amount = f"{'' if more['exact'] else 'At least '}{more['count']} more would fit"
        say(f"{amount}: {where}." if where else f"{amount}.")
        for reason in more["reasons"]:
            say(f"  {reason}")
    say(f"Not checked: {LEFT_OUT}.")


def _print_group(group: list[Outcome]) -> None:
    """Pods with one verdict, for the same reasons."""
    first = group[0]
    names = listing(f"{each.namespace}/{each.name}" for each in group)
    nodes = listing(each.node for each in group if each.node)
    text = f"{names}: {first.verdict}" + (f" on {nodes}" if nodes else "")
    say(text, hang=4, bold=f" {first.verdict}", colour=_COLOURS[first.verdict])
    for claim, allocation in first.allocations.items() if len(group) == 1 else ():
        say(f"  {claim}: {_devices(allocation)}")
    for reason in first.reasons:
        say(f"  {reason}")


def _devices(allocation: Json) -> str:
    groups: dict[str, list[str]] = {}
    for result in allocation.get("devices", {}).get("results", ()):
        groups.setdefault(result["request"], []).append(result["device"])
    for handle in allocation.get("resourceHandles", ()):
        results = handle["structuredData"]["results"]
        groups[handle["driverName"]] = [each["namedResources"]["name"] for each in results]
    return "; ".join(f"{name} = {', '.join(devices)}" for name, devices in groups.items())
