"""Which of a node's adapters are its rails."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from verbena.findings import Finding, InputError, suggest
from verbena.inventory import health
from verbena.inventory.drivers import missing_rdma_module
from verbena.inventory.model import Device, Inventory
from verbena.pools.explain import load_module
from verbena.wording import listing

Link = Literal["roce", "infiniband"]
LINK_NAMES = {"roce": "RoCE", "infiniband": "InfiniBand"}


class Rail(NamedTuple):
    name: str
    pf: Device

    @property
    def interface(self) -> str:
        """The one that pods share."""
        return (self.pf.bond or self.pf.netdevs[0]).name


class Rails(NamedTuple):
    link: Link
    rails: list[Rail]
    left_out: dict[str, str]  # Why, by adapter


def find(inventory: Inventory, link: Link | None, named: Sequence[str]) -> Rails:
    """`named` are interfaces or addresses that the user has chosen. Raises InputError."""
    pfs = [each for each in inventory.devices.values() if each.kind == "pf" and each.is_network]
    left_out = {pf.id: why for pf in pfs if (why := _unusable(pf, inventory))}
    if named:
        chosen = {_named(name, pfs, left_out).id for name in named}
        left_out = {pf.id: "--rails does not name it" for pf in pfs if pf.id not in chosen}
    elif any(pf.id not in left_out and not _lacks_link(pf, inventory) for pf in pfs):
        dark = (pf for pf in pfs if _lacks_link(pf, inventory))
        left_out = {pf.id: "it has no link" for pf in dark} | left_out
    counts = Counter(_link_of(pf) for pf in pfs if pf.id not in left_out)
    if named and len(counts) > 1:
        message, fix = "The rails mix InfiniBand and Ethernet.", "Name the adapters of one fabric."
        raise InputError(Finding("usage", "error", "--rails", message, fix))
    link = link or ("roce" if counts["roce"] > counts["infiniband"] else "infiniband")
    for pf in pfs:
        if _link_of(pf) != link:
            left_out.setdefault(pf.id, f"it is not {LINK_NAMES[link]}")
    # The inventory is in address order, which is the same on servers of one model.
    found = [pf for pf in pfs if pf.id not in left_out]
    reasons = {pf.label: left_out[pf.id] for pf in pfs if pf.id in left_out}
    if not found:
        raise InputError(_no_rails(pfs, reasons, inventory))
    return Rails(link, [Rail(f"rail{n}", pf) for n, pf in enumerate(found)], reasons)


def _unusable(pf: Device, inventory: Inventory) -> str | None:
    if any(each.uplink for each in inventory.devices.values() if pf.id in (each.id, each.parent)):
        return "it carries the node's default route"
    if not pf.rdma_devices:
        return "it has no RDMA device"
    return None if pf.netdevs else "it has no interface"


def _lacks_link(pf: Device, inventory: Inventory) -> bool:
    """One that is merely switched off may well have a cable."""
    fault = health.fault(pf, inventory)
    return bool(fault and fault.cause is health.Cause.NO_LINK)


def _link_of(pf: Device) -> Link:
    layers = {port.link_layer for rdma in pf.rdma_devices for port in rdma.ports}
    return "infiniband" if "InfiniBand" in layers else "roce"


def _named(name: str, pfs: Sequence[Device], unusable: dict[str, str]) -> Device:
    by_name = {key: pf for pf in pfs for key in (pf.id, pf.id.removeprefix("0000:"), pf.label)}
    if (pf := by_name.get(name) or by_name.get(name.lower())) and pf.id not in unusable:
        return pf
    if pf:
        message, fix = f"{name} cannot be a rail: {unusable[pf.id]}.", "Leave it out."
    else:
        message = f"The node has no adapter {name[:64]!r}."
        fix = suggest(name[:64], by_name, "See `verbena devices`.")
    raise InputError(Finding("no-device", "error", "--rails", message, fix))


def _no_rails(pfs: Sequence[Device], reasons: dict[str, str], inventory: Inventory) -> Finding:
    why = listing((f"{name}: {reason}" for name, reason in reasons.items()), 8)
    message = "The node has no adapter that can be a rail" + (f" ({why})." if why else ".")
    fix = "Run this for a node with RDMA adapters. `verbena devices` lists what a node has."
    if module := next(filter(None, (missing_rdma_module(pf, inventory) for pf in pfs)), None):
        fix = load_module(module)
    elif any(_link_of(pf) == "infiniband" and not pf.netdevs for pf in pfs):
        fix = load_module("ib_ipoib")
    return Finding("no-device", "error", "node", message, fix)
