"""What is wrong with a node."""

import os
from collections.abc import Iterator

from verbena import cdi
from verbena.adapters.facts import Facts
from verbena.adapters.preview import preview
from verbena.cni import install
from verbena.doctor import remedies
from verbena.doctor.hostfacts import HostFacts
from verbena.findings import Finding, Severity, worst_first
from verbena.inventory import health
from verbena.inventory.drivers import missing_rdma_module
from verbena.inventory.model import Device, Inventory
from verbena.pools.explain import (
    NO_DEV_NODES,
    NO_NODE,
    RESET_ADAPTER,
    load_module,
    no_dev_nodes,
)
from verbena.pools.matching import Reason
from verbena.pools.selection import missing_modules
from verbena.pools.spec import Config, PoolSpec
from verbena.ports import down, survey
from verbena.wording import listing

_ANY_POOL = PoolSpec(prefix="", name="", selectors=())


def examine(
    inventory: Inventory, facts: HostFacts, config: Config, adapters: Facts | None = None
) -> list[Finding]:
    found = [
        *preview(config, inventory, adapters or Facts()).findings,
        *_dead(inventory),
        *_ports(inventory),
        *_lag_members(inventory),
        *(survey.findings_of(facts.links, inventory, config) if facts.links else ()),
        *_vfs(inventory, facts),
        *_cdi_files(inventory, facts),
        *_runtime(inventory, facts, config),
    ]
    if facts.cni_overwritten:
        found.append(install.overwritten_finding(facts.cni_folder, facts.cni_overwritten))
    if no_dev_nodes(inventory):
        found.append(NO_DEV_NODES)
    elif not any(finding.code == "missing-module" for finding in found):
        found += _modules(inventory)
    if not any(device.rdma_devices for device in inventory.devices.values()):
        fix = (
            "Load the adapter's RDMA driver, such as mlx5_ib or irdma; `verbena devices` lists "
            "the adapters."
        )
        found.append(Finding("no-device", "warning", "node", "The node has no RDMA device.", fix))
    elif inventory.rdma_netns_mode == "exclusive":
        message = (
            "RDMA devices are exclusive to one network namespace: a pod can use only one that "
            "is moved into it."
        )
        fix = (
            "Nothing, if networks chain the rdma plugin or set rdmaIsolation, and no pool is "
            "shared."
        )
        found.append(Finding("rdma-exclusive-mode", "info", "node", message, fix))
    if facts.agent and facts.other_plugins:
        message = (
            f"{listing(facts.other_plugins)} runs beside the Verbena agent, and may offer the same "
            "devices."
        )
        found.append(
            Finding("rival-plugin", "warning", "node", message, "Keep its DaemonSet off this node.")
        )
    return worst_first(found)


def _modules(inventory: Inventory) -> Iterator[Finding]:
    lacking: dict[Reason, list[str]] = {}
    for device in inventory.devices.values():
        for reason in _lacks(device, inventory):
            lacking.setdefault(reason, []).append(device.id)
    has_rdma = any(device.rdma_devices for device in inventory.devices.values())
    for reason, devices in lacking.items():
        if module := reason.actual:
            # A node's management port may be able to do RDMA without being meant to.
            spare = has_rdma and reason.key == "no-rdma" and not module.startswith("mlx")
            message = f"The {module} module is missing: {reason.message}."
            severity: Severity = "info" if spare else "error"
            yield Finding(
                "missing-module", severity, listing(devices), message, load_module(module)
            )
        else:
            message = f"{reason.message[0].upper()}{reason.message[1:]}."
            yield Finding("no-device", "error", listing(devices), message, NO_NODE)


def _lacks(device: Device, inventory: Inventory) -> Iterator[Reason]:
    if device.rdma_devices:
        yield from missing_modules(_ANY_POOL, device, inventory)
    elif device.kind == "pf" and (module := missing_rdma_module(device, inventory)):
        yield Reason("no-rdma", "it has no RDMA device", module)


def _dead(inventory: Inventory) -> Iterator[Finding]:
    """The VFs of a dead PF are not listed again."""
    faults = {name: health.own_fault(device) for name, device in inventory.devices.items()}
    for name, device in inventory.devices.items():
        if (fault := faults[name]) and not faults.get(device.parent or ""):
            message = f"It does not work: {fault.text}."
            yield Finding("adapter-failed", "error", name, message, RESET_ADAPTER)


def _ports(inventory: Inventory) -> Iterator[Finding]:
    adapters = [
        d
        for d in inventory.devices.values()
        if d.kind in ("pf", "soft") and (d.rdma_devices or d.num_vfs) and not health.own_fault(d)
    ]
    faults = {device.id: health.fault(device, inventory, in_place=True) for device in adapters}
    for device in adapters:
        if fault := faults[device.id]:
            fix = down.remedy(device, inventory)
            # A spare port is often left without a cable.
            severity: Severity = "error" if device.num_vfs or all(faults.values()) else "warning"
            yield Finding("port-down", severity, device.id, f"{fault.text}.", fix)


def _lag_members(inventory: Inventory) -> Iterator[Finding]:
    for device in inventory.devices.values():
        bond = health.lag_bond(device, inventory)
        if bond and bond.carrier and not any(netdev.carrier for netdev in device.netdevs):
            name = device.netdevs[0].name
            message = f"{name} has no carrier. RDMA goes on over the rest of {bond.name}."
            yield Finding("port-down", "warning", device.id, message, down.CHECK_CABLE)


