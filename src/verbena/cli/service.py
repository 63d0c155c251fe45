"""Options of the commands that keep running."""

from collections.abc import Callable

import click

from verbena.logs import LEVELS

# The stock DaemonSets pass 10 for ordinary logs.
_DEBUG_VERBOSITY = 11


def _log_level(ctx: click.Context, param: click.Parameter, level: str) -> str:
    if level.isdecimal():
        return "debug" if int(level) >= _DEBUG_VERBOSITY else "info"
    if level.lower() not in LEVELS:
        raise click.BadParameter(f"use {', '.join(LEVELS)} or a glog verbosity, not {level!r}.")
    return level.lower()


def address(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"write it as HOST:PORT or :PORT, not {text!r}.")
    return host.strip("[]"), int(port)


metrics_option = click.option(
    "--metrics-address",
    metavar="[HOST]:PORT",
    callback=address,
    help="Serve /metrics, /readyz and /healthz here.",
)


def log_options(function: Callable[..., None]) -> Callable[..., None]:
    level = click.option(
        "--log-level",
        default="info",
        show_default=True,
        callback=_log_level,
        help=f"{', '.join(LEVELS)}, or a glog verbosity.",
    )
    form = click.option(
        "--log-format", type=click.Choice(["json", "logfmt"]), default="json", show_default=True
    )
    return level(form(function))
