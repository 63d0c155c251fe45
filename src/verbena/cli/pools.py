"""`verbena pools`."""

from collections.abc import Iterable

import click

from verbena.adapters.facts import Facts, gather
from verbena.adapters.plan import Plan
from verbena.adapters.preview import preview
from verbena.cli.cluster import cluster_options, node_option
from verbena.cli.common import config_options, host_option, output_option, prefix_option
from verbena.cli.help import Command
from verbena.cli.nodes import narrowed, node_options
from verbena.cli.output import print_findings, print_json, say, verbose, verdict
from verbena.findings import has_errors, worst_first
from verbena.inventory import health
from verbena.inventory.model import Device, Inventory
from verbena.inventory.scan import scan
from verbena.linux.host import Host
from verbena.pools.config import load_config
from verbena.pools.selection import Pool
from verbena.wording import counted, listing


@click.command(
    cls=Command,
    examples=(
        "verbena pools --config pools.yaml",
        "kubectl verbena pools --config pools.yaml --node gpu-07",
    ),
)
@config_options
@click.option(
    "--all", "show_all", is_flag=True, help="As -v, and name every device, however many are alike."
)
@node_options
@prefix_option
@host_option
@node_option
@cluster_options
@output_option
def command(
    configs: tuple[str, ...],
    more_configs: tuple[str, ...],
    show_all: bool,
    resource_prefix: str,
    host: Host,
    node: str | None,
    kubeconfig: str | None,
    context: str | None,
    output: str,
    node_name: str | None = None,
    node_labels: dict[str, str] | None = None,
) -> int:
    """Show what each pool takes from a node, and how its adapters would change.

    With -v, it also says why each other device is left out.
    """
    config, findings = load_config(configs + more_configs, resource_prefix=resource_prefix)
    if node:
        from verbena.cli.doctor.examined import labels_of, remotely

        examined = remotely(node, None, kubeconfig, context)
        inventory, facts = examined.inventory, examined.adapters
        if config.needs_labels and node_labels is None:
            node_labels = labels_of(node, kubeconfig, context)
    else:
        inventory = scan(host, ddp=config.needs_ddp)
        facts = gather(host, inventory) if config.adapters else Facts()
    config, left_out = narrowed(config, node or node_name, node_labels)
    pools, plans, expected, explained = preview(config, inventory, facts)
    findings += left_out + explained
    if output == "json":
        described = [_describe(pool, inventory, expected) for pool in pools]
        adapters = [_describe_plan(plan) for plan in plans]
        print_json({"pools": described, "adapters": adapters, "findings": worst_first(findings)})
    else:
        taken = {member.device.id for pool in pools for member in pool.members}
        say(
            f"{verdict(findings)} Matched {counted(len(pools), 'pool')} against "
            f"{counted(len(inventory.devices), 'device')}; they take {len(taken)}.",
            hang=0,
        )
        for pool in pools:
            _print_pool(
                pool, inventory, len(inventory.devices) if show_all else 3, show_all or verbose()
            )
            if (count := expected.get(pool.spec.resource)) is not None:
                say(f"  {counted(count, 'device')} once the adapters are as declared")
        _print_plans(plans)
        say(
            ""
            if show_all or verbose()
            else "Add -v to see each pool's devices, and why it leaves the others out."
        )
        print_findings(findings)
    return int(has_errors(findings))


def _problems(pool: Pool, inventory: Inventory) -> dict[str, str]:
    return health.problems((member.device for member in pool.members), inventory)


def _describe_plan(plan: Plan) -> dict[str, object]:
    return {
        "id": plan.pf.id,
        "rail": plan.entry and plan.entry.rail,
        "changes": list(plan.steps()),
        "withdrawn": [device.id for device in plan.affected() if device.kind == "vf"],
    }


def _print_plans(plans: list[Plan]) -> None:
    groups: dict[str, list[str]] = {}
    for plan in plans:
        if steps := listing(plan.steps(), 8, last=" and "):
            waits = any(device.kind == "vf" for device in plan.must_be_free())
            steps += ", once no pod has those VFs" if waits else ""
            groups.setdefault(steps, []).append(plan.pf.label)
    if groups:
        say("With --manage-adapters, the agent would change these adapters:")
    elif any(plan.entry and plan.entry.changes_adapter for plan in plans):
        say("The agent would change no adapter.")
    for steps, names in groups.items():
        say(f"  {', '.join(names)}: {steps}")


def _describe(pool: Pool, inventory: Inventory, expected: dict[str, int]) -> dict[str, object]:
    return {
        "resource": pool.spec.resource,
        "shared": pool.spec.shared,
        "capacity": pool.capacity,
        "devices": [member.device.id for member in pool.members],
        "expectedDevices": expected.get(pool.spec.resource, len(pool.members)),
        "unhealthy": _problems(pool, inventory),
        "leftOut": [{"id": entry.device.id, "reasons": entry.reasons} for entry in pool.left_out],
    }


def _print_pool(pool: Pool, inventory: Inventory, most: int, detailed: bool) -> None:
    size = counted(len(pool.members), "adapter" if pool.spec.shared else "device")
    size = f"{counted(pool.capacity, 'slot')} on {size}" if pool.spec.shared else size
    if pool.members and not detailed:
        adapters = (inventory.parent_of(m.device) or m.device for m in pool.members)
        size += f" ({listing(adapter.label for adapter in adapters)})"
    if detailed:
        say()
    say(f"{pool.spec.resource}: {size}", bold=pool.spec.resource)
    if pool.members and detailed:
        say(f"  takes     {listing((_label(m.device) for m in pool.members), most)}", hang=10)
    problems = _problems(pool, inventory)
    _print_groups("unhealthy", ((device, (why,)) for device, why in problems.items()), most)
    if detailed:
        left_out = ((e.device.id, tuple(r.message for r in e.reasons)) for e in pool.left_out)
        _print_groups("left out", left_out, most)


def _print_groups(title: str, entries: Iterable[tuple[str, tuple[str, ...]]], most: int) -> None:
    groups: dict[tuple[str, ...], list[str]] = {}
    for device, reasons in entries:
        groups.setdefault(reasons, []).append(device)
    for reasons, devices in groups.items():
        say(f"  {title:<9} {listing(devices, most)}", hang=10)
        for reason in reasons:
            say(f"{'':14}{reason}")


def _label(device: Device) -> str:
    return f"{device.id} ({device.netdevs[0].name})" if device.netdevs else device.id