def _vfs(inventory: Inventory, facts: HostFacts) -> Iterator[Finding]:
    vfs = [device for device in inventory.devices.values() if device.kind == "vf"]
    if zero := [vf.id for vf in vfs if remedies.has_zero_guid(vf)]:
        message = (
            "The GUID is all zeros, so attaching fails with `GUID is not valid` unless the pod "
            "brings one."
        )
        yield Finding("zero-guid", "warning", listing(zero), message, remedies.ZERO_GUID)
    idle = [
        vf.id
        for vf in vfs
        for port in (port for rdma in vf.rdma_devices for port in rdma.ports)
        if (port.link_layer, port.state, port.phys_state) == ("InfiniBand", "DOWN", "LinkUp")
        if not remedies.has_zero_guid(vf) and not health.problem(vf, inventory)
    ]
    if idle:
        message = (
            "The PF is active and the VF has a GUID, but its port is down. Upstream opensm "
            "cannot activate VFs of ConnectX-4 and later."
        )
        fix = (
            "Use NVIDIA's opensm with `virt_enabled 2`, or UFM; and set "
            '"link_state": "enable" on the network.'
        )
        yield Finding("port-down", "warning", listing(idle), message, fix)
    if leaked := [
        vf.id for vf in vfs if (vf.netdev_away or vf.rdma_away) and vf.id not in facts.assigned
    ]:
        message = (
            "It is in another network namespace, although no device plugin has given it to a "
            "pod. Unless another DRA driver has, it is leaked."
        )
        fix = "Find the namespace with `ip netns list` and `lsns -t net`, and end what keeps it."
        yield Finding("leaked-vf", "warning", listing(leaked), message, fix)


def _cdi_files(inventory: Inventory, facts: HostFacts) -> Iterator[Finding]:
    defined: dict[tuple[str, str], str] = {}
    rewrite = (
        "Restart the plugin that wrote it, before any container starts, or remove the file if "
        "that plugin is gone."
    )
    for file in facts.cdi_files:
        if file.problem:
            yield Finding(
                "bad-cdi",
                "warning",
                file.path,
                f"The runtime ignores it: {file.problem}.",
                "Remove it.",
                file.path,
            )
        for name, nodes in file.nodes.items():
            qualified = f"{file.kind}={name}"
            first = defined.setdefault((os.path.dirname(file.path), qualified), file.path)
            if first != file.path:
                message = (
                    f"{first} defines {file.kind} too, so the runtime resolves neither's devices."
                )
                yield Finding(
                    "cdi-conflict", "error", file.kind, message, "Remove the older file.", file.path
                )
            listed = {
                node
                for node in nodes
                if node.startswith("/dev/infiniband/") and node[-1].isdecimal()
            }
            device = inventory.devices.get(name)
            own = set(device.rdma_node_paths) if device else None
            if wrong := sorted(listed - (inventory.nodes if own is None else own)):
                now = listing(sorted(_short(node) for node in own or () if "uverbs" in node))
                cause = f"the device now has {now}" if now else "there is no such node any more"
                message = f"It gives {name} {listing(map(_short, wrong))}, but {cause}."
                yield Finding("stale-cdi", "error", name, message, rewrite, file.path)


def _short(node: str) -> str:
    return node.rpartition("/")[2]


def _runtime(inventory: Inventory, facts: HostFacts, config: Config) -> Iterator[Finding]:
    if facts.runtime is None:
        return
    pools = config.pools
    uses_cdi = any(pool.use_cdi or pool.isolate or pool.dra for pool in pools)
    uses_cdi |= any(
        file.kind.startswith(f"{cdi.VENDOR}/") or "net-pci" in file.kind for file in facts.cdi_files
    )
    # containerd 2 has both on unless told otherwise, and 1.7 has both off.
    if facts.cdi_enabled is False or (facts.cdi_enabled is None and not facts.nri):
        certain = facts.cdi_enabled is False
        message = (
            f"CDI is {'off' if certain else 'off, if this is containerd 1.7'}; isolation and DRA "
            "need it."
        )
        severity: Severity = "info" if not uses_cdi else "error" if certain else "warning"
        yield Finding(
            "cdi-off",
            severity,
            facts.runtime,
            message,
            "Set `enable_cdi = true` in containerd's config, and restart it.",
        )
    if not facts.nri:
        severity = "warning" if any(pool.memlock or pool.pod_env for pool in pools) else "info"
        message = "NRI is off; the pool keys memlock and podEnv need it."
        yield Finding(
            "nri-off",
            severity,
            facts.runtime,
            message,
            "Turn NRI on in the runtime's config, and restart it.",
        )
    raised = facts.nri and any(pool.memlock for pool in pools)
    if (
        facts.memlock is not None
        and not raised
        and any(d.rdma_devices for d in inventory.devices.values())
    ):
        message = (
            f"Containers inherit its locked-memory limit of {remedies.size(facts.memlock)}, "
            "unless they are root with IPC_LOCK."
        )
        yield Finding("memlock", "warning", facts.runtime, message, remedies.MEMLOCK)
