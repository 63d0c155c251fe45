"""What to set up on the rails, and why."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network
from typing import Literal, NamedTuple

from verbena.adapters.facts import Facts
from verbena.bootstrap.init import rails
from verbena.bootstrap.init.rails import LINK_NAMES, Link, Rail
from verbena.findings import Finding, InputError
from verbena.inventory.model import Inventory
from verbena.wording import counted, listing

Mode = Literal["vfs", "shared", "whole"]
Api = Literal["dra", "multus"]

# Set aside for benchmarks (RFC 2544), so it is seldom in use
SUBNET = IPv4Network("198.18.0.0/15")

_VFS = 8
_SLOTS = 63
_SMALLEST_PREFIX = 28


class Wishes(NamedTuple):
    """The flags. None leaves it to what is seen."""

    mode: Mode | None = None
    link: Link | None = None
    api: Api | None = None
    rails: Sequence[str] = ()
    num_vfs: int | None = None
    mtu: int | None = None
    subnet: IPv4Network = SUBNET


class Cluster(NamedTuple):
    """None is not known."""

    serves_dra: bool | None
    has_multus: bool


class Choices(NamedTuple):
    link: Link
    mode: Mode
    api: Api
    rails: list[Rail]
    subnets: dict[str, str]  # By rail
    num_vfs: dict[str, int]  # By rail, for those whose VFs Verbena is to make
    mtus: dict[str, int]  # By rail, for those whose MTU it is to set
    slots: int
    exclusive_rdma: bool
    reasons: dict[str, str]  # By the flag that overrides each choice
    findings: list[Finding]


def choose(inventory: Inventory, facts: Facts, cluster: Cluster, wishes: Wishes) -> Choices:
    """Raises InputError."""
    link, found, left_out = rails.find(inventory, wishes.link, wishes.rails)
    exclusive = inventory.rdma_netns_mode == "exclusive"
    mode, why_mode = _mode(found, exclusive, wishes)
    api, why_api = _api(cluster, wishes.api)
    # Another program's VFs are used as they are.
    own = [rail for rail in found if not rail.pf.num_vfs or rail.pf.id in facts.records]
    usual = min(_VFS, *(rail.pf.total_vfs for rail in found))
    num_vfs = {rail.name: wishes.num_vfs or usual for rail in own if mode == "vfs"}
    if mode == "vfs":
        why_mode += _about_vfs(num_vfs, [rail.pf.label for rail in found if rail not in own])
    mtus = {}
    for rail in own:
        # A new VF does not inherit its PF's larger MTU.
        now = rail.pf.netdevs[0].mtu or 0
        kept = now if mode == "vfs" and link == "roce" and now > 1500 else None
        if mtu := wishes.mtu or kept:
            mtus[rail.name] = mtu
    named = listing((f"{rail.name} is {rail.pf.label}" for rail in found), 16, last=" and ")
    reasons = {
        "--rails": f"In PCI order, {named}.{_left_out(left_out)}",
        "--link": f"{LINK_NAMES[link]}, which is the rails' link layer.",
        "--mode": why_mode,
        "--api": why_api,
        "--subnet": f"Each rail gets a part of {wishes.subnet}, which nothing else may use.",
    }
    subnets, slots = _subnets(found, wishes.subnet), _slots(found)
    findings = list(_doubts(link, mode, api, cluster, wishes, len(own) < len(found)))
    return Choices(
        link, mode, api, found, subnets, num_vfs, mtus, slots, exclusive, reasons, findings
    )


def _mode(found: Sequence[Rail], exclusive: bool, wishes: Wishes) -> tuple[Mode, str]:
    without = listing(rail.pf.label for rail in found if not rail.pf.total_vfs)
    bonded = listing(rail.pf.label for rail in found if rail.pf.bond)
    with_vfs = listing(rail.pf.label for rail in found if rail.pf.num_vfs)
    wanted = wishes.mode or ("vfs" if wishes.num_vfs else None)
    fewest = min(rail.pf.total_vfs for rail in found)
    if wanted == "vfs" and fewest < (wishes.num_vfs or 1):
        fix = (
            "Raise sriov_totalvfs in the firmware and reboot, ask for fewer, or use --mode shared."
        )
        raise _refusal(f"A rail's adapter can have at most {counted(fewest, 'VF')}.", fix)
    if wanted == "shared" and exclusive:
        fix = "Set `options ib_core netns_mode=1` in /etc/modprobe.d and reboot, or use VFs."
        raise _refusal("The node's RDMA mode is exclusive, so pods cannot share an adapter.", fix)
    if wanted == "whole" and (with_vfs or bonded):
        message = f"{with_vfs or bonded} has VFs or is in a bond, so it cannot move into a pod."
        raise _refusal(message, "Use --mode vfs or --mode shared.")
    if wishes.num_vfs and wanted != "vfs":
        raise _refusal("--vfs is only for --mode vfs.", "Leave one of the two out.")
    if wanted:
        kind = {"vfs": "VFs", "shared": "Shared adapters", "whole": "Whole adapters"}[wanted]
        return wanted, f"{kind}, as you asked."
    if not without and (exclusive or not bonded):
        return "vfs", "VFs, since every rail has SR-IOV."
    cause = f"{without} has no SR-IOV" if without else f"{bonded} is in a bond"
    if not exclusive:
        return "shared", f"Shared adapters, since {cause}."
    mode, _ = _mode(found, exclusive, wishes._replace(mode="whole"))
    return mode, f"Whole adapters, since {cause} and the RDMA mode is exclusive."


def _about_vfs(num_vfs: dict[str, int], kept: Sequence[str]) -> str:
    text = f" Verbena creates {max(num_vfs.values())} on each adapter (--vfs)." if num_vfs else ""
    return text + (f" The VFs that {listing(kept)} has are used as they are." if kept else "")


def _left_out(reasons: dict[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(name)
    return "".join(f" Left out {listing(names)}: {why}." for why, names in by_reason.items())


def _api(cluster: Cluster, wanted: Api | None) -> tuple[Api, str]:
    if wanted:
        return wanted, f"{'DRA' if wanted == 'dra' else 'Multus'}, as you asked."
    if cluster.serves_dra:
        return "dra", "DRA, which the cluster serves. It needs no Multus."
    if cluster.has_multus:
        return "multus", "Multus, which is installed."
    if cluster.serves_dra is None:
        return "dra", "DRA, since the node has no Multus. It needs Kubernetes 1.34 or later."
    return "multus", "Multus, since the cluster does not serve DRA's version v1."


def _subnets(found: Sequence[Rail], whole: IPv4Network) -> dict[str, str]:
    bits = (len(found) - 1).bit_length()
    if whole.prefixlen + bits > _SMALLEST_PREFIX:
        message = f"{whole} is too small for {counted(len(found), 'rail')}."
        fix = f"Give a /{_SMALLEST_PREFIX - bits} or larger."
        raise InputError(Finding("usage", "error", "--subnet", message, fix))
    return {rail.name: str(part) for rail, part in zip(found, whole.subnets(bits), strict=False)}


def _slots(found: Sequence[Rail]) -> int:
    """As many pods as the smallest GID table has room for, beside the node itself."""
    ports = (port for rail in found for rdma in rail.pf.rdma_devices for port in rdma.ports)
    room = [port.room_for_pods for port in ports if port.room_for_pods is not None]
    return max(min([_SLOTS, *room]), 1)


def _doubts(
    link: Link, mode: Mode, api: Api, cluster: Cluster, wishes: Wishes, has_foreign_vfs: bool
) -> Iterator[Finding]:
    if api == "dra" and cluster.serves_dra is False:
        message = (
            "The cluster does not serve resource.k8s.io/v1, which the networks are written for."
        )
        fix = "Upgrade to Kubernetes 1.34, or use --api multus."
        yield Finding("prerequisite", "warning", "cluster", message, fix)
    if api == "multus" and not cluster.has_multus:
        message = "The networks need Multus, which was not found."
        yield Finding("prerequisite", "warning", "cluster", message, "Install Multus first.")
    if has_foreign_vfs and (wishes.num_vfs or wishes.mtu):
        message = "--vfs and --mtu were not applied to adapters that have another program's VFs."
        fix = "To take those over, give their entries numVfs, mtu and `adopt: true`."
        yield Finding("adapter-foreign", "warning", "node", message, fix)
    if (link, mode) == ("infiniband", "vfs"):
        message = "InfiniBand VFs come up only if the subnet manager has virtualization on."
        fix = "Use UFM, or NVIDIA's opensm with `virt_enabled 2`. Otherwise use --mode shared."
        yield Finding("prerequisite", "info", "fabric", message, fix)
    if mode == "whole":
        message = "Each test pod takes all of a node's rails."
        yield Finding("prerequisite", "info", "cluster", message, "Run the test on two nodes.")


def _refusal(message: str, fix: str) -> InputError:
    return InputError(Finding("usage", "error", "--mode", message, fix))
