"""What every subcommand shares: options, output and exit status."""

import atexit
import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import click

from verbena.cli.output import VERBOSE, print_findings, print_json, say
from verbena.findings import Finding, InputError, worst_first
from verbena.linux.host import KUBELET_DIR, SHIM_DIR, Host

T = TypeVar("T")
Command = Callable[..., Any]

# Only for the shell's completion: whoever reads the file has the better error.
PATH = click.Path(readable=False)

_FOLDERS = "verbena.folders"


def to_host(ctx: click.Context, param: click.Parameter, root: str) -> Host:
    host = Host(root, **ctx.meta.get(_FOLDERS, {}))
    # A laptop may have no /sys, and be asking about a node.
    if root != "/" and not host.path("/sys").is_dir():
        raise click.BadParameter(
            f"{root} has no sys folder; name the folder that holds the host's sys, dev and proc."
        )
    return host


host_option = click.option(
    "--host-root",
    "host",
    default="/",
    show_default=True,
    type=click.Path(exists=True, file_okay=False),
    envvar="VERBENA_HOST_ROOT",
    callback=to_host,
    help="Where the host's sys, dev, proc and var are.",
)


def _note_folder(ctx: click.Context, param: click.Parameter, folder: str) -> None:
    if not folder.startswith("/"):
        raise click.BadParameter("Give an absolute path, as the host sees it.")
    ctx.meta.setdefault(_FOLDERS, {})[param.name] = os.path.normpath(folder)


def _folder_option(name: str, default: str, text: str) -> Callable[[Command], Command]:
    """It becomes part of the `host` that `host_option` gives."""
    return click.option(
        f"--{name}-dir",
        default=default,
        show_default=True,
        envvar=f"VERBENA_{name.upper()}_DIR",
        show_envvar=True,
        is_eager=True,
        expose_value=False,
        callback=_note_folder,
        metavar="DIR",
        help=text,
    )


kubelet_dir_option = _folder_option("kubelet", KUBELET_DIR, "Kubelet's --root-dir, on the host.")
shim_dir_option = _folder_option(
    "shim", SHIM_DIR, "Where on the host the program for CDI hooks is kept. It must allow exec."
)


def output_option(function: Callable[..., T]) -> Callable[..., T]:
    form = click.option(
        "-o",
        "--output",
        type=click.Choice(["text", "json"]),
        default="text",
        show_default=True,
        help="Output format.",
    )
    verbose = click.option(
        "-v",
        "--verbose",
        is_flag=True,
        expose_value=False,
        callback=lambda ctx, param, given: ctx.meta.update({VERBOSE: given}),
        help="Show more detail in text output.",
    )
    return form(verbose(function))


prefix_option = click.option(
    "--resource-prefix",
    default="intel.com",
    show_default=True,
    help="Prefix for exclusive pools that name none.",
)


def config_options(function: Callable[..., T]) -> Callable[..., T]:
    """`--config a b` works as well as `--config a --config b`."""
    configs = click.option(
        "--config",
        "--config-file",
        "configs",
        multiple=True,
        required=True,
        type=PATH,
        metavar="FILE",
        help="Pool config; repeat for several, or - for standard input.",
    )
    return configs(click.argument("more_configs", nargs=-1, type=PATH, metavar="")(function))


def run(command: click.Command) -> NoReturn:
    """Run `command`, so that unusable input ends in findings and status 2, in either format."""
    status = None
    # Registered first, it runs after the command's own handlers.
    atexit.register(lambda: _skip_library_cleanup(status))
    status = _status_of(command)
    sys.exit(status)


def _skip_library_cleanup(status: int | None) -> None:
    """OpenSSL frees its state at exit, and a thread that still uses it would crash the process."""
    if status is not None and threading.active_count() > 1:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError):
                stream.flush()
        os._exit(status)


def _status_of(command: click.Command) -> int:
    try:
        return command.main(prog_name="verbena", standalone_mode=False) or 0
    except InputError as error:
        if _wants_json(sys.argv):
            print_json({"findings": worst_first(error.findings)})
        else:
            print_findings(error.findings, err=True)
    except click.ClickException as error:
        _show(error)
        if _wants_json(sys.argv):
            fix = "See the command's --help."
            usage = Finding("usage", "error", "command line", error.format_message(), fix)
            print_json({"findings": [usage]})
    except click.Abort:
        return 130
    return 2


def _show(error: click.ClickException) -> None:
    """Click's own message can hold an argument as it was typed, and is not wrapped."""
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
        return
    if isinstance(error, click.UsageError) and error.ctx:
        click.echo(error.ctx.get_usage(), err=True)
        click.echo(f"Try '{error.ctx.command_path} --help' for help.\n", err=True)
    say(f"Error: {' '.join(error.format_message().splitlines())}", err=True)


def _wants_json(argv: list[str]) -> bool:
    """Read the raw arguments, since parsing them may be what failed."""
    return any(
        argument in ("-ojson", "--output=json")
        or (previous in ("-o", "--output") and argument == "json")
        for previous, argument in itertools.pairwise(argv)
    )
