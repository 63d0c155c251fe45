"""`verbena agent`."""

import asyncio
import gc
import os

import click

from verbena import __version__, logs
from verbena.agent.reload import ConfigFiles
from verbena.agent.settings import Settings
from verbena.cli import goflags
from verbena.cli.cluster import cluster_options
from verbena.cli.common import PATH, host_option, kubelet_dir_option, prefix_option, shim_dir_option
from verbena.cli.help import Command, IntRange
from verbena.cli.nodes import labels_option, own_name
from verbena.cli.service import log_options, metrics_option
from verbena.linux import malloc
from verbena.linux.host import Host

# Where the old plugins' DaemonSets mount their ConfigMaps.
_USUAL_CONFIGS = ("/etc/pcidp/config.json", "/k8s-rdma-shared-dev-plugin/config.json")


class _GoStyleCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [p for p in self.get_params(ctx) if isinstance(p, click.Option)]
        names = {
            name[2:]: option.is_flag
            for option in options
            for name in (*option.opts, *option.secondary_opts)
            if name.startswith("--")
        }
        switches = {name for name, is_flag in names.items() if is_flag}
        return super().parse_args(ctx, goflags.translate(args, switches, names.keys() - switches))


@click.command(
    cls=_GoStyleCommand,
    examples=("verbena agent --config pools.yaml --use-cdi --isolate",),
    epilog="The old plugins' flags are accepted too, with one dash or two.",
)
@click.option(
    "--config",
    "--config-file",
    "configs",
    multiple=True,
    type=PATH,
    metavar="FILE",
    help="Pool config; repeat for several. Default: where the old plugins look.",
)
@click.argument("more_configs", nargs=-1, type=PATH, metavar="")
@click.option("--use-cdi", is_flag=True, help="Give containers their devices through CDI.")
@click.option("--isolate", is_flag=True, help="Show containers only their own RDMA devices.")
@click.option(
    "--node-name",
    envvar="NODE_NAME",
    show_envvar=True,
    help="The node's name in the cluster. Default: the host's name.",
)
@labels_option("Labels for the config's nodeSelectors. Default: follow the Node's own.")
@click.option(
    "--manage-adapters",
    is_flag=True,
    help="Create VFs and set MTUs and link states, as the config's adapters declare.",
)
@click.option(
    "--cni-bin-dir",
    default="/opt/cni/bin",
    show_default=True,
    help="Where on the host the CNI plugins are, including the IPAM plugins that claims use.",
)
@click.option(
    "--binding-conditions",
    is_flag=True,
    help="Have the scheduler wait for the controller's answer for each InfiniBand VF of a claim.",
)
@click.option(
    "--network-status",
    is_flag=True,
    help="List claims' interfaces in their pods' network-status, which whereabouts needs.",
)
@click.option(
    "--ipam-namespace",
    envvar="POD_NAMESPACE",
    default="verbena",
    show_default=True,
    show_envvar=True,
    help="Where verbena-ipam keeps the nodes' blocks. It must be the same on every node.",
)
@click.option(
    "--counters/--no-counters",
    default=True,
    show_default=True,
    help="Read the ports' counters for the metrics. Links are judged either way.",
)
@click.option(
    "--pod-labels",
    is_flag=True,
    help="Name pods in the rails' metrics, which anyone who reaches the metrics port can read.",
)
@click.option(
    "--events", is_flag=True, help="Record an Event on the node and the pods of a degraded rail."
)
@click.option(
    "--generation",
    type=IntRange(0),
    help="Ask a running agent of a lower generation to yield, and yield to one of a higher.",
)
@click.option(
    "--started-file",
    type=PATH,
    metavar="FILE",
    help="For a startup probe: made once this agent serves, or waits for one that does not yield.",
)
@click.option("--check-config", is_flag=True, help="Read the config as a start would, and exit.")
@cluster_options
@prefix_option
@host_option
@kubelet_dir_option
@shim_dir_option
@metrics_option
@log_options
@click.version_option(__version__, prog_name="verbena")
def command(
    configs: tuple[str, ...],
    more_configs: tuple[str, ...],
    use_cdi: bool,
    isolate: bool,
    node_name: str | None,
    cni_bin_dir: str,
    binding_conditions: bool,
    network_status: bool,
    ipam_namespace: str,
    check_config: bool,
    kubeconfig: str | None,
    context: str | None,
    resource_prefix: str,
    host: Host,
    metrics_address: tuple[str, int] | None,
    log_level: str,
    log_format: str,
    node_labels: dict[str, str] | None = None,
    manage_adapters: bool = False,
    counters: bool = True,
    pod_labels: bool = False,
    events: bool = False,
    generation: int | None = None,
    started_file: str | None = None,
) -> None:
    """Serve this node's pools to kubelet."""
    paths = configs + more_configs or tuple(filter(os.path.exists, _USUAL_CONFIGS))
    if not paths:
        usual = " nor ".join(_USUAL_CONFIGS)
        raise click.UsageError(f"Name a config with --config; neither {usual} exists.")
    logs.configure(log_level, as_json=log_format == "json")
    settings = Settings(
        host=host,
        configs=paths,
        resource_prefix=resource_prefix,
        use_cdi=use_cdi,
        isolate=isolate,
        metrics_address=metrics_address,
        node_name=node_name or own_name(),
        node_labels=node_labels,
        manage_adapters=manage_adapters,
        counters=counters,
        pod_labels=pod_labels,
        events=events,
        generation=generation,
        started_file=started_file,
        kubeconfig=kubeconfig,
        context=context,
        cni_path=cni_bin_dir,
        binding_conditions=binding_conditions,
        network_status=network_status,
        ipam_namespace=ipam_namespace,
    )
    if check_config:
        ConfigFiles(settings).load()
    else:
        _serve(settings)


def _serve(settings: Settings) -> None:
    # What imports make is never garbage, so no collection need walk it, now or later.
    gc.disable()
    from verbena.agent.main import run

    gc.freeze()
    gc.enable()
    malloc.use_one_arena()
    asyncio.run(run(settings))
