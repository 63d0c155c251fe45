"""Findings about a selection, drawn from the reasons that it kept."""

from collections.abc import Iterable, Iterator, Sequence

from verbena.findings import Finding, Severity
from verbena.inventory.model import Inventory
from verbena.pools.matching import Reason
from verbena.pools.selection import LeftOut, Pool, missing_modules
from verbena.pools.spec import Place
from verbena.wording import listing

RESET_ADAPTER = "Look for a firmware or PCI error in `dmesg`, and reset the adapter or the node."
_RULE_FIXES = {
    "unbound": "Bind a driver to the device.",
    "has-vfs": "Select the VFs, for example with pfNames or rootDevices.",
    "soft": 'Add "isRdma": true to the selector.',
    "taken": "Narrow that pool's selectors; the first pool that matches takes a device.",
    "held": "Nothing: the device changes pool once that pod has ended.",
    "withheld": "See the finding for that pool.",
    "unreadable": "Check the device's files in sysfs, and the kernel log.",
    "no-rdma": "Load the adapter's RDMA driver, such as mlx5_ib, irdma or bnxt_re.",
    "dead": RESET_ADAPTER,
}
NO_NODE = (
    "Nothing, if its driver is starting just now. Otherwise look in `dmesg`, and see that the "
    "host's /dev is a devtmpfs."
)


NO_DEV_NODES = Finding(
    "no-dev-nodes",
    "error",
    "node",
    "sysfs lists uverbs devices, so the modules are loaded, but there is no /dev/infiniband.",
    "In a container or a snapshot, mount or capture the host's /dev. On a node, check that /dev "
    "is a devtmpfs, and see udev's log.",
)


def no_dev_nodes(inventory: Inventory) -> bool:
    listed = any(rdma.uverbs for each in inventory.devices.values() for rdma in each.rdma_devices)
    return listed and not any(node.startswith("/dev/infiniband/") for node in inventory.nodes)


def load_module(module: str) -> str:
    return f"Run `modprobe {module}`, and name it in /etc/modules-load.d/rdma.conf."


def explain(pools: Iterable[Pool], inventory: Inventory) -> list[Finding]:
    findings: list[Finding] = []
    for pool in pools:
        findings += _missing_modules(pool, inventory)
        findings += _exclusive_mode(pool)
        findings += _uplinks(pool)
        findings += _withheld(pool)
        findings += _pfs_among_vfs(pool)
        findings += _small_gid_tables(pool)
        if not pool.members:
            findings += _empty(pool)
    return findings


def _finding(
    pool: Pool,
    code: str,
    message: str,
    fix: str,
    severity: Severity = "warning",
    place: Place | None = None,
) -> Finding:
    place = place or pool.spec.place
    return Finding(code, severity, pool.spec.resource, message, fix, place.file, place.line)


def _ids(entries: Iterable[LeftOut]) -> str:
    return listing(entry.device.id for entry in entries)


def _missing_modules(pool: Pool, inventory: Inventory) -> Iterator[Finding]:
    # Nothing is said of adapters that nobody selected.
    lacking = [(e.device, r) for e in pool.left_out if not e.mismatches for r in e.rules]
    for member in pool.members:
        if member.selector.is_rdma:
            missing = missing_modules(pool.spec, member.device, inventory)
            lacking += [(member.device, reason) for reason in missing]
    if no_dev_nodes(inventory) and any(reason.key == "nodes" for _, reason in lacking):
        yield NO_DEV_NODES
        return
    for reason in dict.fromkeys(reason for _, reason in lacking if reason.key == "nodes"):
        ids = listing(device.id for device, other in lacking if other == reason)
        severity: Severity = "warning" if pool.members else "error"
        if reason.actual:
            message = f"{ids}: {reason.message}, which the {reason.actual} module provides."
            yield _finding(pool, "missing-module", message, load_module(reason.actual), severity)
        else:
            yield _finding(pool, "no-device", f"{ids}: {reason.message}.", NO_NODE, severity)


def _exclusive_mode(pool: Pool) -> Iterator[Finding]:
    matched = [entry for entry in pool.left_out if not entry.mismatches]
    if any(reason.key == "netns-mode" for entry in matched for reason in entry.rules):
        message = (
            "The node's RDMA namespace mode is exclusive: an adapter is in one network namespace "
            "at a time, so pods cannot share it. This pool has no slots; the others are served."
        )
        fix = (
            "Give pods VFs from an exclusive pool, or set `options ib_core netns_mode=1` in "
            "/etc/modprobe.d and reboot the node."
        )
        yield _finding(pool, "rdma-exclusive-mode", message, fix, "error")


def _uplinks(pool: Pool) -> Iterator[Finding]:
    for entry in pool.left_out:
        if [reason.key for reason in entry.reasons] == ["uplink"]:
            message = f"{entry.device.id} matches, but {entry.rules[0].message}, so it is left out."
            fix = 'Narrow the selector, or set "allowUplink": true if a pod may take that link.'
            yield _finding(pool, "uplink", message, fix)


def _withheld(pool: Pool) -> Iterator[Finding]:
    entries = [
        entry
        for entry in pool.left_out
        if not entry.rules and all(reason.unknown for reason in entry.mismatches)
    ]
    if entries:
        message = f"{_ids(entries)} may match, but {entries[0].mismatches[0].message}."
        fix = "Nothing, if a pod has the device; otherwise check its files in sysfs."
        yield _finding(pool, "device-withheld", message, fix)


