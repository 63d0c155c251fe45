"""`verbena install-cni`."""

from pathlib import Path

import click

from verbena.cni import install


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--restore", is_flag=True, help="Remove the shim, and put back what it replaced.")
def command(folder: Path, restore: bool) -> None:
    """Install the shim in DIR as sriov, ib-sriov, rdma and ipoib."""
    for line in install.restore(folder) if restore else install.install(folder):
        click.echo(line)
