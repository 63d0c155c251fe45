"""Dividing a host's devices among pools. The only copy of the rules; it keeps its reasons."""

from collections.abc import Iterator, Mapping

import msgspec

from verbena.inventory import health
from verbena.inventory.model import Device, Inventory
from verbena.pools.matching import Reason, mismatches
from verbena.pools.spec import Config, PoolSpec, Selector

RDMA_CM = "/dev/infiniband/rdma_cm"


class Member(msgspec.Struct, frozen=True):
    device: Device
    selector: Selector  # The one that took it, which decides what it is granted with


class LeftOut(msgspec.Struct, frozen=True):
    device: Device
    selector: Selector  # The one that came closest
    mismatches: tuple[Reason, ...]
    rules: tuple[Reason, ...]  # What would keep it out even if the selector matched

    @property
    def reasons(self) -> tuple[Reason, ...]:
        return self.mismatches + self.rules


class Pool(msgspec.Struct, frozen=True):
    spec: PoolSpec
    members: tuple[Member, ...]
    left_out: tuple[LeftOut, ...]

    @property
    def capacity(self) -> int:
        if self.spec.shared:
            return self.spec.slots if self.members else 0
        return len(self.members)


def select(
    config: Config,
    inventory: Inventory,
    held: Mapping[str, str] | None = None,
    not_ready: Mapping[str, str] | None = None,
) -> tuple[Pool, ...]:
    """The config's pools, in its order. `held` pins devices to the resource that pods hold.

    `not_ready` says why devices of declared adapters may not join a pool yet.
    """
    held = held or {}
    taken = {device: Reason("not-ready", why) for device, why in (not_ready or {}).items()}
    taken |= {
        device: Reason("held", f"a pod holds it as {resource}") for device, resource in held.items()
    }
    pools = {
        spec.resource: _exclusive(spec, inventory, held, taken)
        for spec in config.pools
        if not spec.shared
    }
    # After the exclusive pools, whose VFs they leave out.
    for spec in config.pools:
        if spec.shared:
            pools[spec.resource] = _shared(spec, inventory, taken)
    return tuple(pools[spec.resource] for spec in config.pools)


def missing_modules(spec: PoolSpec, device: Device, inventory: Inventory) -> Iterator[Reason]:
    """The nodes that an RDMA device lacks. Each reason's `actual` is the module to load, if any."""

    def absent(node: str | None) -> bool:
        return f"/dev/infiniband/{node}" not in inventory.nodes

    def lacks(kind: str, module: str, its_class: str) -> Reason:
        if its_class in inventory.rdma_classes:
            return Reason("nodes", f"it has no {kind} node, although {module} is loaded")
        return Reason("nodes", f"it has no {kind} node", module)

    ports = [port for rdma in device.rdma_devices for port in rdma.ports]
    if any(absent(rdma.uverbs) for rdma in device.rdma_devices):
        yield lacks("uverbs", "ib_uverbs", "infiniband_verbs")
    # Only InfiniBand has a use for management datagrams.
    if not spec.verbs_only and any(p.link_layer == "InfiniBand" and absent(p.umad) for p in ports):
        yield lacks("umad", "ib_umad", "infiniband_mad")
    # An adapter with a transport of its own, such as EFA, has no use for the connection manager.
    own_transport = ports and all(port.link_layer == "Unknown" for port in ports)
    if RDMA_CM not in inventory.nodes and not own_transport:
        yield Reason("nodes", f"the host has no {RDMA_CM}", "rdma_ucm")


def _exclusive(
    spec: PoolSpec, inventory: Inventory, held: Mapping[str, str], taken: dict[str, Reason]
) -> Pool:
    """Adds to `taken` what later pools may not have."""
    members, left_out = [], []
    for device in inventory.devices.values():
        pinned = held.get(device.id) == spec.key
        if not pinned and not _is_candidate(spec, device):
            continue
        selector, failed = _closest(spec, device, inventory)
        rules = tuple(_exclusive_rules(spec, selector, device))
        if pinned or not (failed or rules or device.id in taken):
            members.append(Member(device, selector))
            taken.setdefault(device.id, Reason("taken", f"{spec.resource} takes it"))
            continue
        if device.id in taken:
            rules += (taken[device.id],)
        elif not rules and all(reason.unknown for reason in failed):
            message = f"it is withheld, since it may belong to {spec.resource}"
            taken[device.id] = Reason("withheld", message)
        left_out.append(LeftOut(device, selector, failed, rules))
    return Pool(spec, tuple(members), tuple(left_out))


def _shared(spec: PoolSpec, inventory: Inventory, taken: Mapping[str, Reason]) -> Pool:
    members, left_out = [], []
    for device in inventory.devices.values():
        if not _is_candidate(spec, device):
            continue
        selector, failed = _closest(spec, device, inventory)
        rules = tuple(_shared_rules(spec, device, inventory, taken))
        if failed or rules:
            left_out.append(LeftOut(device, selector, failed, rules))
        else:
            members.append(Member(device, selector))
    return Pool(spec, tuple(members), tuple(left_out))


def _is_candidate(spec: PoolSpec, device: Device) -> bool:
    if device.kind == "sf" or spec.device_type == "auxNetDevice":
        return device.kind == "sf" and spec.device_type == "auxNetDevice"
    accelerator = (device.pci_class or "").startswith("12")
    return accelerator == (spec.device_type == "accelerator")


def _closest(
    spec: PoolSpec, device: Device, inventory: Inventory
) -> tuple[Selector, tuple[Reason, ...]]:
    """The first selector that matches, or else the one with the fewest certain mismatches."""
    attempts = [
        (selector, tuple(mismatches(selector, device, inventory, shared=spec.shared)))
        for selector in spec.selectors
    ]
    if len(attempts) == 1:
        return attempts[0]
    return min(attempts, key=lambda a: (sum(not reason.unknown for reason in a[1]), len(a[1])))


def _exclusive_rules(spec: PoolSpec, selector: Selector, device: Device) -> Iterator[Reason]:
    if device.driver is None:
        yield Reason("unbound", "no driver is bound to it")
    if unreadable := device.unreadable & {"pci_class", "num_vfs"}:
        # Handing out a PF that turns out to have VFs would take them all down.
        yield Reason("unreadable", f"its {' and '.join(sorted(unreadable))} could not be read")
    if device.num_vfs and spec.device_type == "netDevice":
        yield Reason("has-vfs", f"it is a PF with {device.num_vfs} VFs")
    if device.kind == "soft" and not selector.is_rdma:
        yield Reason("soft", "it is a soft RDMA device, which needs isRdma")
    if device.uplink and not spec.allow_uplink:
        yield Reason("uplink", f"it carries the node's default route ({device.uplink})")


def _shared_rules(
    spec: PoolSpec, device: Device, inventory: Inventory, taken: Mapping[str, Reason]
) -> Iterator[Reason]:
    beneath = inventory.parent_of(device) if device.kind == "soft" else None
    for owner in (device, beneath):
        if owner and owner.kind != "pf" and owner.id in taken:
            yield taken[owner.id]
    if device.driver is None:
        yield Reason("unbound", "no driver is bound to it")
    elif not device.rdma_devices:
        dead = health.own_fault(device)
        yield Reason("dead", dead.text) if dead else Reason("no-rdma", "it has no RDMA device")
    else:
        yield from missing_modules(spec, device, inventory)
        if inventory.rdma_netns_mode == "exclusive":
            yield Reason("netns-mode", "exclusive RDMA mode keeps it out of pods' namespaces")
