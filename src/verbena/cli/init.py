"""`verbena init`."""

import shlex
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

import click

from verbena.adapters.facts import gather
from verbena.bootstrap import files
from verbena.bootstrap.init import render
from verbena.bootstrap.init.choices import SUBNET, Choices, Cluster, Wishes, choose
from verbena.cli.cluster import asking, cluster_options
from verbena.cli.common import host_option, output_option
from verbena.cli.help import Command, IntRange
from verbena.cli.output import Pasted, print_findings, print_json, say
from verbena.cli.written import check_image, out_option
from verbena.findings import worst_first
from verbena.inventory.scan import scan
from verbena.kube.objects import NETWORK, Json
from verbena.linux.host import Host


def _to_subnet(ctx: click.Context, param: click.Parameter, text: str) -> IPv4Network:
    try:
        subnet = IPv4Network(text.strip())
    except ValueError as error:
        raise click.BadParameter(f"{error}; write it as in {SUBNET}.") from None
    if subnet.is_multicast or subnet.is_loopback or subnet.is_link_local or subnet.prefixlen < 8:
        raise click.BadParameter(f"pods cannot have addresses of all of {subnet}.")
    return subnet


@click.command(
    cls=Command,
    examples=(
        "verbena init --node gpu-07 --image $IMAGE:0.2.0 --out cluster",
        "verbena init --mode shared --out cluster",
    ),
)
@out_option
@click.option("--node", metavar="NAME", help="Look at this node of the cluster, not this machine.")
@click.option(
    "--image",
    callback=check_image,
    help=(
        "Verbena's image, for the chart and the test pods. With --node, the node is examined from "
        "a privileged pod of it, which is deleted afterwards."
    ),
)
@click.option(
    "--mode",
    type=click.Choice(["vfs", "shared", "whole"]),
    help="What a pod gets of each rail: a VF, a share of the adapter, or all of it.",
)
@click.option("--link", type=click.Choice(["roce", "infiniband"]), help="Which fabric to use.")
@click.option("--api", type=click.Choice(["dra", "multus"]), help="How pods ask for the rails.")
@click.option("--rails", default="", metavar="NAME,...", help="The rails' interfaces or addresses.")
@click.option("--vfs", "num_vfs", type=IntRange(1), help="VFs on each rail. Default: up to 8.")
@click.option("--mtu", type=IntRange(68, 65535), help="The rails' MTU. Default: as it is.")
@click.option(
    "--subnet",
    default=str(SUBNET),
    show_default=True,
    callback=_to_subnet,
    help="The addresses to divide among the rails.",
)
@host_option
@cluster_options
@output_option
def command(
    out: Path,
    node: str | None,
    image: str | None,
    rails: str,
    host: Host,
    kubeconfig: str | None,
    context: str | None,
    output: str,
    **wishes: Any,
) -> None:
    """Write the chart's values, networks and two test pods for a node's adapters.

    It changes nothing on the node, and overwrites no file.
    """
    files.require_absent(out, (files.VALUES, files.NETWORKS, files.TEST))
    if node:
        from verbena.cli.doctor.examined import remotely

        examined = remotely(node, image, kubeconfig, context)
        inventory, facts = examined.inventory, examined.adapters
    else:
        inventory = scan(host)
        facts = gather(host, inventory)
    if node or kubeconfig or context:
        cluster = asking(_ask_cluster(kubeconfig, context))
    else:
        cluster = Cluster(None, any(host.path("/etc/cni/net.d").glob("*multus*")))
    named = rails.replace(",", " ").split()
    choices = choose(inventory, facts, cluster, Wishes(rails=named, **wishes))
    written = files.write(out, render.render(choices, image))
    steps = _next_steps(choices, out, image)
    if output == "json":
        chosen = {"mode": choices.mode, "link": choices.link, "api": choices.api}
        print_json(
            {
                "files": written,
                "findings": worst_first(choices.findings),
                "chosen": chosen | {"rails": {rail.name: rail.pf.id for rail in choices.rails}},
                "reasons": choices.reasons,
                "next": steps,
            }
        )
        return
    say(f"Wrote {', '.join(written)}.", hang=0)
    say("Each of these choices has a flag that overrides it:")
    for flag, reason in choices.reasons.items():
        say(f"  {flag:<9} {reason}", hang=10, bold=flag)
    print_findings(choices.findings)
    say()
    say("Next, from Verbena's checkout:")
    for step in steps:
        say(Pasted(f"  {step}"))


async def _ask_cluster(kubeconfig: str | None, context: str | None) -> Cluster:
    from verbena.kube.connection import connect

    async with connect(kubeconfig, context) as api:
        dra = await api.get("/apis/resource.k8s.io/v1", Json)
        multus = await api.get(f"/apis/{NETWORK.api_version}", Json)
    return Cluster(dra is not None, multus is not None)


def _next_steps(choices: Choices, out: Path, image: str | None) -> list[str]:
    values, networks, test = (
        shlex.quote(str(out / name)) for name in (files.VALUES, files.NETWORKS, files.TEST)
    )
    install = f"helm install verbena deploy/chart -n verbena --create-namespace --wait -f {values}"
    return [
        install + ("" if image else " --set image.repository=$IMAGE"),
        f"kubectl apply -f {networks} -f {test}",
        f"kubectl wait --for=condition=Ready --timeout=5m -f {test}",
        f"verbena doctor pair {' '.join(render.PODS)} --run",
    ]
