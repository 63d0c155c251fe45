"""Why a declared adapter is left as it is, each with its remedy."""

from collections.abc import Iterator, Sequence

from verbena.adapters.facts import OPERATOR, OPERATOR_BOOT_CONFIG, VFIO, Facts, PfFacts
from verbena.findings import Finding, Severity
from verbena.inventory.model import STUCK, Device, Inventory
from verbena.pools.explain import load_module
from verbena.pools.spec import AdapterSpec
from verbena.wording import counted

_MELLANOX = "15b3"


def name_of(pf: Device) -> str:
    return f"{pf.netdevs[0].name} ({pf.id})" if pf.netdevs else pf.id


def unusable(pf: Device, entry: AdapterSpec) -> Finding | None:
    """Every change goes through the PF's interface."""
    if pf.netdevs and not pf.unreadable & {STUCK, "num_vfs", "total_vfs", "netdevs", "uplink"}:
        return None
    if pf.netdev_away:
        cause, fix = "is in a pod", "Nothing: it is changed once that pod has ended."
    elif pf.unreadable:
        cause, fix = "cannot be read", "Look for a firmware or PCI error in `dmesg`."
    elif any(port.link_layer == "InfiniBand" for r in pf.rdma_devices for port in r.ports):
        cause = "has no IPoIB interface"
        fix = load_module("ib_ipoib")
    else:
        cause, fix = "has no interface", "Load its driver, or wait until that has started."
    return _finding("adapter-unchanged", pf, entry, f"It {cause}.", fix, "warning")


def of(
    pf: Device, vfs: Sequence[Device], entry: AdapterSpec, facts: Facts, *, is_ours: bool
) -> list[Finding]:
    """`is_ours` says that it has no VFs, or that the agent has made or adopted them."""
    if uplink := next((each.uplink for each in (pf, *vfs) if each.uplink), None):
        message = f"It carries the node's default route ({uplink}), so it is never changed."
        fix = "Narrow the entry's selectors."
        return [_finding("uplink", pf, entry, message, fix, "warning")]
    own = facts.pfs.get(pf.id, PfFacts())
    if manager := _other_manager(pf, entry, facts, own, is_ours):
        return [_finding("adapter-foreign", pf, entry, *manager)]
    return [*_too_few_vfs(pf, entry), *_vfio(pf, entry, facts, own), *_bond(pf, entry)]


def rdma_mode(pf: Device, entry: AdapterSpec, inventory: Inventory) -> Iterator[Finding]:
    """It keeps nothing else from being changed."""
    mode = inventory.rdma_netns_mode
    if entry.rdma_mode and mode and mode != entry.rdma_mode:
        message = f"The node's RDMA namespace mode is {mode}, and {entry.rdma_mode} is declared."
        fix = (
            f"Write `options ib_core netns_mode={int(entry.rdma_mode == 'shared')}` to "
            "/etc/modprobe.d/ib_core.conf, rebuild the initramfs if it has ib_core, and reboot."
        )
        yield Finding(
            "rdma-mode", "error", "node", message, fix, entry.place.file, entry.place.line
        )


def _other_manager(
    pf: Device, entry: AdapterSpec, facts: Facts, own: PfFacts, is_ours: bool
) -> tuple[str, str] | None:
    if facts.operator_runs:
        fix = "Keep its config daemon off this node; see docs/guides/operators.md."
        return f"{OPERATOR} runs on this node, and would undo any change.", fix
    if facts.device_plugin_runs and pf.num_vfs:
        message = "sriov-network-device-plugin runs here, so its VFs cannot be withdrawn."
        return message, "Keep that plugin off this node."
    if own.in_operator_boot_config:
        fix = f"Disable its sriov-config services, and remove {OPERATOR_BOOT_CONFIG}."
        return f"{OPERATOR} configures it at each boot.", fix
    if pf.switchdev:
        fix = "Leave numVfs, mtu and linkState out for it. Pools can still offer its VFs."
        return "It is in switchdev mode, which another program manages.", fix
    adopt = "Stop whatever else manages it, and then add `adopt: true` to its entry."
    if entry.adopt:
        return None
    if not is_ours:
        return f"It has {counted(pf.num_vfs, 'VF')} that Verbena did not make.", adopt
    return (f"{OPERATOR} has managed it.", adopt) if own.recorded_by_operator else None


def _too_few_vfs(pf: Device, entry: AdapterSpec) -> Iterator[Finding]:
    wanted = entry.num_vfs or 0
    if wanted <= pf.total_vfs:
        return
    message = f"It is to have {counted(wanted, 'VF')}, and its sriov_totalvfs is {pf.total_vfs}."
    fix = "Raise the limit with its vendor's firmware tool, turn SR-IOV on in the BIOS, and reboot."
    if pf.vendor == _MELLANOX:
        fix = f"Run `mstconfig -d {pf.id} set SRIOV_EN=1 NUM_OF_VFS={wanted}`, and reboot."
    if pf.total_vfs:
        fix += f" Or declare at most {pf.total_vfs}."
    yield _finding("too-few-vfs", pf, entry, message, fix)


def _vfio(pf: Device, entry: AdapterSpec, facts: Facts, own: PfFacts) -> Iterator[Finding]:
    if entry.vfio and not own.has_iommu:
        fix = (
            "Turn VT-d or AMD-Vi on in the BIOS, add `intel_iommu=on iommu=pt` to the kernel's "
            "command line, and reboot."
        )
        yield _finding("no-iommu", pf, entry, f"{VFIO} needs an IOMMU, and it has none.", fix)
    if entry.vfio and not facts.vfio_loaded:
        message = f"VFs are declared for {VFIO}, which is not loaded."
        fix = f"Run `modprobe {VFIO}`, and name it in /etc/modules-load.d/vfio.conf."
        yield _finding("missing-module", pf, entry, message, fix)


def _bond(pf: Device, entry: AdapterSpec) -> Iterator[Finding]:
    if pf.bond and (entry.mtu not in (None, pf.netdevs[0].mtu) or entry.up is False):
        message = f"Its MTU and link state belong to the bond {pf.bond.name}."
        fix = f"Set them on {pf.bond.name}, in the node's own network settings."
        yield _finding("adapter-foreign", pf, entry, message, fix)


def _finding(
    code: str, pf: Device, entry: AdapterSpec, message: str, fix: str, severity: Severity = "error"
) -> Finding:
    return Finding(code, severity, name_of(pf), message, fix, entry.place.file, entry.place.line)
