"""`verbena doctor pod` and `verbena doctor pair`. They load an HTTP client only when they run."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click
import msgspec

from verbena.cli.cluster import asking, cluster_options, image_option, pod_namespace_option
from verbena.cli.common import host_option, output_option
from verbena.cli.help import Command
from verbena.cli.output import Pasted, Progress, report
from verbena.doctor.pod import examine, rails
from verbena.doctor.probe import Question, answering
from verbena.findings import Finding, Severity, has_errors
from verbena.linux.host import Host
from verbena.wording import counted

if TYPE_CHECKING:
    from verbena.doctor.node_access import Nodes
    from verbena.kube.objects import Json

_container_option = click.option(
    "-c", "--container", metavar="NAME", help="Default: the first that has devices."
)
# A laptop may have no /sys, which --host-root would demand.
_root_option = click.option(
    "--host-root",
    "root",
    default="/",
    envvar="VERBENA_HOST_ROOT",
    help="Where this machine's proc is, if it is the pod's node.",
)


@contextlib.contextmanager
def reaching(
    names: Sequence[str],
    namespace: str | None,
    image: str | None,
    kubeconfig: str | None,
    context: str | None,
    node: str | None = None,
) -> Iterator[tuple["Nodes", list["Json"]]]:
    from verbena.doctor.components import Components
    from verbena.doctor.node_access import Nodes, require_node
    from verbena.doctor.pod_probe import fetch_pod
    from verbena.kube.connection import connect
    from verbena.kube.kubectl import Kubectl

    async def ask() -> tuple["Nodes", list["Json"]]:
        async with connect(kubeconfig, context) as api:
            pods = [await fetch_pod(api, name, namespace) for name in names]
            if node:
                await require_node(api, node)
            kubectl, components = Kubectl(kubeconfig, context), await Components.of(api)
            return Nodes(kubectl, components, image, namespace or api.namespace), pods

    nodes, pods = asking(ask())
    with nodes:
        yield nodes, pods


def _own_host(root: str) -> Host | None:
    return Host(root) if sys.platform == "linux" and os.geteuid() == 0 else None


@click.command(cls=Command, examples=("verbena doctor pod worker-0 -n training",))
@click.argument("name", metavar="POD")
@_container_option
@pod_namespace_option
@_root_option
@image_option
@cluster_options
@output_option
def pod(name: str, container: str | None, root: str, output: str, **access: Any) -> int:
    """Examine a running pod from its node."""
    from verbena.doctor.pod_probe import PodProbe

    with reaching([name], **access) as (nodes, (found,)):
        probe = PodProbe(found, container, _own_host(root), nodes)
        seen = probe.inspect()
    own, usable = rails(seen), [each.name for each in seen.adapters if not each.problem]
    memlock = "unlimited" if seen.memlock is None else f"{seen.memlock // 1024} KiB"
    lines = [
        f"It sees {counted(len(seen.adapters), 'RDMA device')}, and can open "
        f"{', '.join(usable) or 'none'}.",
        f"Locked memory: {memlock}, {'with' if seen.ipc_lock else 'without'} IPC_LOCK, as user "
        f"{seen.user}.",
        *map(str, own),
    ]
    return report(
        list(examine(probe.name, seen)),
        output,
        lines,
        checked="Checked its devices, limits, libraries and interfaces.",
        container=seen,
        rails=own,
    )


@click.command(cls=Command, examples=("verbena doctor pair worker-0 worker-1 --run",))
@click.argument("names", nargs=2, metavar="SERVER CLIENT")
@click.option("--run", is_flag=True, help="Run ib_send_bw in both pods, on every rail.")
@_container_option
@pod_namespace_option
@_root_option
@image_option
@cluster_options
@output_option
def pair(
    names: tuple[str, str], run: bool, container: str | None, root: str, output: str, **access: Any
) -> int:
    """Examine the path between two running pods, on every rail."""
    from verbena.doctor.pair import Pair, links
    from verbena.doctor.pod_probe import PodProbe

    with reaching(names, **access) as (nodes, pods):
        probes = [PodProbe(each, container, _own_host(root), nodes) for each in pods]
        ends = [probe.inspect() for probe in probes]
        findings = [
            f for each, end in zip(probes, ends, strict=True) for f in examine(each.name, end)
        ]
        (served, sent), both, lines = map(rails, ends), Pair(*probes), []
        if len(served) != len(sent) or not served:
            message = f"They have {len(served)} and {len(sent)} usable rails."
            severity: Severity = "warning" if (served and sent) or has_errors(findings) else "error"
            findings.append(
                Finding(
                    "link-mismatch",
                    severity,
                    " and ".join(names),
                    message,
                    "Give both pods the same networks.",
                )
            )
        healthy, found = not has_errors(findings), links(served, sent)
        progress = Progress()
        for number, link in enumerate(found, 1):
            progress(f"Examining rail {number} of {len(found)}")
            link.commands = both.commands(link)
            problems = list(both.examine(link))
            findings += problems
            if run and healthy and not problems:
                findings += both.run(link)
            speed = link.gigabits_per_second
            lines += [
                f"{link.server}  <-  {link.client}" + ("" if speed is None else f": {speed:g} Gb/s")
            ]
            lines += [Pasted(f"  {command}") for command in link.commands]
    lines += [] if run else ["No RDMA packet was sent; --run does that."]
    return report(
        findings,
        output,
        lines,
        checked=f"Checked both pods and {counted(len(found), 'rail')}.",
        rails=found,
    )


@click.command(hidden=True)
@click.argument("question")
@host_option
def probe(question: str, host: Host) -> None:
    """For a doctor on another machine. It answers, then waits for its input to end."""
    try:
        asked = msgspec.json.decode(question, type=Question)
    except msgspec.DecodeError as error:
        raise click.UsageError(f"That is no question of this release: {error}.") from error
    with answering(host, asked) as answer:
        click.echo(msgspec.json.encode(answer))
        sys.stdin.read()
