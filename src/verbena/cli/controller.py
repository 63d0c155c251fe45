"""`verbena controller`."""

import asyncio
import gc
import os
from collections.abc import Callable
from typing import Any

import click

from verbena import logs
from verbena.cli.cluster import cluster_options, multus_namespace_option, namespace_option
from verbena.cli.common import PATH
from verbena.cli.help import Command, FloatRange, IntRange
from verbena.cli.service import address, log_options, metrics_option
from verbena.controller.main import serve
from verbena.controller.settings import Settings, guid_range, ufm_settings
from verbena.kube.connection import connect
from verbena.supervision import until_signal


def _option(*names: str, **settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(*names, show_default=True, show_envvar="envvar" in settings, **settings)


def _seconds(least: float) -> dict[str, Any]:
    return {"type": FloatRange(least, 10**7), "metavar": "SECONDS"}


@click.command(
    cls=Command,
    examples=("verbena controller --backend opensm --namespace verbena",),
    epilog="UFM is named by the variables UFM_ADDRESS, UFM_USERNAME and UFM_PASSWORD.",
)
@_option(
    "--backend",
    type=click.Choice(["none", "ufm", "opensm", "noop"], case_sensitive=False),
    envvar="DAEMON_SM_PLUGIN",
    default="none",
    help="The subnet manager that is told of partitions; noop means none.",
)
@_option(
    "--guid-start",
    envvar="GUID_POOL_RANGE_START",
    metavar="GUID",
    help="The range's first GUID. Default: a range derived from the cluster's identity.",
)
@_option("--guid-end", envvar="GUID_POOL_RANGE_END", metavar="GUID", help="The range's last GUID.")
@_option(
    "--quarantine",
    "quarantine_seconds",
    default=600,
    help="How long a GUID rests before it is used again.",
    **_seconds(1),
)
@_option(
    "--policy",
    "policy_file",
    type=PATH,
    metavar="FILE",
    help="Which namespaces may use which PKeys.",
)
@_option(
    "--resync",
    "resync_seconds",
    envvar="DAEMON_PERIODIC_UPDATE",
    default=30,
    help="How often to look for drift.",
    **_seconds(0.1),
)
@_option("--claims", is_flag=True, help="Give DRA claims GUIDs and partitions too.")
@_option("--placement", is_flag=True, help="Place the pods of jobs that opt in, together.")
@_option("--guids/--no-guids", default=True, help="Without GUIDs, --placement is all that it does.")
@_option("--ufm-timeout", default=30, help="For one call to UFM.", **_seconds(0.1))
@_option("--ufm-insecure", is_flag=True, help="Do not verify UFM's certificate.")
@_option(
    "--absent-writers",
    type=IntRange(0),
    default=0,
    help="How many opensm writers may be down without holding up pods.",
)
@_option(
    "--webhook-address",
    default=":9443",
    metavar="[HOST]:PORT",
    callback=address,
    help="Serve /mutate, /validate, /bind and /place here.",
)
@_option(
    "--webhook-configuration",
    default="verbena",
    metavar="NAME",
    help="The mutating and the validating webhook configuration, whose caBundle to keep.",
)
@_option(
    "--certificate-days",
    type=FloatRange(0, 3650, min_open=True),
    default=90,
    help="The lifetime of its own certificates; they are renewed half-way.",
)
@_option(
    "--tls-cert", type=PATH, metavar="FILE", help="Serve this certificate instead of making one."
)
@_option("--tls-key", type=PATH, metavar="FILE", help="The key of --tls-cert.")
@_option(
    "--lease",
    "lease_seconds",
    type=IntRange(2, 3600),
    default=15,
    metavar="SECONDS",
    help="How long a dead leader is waited for.",
)
@namespace_option
@multus_namespace_option
@cluster_options
@metrics_option
@log_options
def command(
    backend: str,
    guid_start: str | None,
    guid_end: str | None,
    ufm_timeout: float,
    ufm_insecure: bool,
    tls_cert: str | None,
    tls_key: str | None,
    kubeconfig: str | None,
    context: str | None,
    log_level: str,
    log_format: str,
    **others: Any,
) -> None:
    """Give pods InfiniBand GUIDs and partitions, and place jobs."""
    if bool(tls_cert) != bool(tls_key):
        raise click.UsageError("Give both --tls-cert and --tls-key, or neither.")
    of_guids = backend in ("ufm", "opensm") or others["claims"] or others["policy_file"]
    if not others["guids"] and (of_guids or not others["placement"]):
        raise click.UsageError(
            "--no-guids needs --placement, and no --backend, --claims or --policy."
        )
    logs.configure(log_level, as_json=log_format == "json")
    settings = Settings(
        backend="ufm" if backend == "ufm" else "opensm" if backend == "opensm" else "none",
        ufm=ufm_settings(os.environ, ufm_timeout, ufm_insecure) if backend == "ufm" else None,
        guid_range=guid_range(guid_start, guid_end),
        tls_files=(tls_cert, tls_key) if tls_cert and tls_key else None,
        **others,
    )
    name = "_".join(filter(None, map(os.environ.get, ("K8S_NODE", "POD_UID"))))
    api = connect(kubeconfig, context)
    gc.freeze()
    asyncio.run(until_signal(serve(settings, api, name)))
