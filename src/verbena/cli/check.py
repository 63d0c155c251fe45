"""`verbena check`."""

import gc
from functools import partial

import click
from msgspec.structs import replace

from verbena.cli.cluster import asking, cluster_options
from verbena.cli.common import PATH, output_option, prefix_option, to_host
from verbena.cli.help import Command
from verbena.cli.nodes import narrowed, node_options
from verbena.cli.output import Progress, report, verbose
from verbena.doctor.check.objects import Objects
from verbena.doctor.check.run import check
from verbena.documents import Node, Reader
from verbena.documents.limits import CLUSTER
from verbena.findings import Finding, InputError
from verbena.linux.host import Host
from verbena.wording import counted, listing

_EMPTY = Finding(
    "empty", "error", "input", "It holds no object.", "Check that it is the right file."
)


@click.command(
    cls=Command, examples=("verbena check manifests/ pools.yaml", "verbena check --live")
)
@click.argument("paths", nargs=-1, type=PATH, metavar="[FILE|FOLDER|-]...")
@click.option("--live", is_flag=True, help="Check the cluster's objects, with the files' on top.")
@click.option(
    "--host-root",
    "host",
    type=click.Path(exists=True, file_okay=False),
    callback=lambda ctx, param, root: root and to_host(ctx, param, root),
    help="Also match pools against this host or snapshot.",
)
@node_options
@prefix_option
@cluster_options
@output_option
def command(
    paths: tuple[str, ...],
    live: bool,
    host: Host | None,
    resource_prefix: str,
    kubeconfig: str | None,
    context: str | None,
    output: str,
    node_name: str | None = None,
    node_labels: dict[str, str] | None = None,
) -> int:
    """Cross-check pool configs, networks, pods and claims.

    It also reads the objects of the SR-IOV and NVIDIA network operators, and says what it did
    not check. With --live, it reports an agent or a controller that is down.
    """
    live = live or bool(kubeconfig or context)
    if not paths and not live:
        raise click.UsageError("Name files, or use --live for the cluster.")
    gc.disable()  # All that is read is kept to the end, so collecting would only cost time.
    reader = Reader(CLUSTER, last_key_wins=True)
    objects, unusable, progress = Objects(reader), list[Finding](), Progress()
    findings = asking(_load(objects, kubeconfig, context, pods=not paths)) if live else []

    def add(document: Node) -> None:
        objects.add(document)
        progress(f"Read {counted(objects.read.total(), 'object')} so far")

    reader.each(paths, add, lambda error: unusable.extend(error.findings))
    if not (live or objects.read.total() or objects.skipped):
        refusals = (replace(each, severity="error") for each in objects.findings)
        raise InputError(*unusable, *refusals, *([] if unusable or objects.findings else [_EMPTY]))
    of_one_node = host or node_name or node_labels is not None
    narrow = partial(narrowed, name=node_name, labels=node_labels) if of_one_node else None
    findings += check(objects, resource_prefix, host, narrow)
    if objects.skipped:
        parts = (f"{what} ({count:,})" for what, count in objects.skipped.most_common())
        message = f"Not checked: {listing(parts, 1000 if verbose() else 8)}."
        fix = "None, if that is as you expect. Give related objects together, or use --live."
        findings.append(Finding("skipped", "info", "input", message, fix))
    read = {kind: count for kind, count in objects.read.items() if count}
    checked = listing((_kinds(count, kind) for kind, count in read.items()), 12, last=" and ")
    checked = f"Checked {checked or 'nothing'}"
    checked += ", with the host's devices." if host else ", but no host's devices."
    findings = [*unusable, *findings, *reader.warnings]
    status = report(findings, output, checked=checked, read=read, skipped=objects.skipped)
    return 2 if unusable else status


def _kinds(count: int, kind: str) -> str:
    plural = f"{kind[:-1]}ies" if kind.endswith("cy") else f"{kind}es" if kind[-1] == "s" else ""
    return counted(count, kind, plural)


async def _load(
    objects: Objects, kubeconfig: str | None, context: str | None, pods: bool
) -> list[Finding]:
    # Offline use needs no HTTP client.
    from verbena.doctor.check import live
    from verbena.doctor.components import Components
    from verbena.kube.connection import connect

    async with connect(kubeconfig, context) as api:
        forbidden = await live.load(api, objects, pods=pods)
        components = await Components.of(api)
    findings = components.problems()
    if forbidden := [*forbidden, *components.forbidden]:
        message = f"This account may not list {listing(forbidden)}, so they were not checked."
        findings.append(Finding("skipped", "info", "cluster", message, "Use one that may."))
    return findings
