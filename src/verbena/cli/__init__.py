"""The `verbena` command: parse, call, print. One module a subcommand."""

import importlib
import keyword

import click

from verbena import __version__
from verbena.cli.common import run

COMMANDS = (
    "demo",
    "init",
    "import",
    "devices",
    "pools",
    "compare",
    "agent",
    "install-cni",
    "uninstall",
    "device-classes",
    "controller",
    "release-pods",
    "opensm-writer",
    "guids",
    "addresses",
    "fit",
    "check",
    "status",
    "doctor",
    "why",
)


class _LazyGroup(click.Group):
    """Imports only the subcommand that runs, which keeps the agent small and quick to start."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_") + ("_" if keyword.iskeyword(cmd_name) else "")
        module = importlib.import_module(f"verbena.cli.{name}")
        command: click.Command = module.command
        return command


@click.group(
    cls=_LazyGroup,
    epilog="Example: verbena demo",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="verbena")
def verbena() -> None:
    """RDMA, SR-IOV and InfiniBand networking for Kubernetes."""


def main() -> None:
    run(verbena)
