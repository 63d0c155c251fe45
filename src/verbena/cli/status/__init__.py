"""`verbena status`."""

import asyncio
import io
import tarfile
import time
from pathlib import Path
from typing import NamedTuple

import click

from verbena.cli.cluster import asking, cluster_options
from verbena.cli.common import output_option
from verbena.cli.help import Command, IntRange
from verbena.cli.output import Progress, say
from verbena.cli.status.views import document, show
from verbena.doctor.components import Components
from verbena.doctor.status import verdict
from verbena.doctor.status.archive import Archive, read_gathered
from verbena.doctor.status.dump import MOST_NODES, Dump, chosen_nodes
from verbena.doctor.status.gather import Gathered, gather_nodes, name_pods
from verbena.escaping import json_text
from verbena.findings import Finding, InputError, has_errors
from verbena.kube.api import Api, ApiError
from verbena.kube.connection import connect
from verbena.kube.kubectl import Kubectl
from verbena.wording import counted, listing

_WAIT_SECONDS = 2.0
_WATCH_SECONDS = 5.0


class _Status(NamedTuple):
    components: Components
    gathered: Gathered
    judged: verdict.Verdict


@click.command(
    cls=Command,
    examples=(
        "verbena status",
        "verbena status --pods",
        "verbena status --wait",
        "verbena status --dump report.tar.gz",
    ),
)
@click.option("--pods", is_flag=True, help="Also list each pod's devices, rails and addresses.")
@click.option("--wait", is_flag=True, help="Ask again until there is no error, or --timeout.")
@click.option(
    "--timeout",
    type=IntRange(0),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How long --wait waits.",
)
@click.option("--watch", is_flag=True, help="Print the status again whenever it changes.")
@click.option(
    "--dump",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also write a new .tar.gz for a bug report, with configs, logs and nodes' snapshots.",
)
@click.option(
    "--dump-node",
    "dump_nodes",
    multiple=True,
    metavar="NAME",
    help=f"A node for the dump; repeat for several. Default: up to {MOST_NODES}, the worst first.",
)
@click.option(
    "--from",
    "replayed",
    type=click.Path(path_type=Path),
    metavar="DUMP",
    help="Show a dump's status, and ask no cluster.",
)
@cluster_options
@output_option
def command(
    pods: bool,
    wait: bool,
    timeout: int,
    watch: bool,
    dump: Path | None,
    dump_nodes: tuple[str, ...],
    replayed: Path | None,
    kubeconfig: str | None,
    context: str | None,
    output: str,
) -> int:
    """Show the cluster's nodes, rails and pools, and what is wrong with them.

    It asks every agent through the API server, and exits with status 1 if it finds an error.
    """
    if watch and (wait or dump or output == "json"):
        raise click.UsageError("--watch does not go with --wait, --dump or -o json.")
    if replayed and (wait or watch or dump):
        raise click.UsageError("--from does not go with --wait, --watch or --dump.")
    if dump_nodes and not dump:
        raise click.UsageError("--dump-node needs --dump.")
    if replayed:
        gathered = read_gathered(replayed)
        return show(gathered, verdict.judge(gathered), output, pods=pods)
    if dump and (dump.exists() or not dump.parent.is_dir()):
        raise _unwritable(dump, "It exists already" if dump.exists() else "Its folder is missing")

    async def ask() -> int:
        async with connect(kubeconfig, context) as api:
            if watch:
                await _watch(api, pods=pods)
            deadline = time.monotonic() + (timeout if wait else 0)
            status = await _until_sound(api, deadline, pods=pods or bool(dump))
            more = []
            if dump:
                more = await _dump(api, Kubectl(kubeconfig, context), status, dump, dump_nodes)
            return show(status.gathered, status.judged, output, pods=pods, more=more)

    return asking(ask())


async def _gather(api: Api, *, pods: bool) -> _Status:
    components = await Components.of(api)
    if components.forbidden and not components.agents():
        message = "This account may not list pods, so no agent can be found."
        fix = "Use an account that may list pods in all namespaces."
        raise InputError(Finding("forbidden", "error", "API server", message, fix))
    gathered = await gather_nodes(api, components, holders=pods, progress=Progress())
    judged = verdict.judge(gathered)
    named = verdict.nodes_to_name(gathered, judged)
    await name_pods(api, gathered, named | {node.name for node in gathered.nodes if node.holders})
    return _Status(components, gathered, judged)


async def _until_sound(api: Api, deadline: float, *, pods: bool) -> _Status:
    progress = Progress()
    while True:
        try:
            status = await _gather(api, pods=pods)
            found = verdict.findings(status.gathered, status.judged)
            if not has_errors(found) or time.monotonic() >= deadline:
                return status
            progress(f"Waiting, because of {found[0].code}: {found[0].subject}")
        except ApiError as error:
            if not error.passing or time.monotonic() >= deadline:
                raise
        await asyncio.sleep(_WAIT_SECONDS)


async def _watch(api: Api, *, pods: bool) -> None:
    last = None
    while True:
        try:
            _, gathered, judged = await _gather(api, pods=pods)
        except ApiError as error:
            if not error.passing:
                raise
            say(f"{time.strftime('%X')} The status is unknown: {error}.", err=True)
            last = None
        else:
            if (current := json_text(document(gathered, judged, pods=pods))) != last:
                last = current
                say(time.strftime("%X"), bold=time.strftime("%X"))
                show(gathered, judged, "text", pods=pods)
                say()
        await asyncio.sleep(_WATCH_SECONDS)


async def _dump(
    api: Api, kubectl: Kubectl, status: _Status, path: Path, wanted: tuple[str, ...]
) -> list[Finding]:
    components, gathered, judged = status
    if unknown := [name for name in wanted if name not in components.agents()]:
        raise click.UsageError(f"There is no agent on {listing(unknown)}.")
    nodes = list(dict.fromkeys(wanted)) or chosen_nodes(judged)
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        archive = Archive(tar, gathered)
        archive.add_text(["status.json"], json_text(document(gathered, judged, pods=True)))
        dump = Dump(api, components, kubectl, archive)
        await dump.add(nodes, Progress())
    _write(path, content.getvalue())
    message = (
        f"It has the status of {counted(len(gathered.nodes), 'node')}, and logs and snapshots "
        f"for {listing(nodes) or 'none'}."
    )
    fix = "Look through it before you share it: it names your nodes, pods and addresses."
    return [*dump.findings, Finding("dumped", "info", str(path), message, fix)]


def _write(path: Path, content: bytes) -> None:
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise _unwritable(path, f"It cannot be written: {error.strerror}") from error


def _unwritable(path: Path, cause: str) -> InputError:
    fix = "Name a new file, in a folder that you may write to."
    return InputError(Finding("usage", "error", str(path), f"{cause}.", fix))
