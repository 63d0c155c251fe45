"""`verbena doctor`."""

import click

from verbena.cli.doctor import log, node, pods

command = click.Group(
    "doctor",
    [node.command, pods.pod, pods.pair, log.command, pods.probe],
    help="Find why RDMA does not work. It changes nothing.",
)