def _pfs_among_vfs(pool: Pool) -> Iterator[Finding]:
    pfs = [m.device.id for m in pool.members if m.device.kind == "pf"]
    vf_ids = sorted({m.device.device or "" for m in pool.members if m.device.kind == "vf"})
    if pfs and vf_ids and not pool.spec.shared and pool.spec.device_type == "netDevice":
        message = f"Beside its VFs the pool takes PF {listing(pfs)}, which sriov cannot attach."
        quoted = ", ".join(f'"{device}"' for device in vf_ids)
        fix = f'Add "devices": [{quoted}] to the selector.'
        yield _finding(pool, "pf-in-vf-pool", message, fix)


def _small_gid_tables(pool: Pool) -> Iterator[Finding]:
    room = {
        rdma.name: port.room_for_pods
        for member in (pool.members if pool.spec.shared else ())
        for rdma in member.device.rdma_devices
        for port in rdma.ports
        if port.room_for_pods is not None
    }
    if tight := {name: pods for name, pods in room.items() if pods < pool.capacity}:
        fewest = min(tight.values())
        message = (
            f"The pool has {pool.capacity:,} slots, and the GID table of {listing(tight)} has room "
            f"for {fewest} pods with an interface there. Further pods would get no GID."
        )
        fix = f"Set rdmaHcaMax to {fewest} or less, unless the pods use the node's own network."
        yield _finding(pool, "gid-table-small", message, fix)


def _empty(pool: Pool) -> Iterator[Finding]:
    if not pool.left_out:
        message = f"The pool is empty: this node has no device of type {pool.spec.device_type}."
        yield _finding(pool, "no-device", message, "Check with `verbena devices`.")
    elif matched := [entry for entry in pool.left_out if not entry.mismatches]:
        for reason in dict.fromkeys(reason for entry in matched for reason in entry.rules):
            if fix := _RULE_FIXES.get(reason.key):
                ids = _ids(entry for entry in matched if reason in entry.rules)
                message = f"The pool is empty. {ids} would match, but {reason.message}."
                yield _finding(pool, "no-device", message, fix)
    else:
        yield from _near_misses(pool)


def _near_misses(pool: Pool) -> Iterator[Finding]:
    """One finding for each key that the closest devices fail, so that all are fixed at once."""

    def distance(entry: LeftOut) -> tuple[bool, int]:
        # Nobody means another vendor's adapter, however few keys it fails.
        return any(reason.key == "vendors" for reason in entry.mismatches), len(entry.reasons)

    least = min(map(distance, pool.left_out))
    closest = [entry for entry in pool.left_out if distance(entry) == least]
    if all(map(_is_another_adapter, pool.left_out)):
        message = "The pool is empty: no device of this node has its vendor or its device ID."
        fix = (
            "Nothing, if the pool is for other nodes. Otherwise see `verbena devices` for the IDs."
        )
        place = closest[0].selector.places.get("vendors")
        yield _finding(pool, "selector-no-match", message, fix, place=place)
        return
    for key in dict.fromkeys(reason.key for entry in closest for reason in entry.mismatches):
        failing = [(e, r) for e in closest for r in e.mismatches if r.key == key]
        entry, reason = max(failing, key=lambda each: bool(each[1].actual))
        ids = _ids(other for other, same in failing if same == reason)
        message = f"The pool is empty. The closest is {ids}: {reason.message}."
        fix = _near_miss_fix(key, [r.actual for _, r in failing if r.actual])
        if not pool.spec.shared and (bare := _without_vfs(key, failing)):
            fix = (
                f"If the pool is for VFs, create them: {listing(bare)} has none yet. Declare "
                f"them under adapters, or write their number to "
                f"/sys/bus/pci/devices/{bare[0]}/sriov_numvfs."
            )
        yield _finding(
            pool, "selector-no-match", message, fix, place=entry.selector.places.get(key)
        )


def _without_vfs(key: str, failing: Iterable[tuple[LeftOut, Reason]]) -> list[str]:
    """PFs whose VFs the selector may mean. Naming the PFs instead would hand them out whole."""
    found = []
    for entry, _ in failing:
        pf, selector = entry.device, entry.selector
        named = {parent.name for parent in (*selector.pf_names, *selector.root_devices)}
        meant = key == "devices" or not named.isdisjoint([pf.id, *(n.name for n in pf.netdevs)])
        if meant and pf.total_vfs and not pf.num_vfs:
            found.append(pf.id)
    return found


def _is_another_adapter(entry: LeftOut) -> bool:
    keys = {reason.key for reason in entry.mismatches}
    return "vendors" in keys and not keys.isdisjoint(("devices", "deviceIDs"))


def _near_miss_fix(key: str, actual: Sequence[str]) -> str:
    if actual:
        return f"If these are the devices you mean, give {key} the value {listing(actual)}."
    if key == "isRdma":
        return f"{_RULE_FIXES['no-rdma']} Or remove isRdma."
    if key in ("pfNames", "rootDevices"):
        return "Create VFs (sriov_numvfs), or select the PF itself with pciAddresses."
    return f"Remove {key}, or compare it with `verbena devices`."
