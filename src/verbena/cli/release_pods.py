"""`verbena release-pods`."""

import click

from verbena.cli.cluster import asking, cluster_options
from verbena.cli.common import output_option
from verbena.cli.help import Command
from verbena.cli.output import report
from verbena.controller.placement.release import release_pods
from verbena.kube.connection import connect
from verbena.wording import counted, listing


@click.command(cls=Command, examples=("verbena release-pods --dry-run",))
@click.option("--dry-run", is_flag=True, help="Name the pods, and change nothing.")
@cluster_options
@output_option
def command(dry_run: bool, kubeconfig: str | None, context: str | None, output: str) -> int:
    """Let go of the pods that wait for placement.

    Each gets its claims as its templates have them, and the scheduler places it alone. Turn
    placement off first. Helm runs this command when it does that, or uninstalls.
    """

    async def ask() -> int:
        async with connect(kubeconfig, context) as api:
            pods, findings = await release_pods(api, dry_run=dry_run)
        done = f"{'Would release' if dry_run else 'Released'} {counted(len(pods), 'pod')}"
        return report(
            findings, output, [f"{done}: {listing(pods)}." if pods else f"{done}."], pods=pods
        )

    return asking(ask())
