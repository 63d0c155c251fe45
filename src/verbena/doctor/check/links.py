"""Whether a network suits what it attaches: its pool's devices, or its master on the host."""

import re
from collections.abc import Iterator, Mapping, Sequence

from verbena.doctor import remedies
from verbena.doctor.check.networks import Network
from verbena.doctor.check.objects import Objects
from verbena.doctor.check.records import RESOURCE_NAME
from verbena.findings import Finding, nearest, suggest
from verbena.inventory.drivers import is_userspace_driver
from verbena.inventory.model import Device, Inventory, Netdev
from verbena.networks.infiniband import infiniband
from verbena.pools.spec import PoolSpec
from verbena.wording import listing

_CHILDREN = {"macvlan": "ether", "ipvlan": "ether", "ipoib": "infiniband"}  # The master's link type
_NAMES_ITS_DEVICE = ("deviceID", "device", "hwaddr", "kernelpath", "pciBusID")
_IPOIB_NAME = re.compile(r"ib([0-9]|[opsP][0-9]).*")
_OPERATORS_KINDS = {"sriov": "SriovNetwork", "ib-sriov": "SriovIBNetwork", "ipoib": "IPoIBNetwork"}


class Links:
    def __init__(
        self,
        objects: Objects,
        pools: Mapping[str, PoolSpec],
        policy_mtus: Mapping[str, int],
        inventory: Inventory | None,
        members: Mapping[str, Sequence[Device]],
    ) -> None:
        self._objects = objects
        self._pools = pools
        self._policy_mtus = policy_mtus
        self._inventory = inventory
        self._members = members
        self._known = set(pools).union(*objects.nodes.values())
        devices = inventory.devices.values() if inventory else ()
        self._netdevs = {n.name: n for d in devices for n in (*d.netdevs, d.bond) if n}
        self._masters: dict[str, Network] = {}

    def check(self, network: Network, in_claims: bool) -> Iterator[Finding]:
        """`in_claims` says that a DRA driver, rather than Multus, may give it its device."""
        if network.resource:
            yield from self._resource(network)
        elif not in_claims:
            yield from self._no_resource(network)
        if pool := self._pools.get(network.resource):
            yield from self._pool(network, pool)
        if network.types and network.types[0] in _CHILDREN:
            yield from self._master(network, network.types[0])

    def _no_resource(self, network: Network) -> Iterator[Finding]:
        plugin = network.vf_plugin or ("host-device" if "host-device" in network.types else None)
        if plugin and not any(p.get(key) for p in network.plugins for key in _NAMES_ITS_DEVICE):
            message = f"It names no resource, so Multus passes {plugin} no device."
            fix = f"Add the annotation `{RESOURCE_NAME}: {next(iter(self._pools), 'PREFIX/NAME')}`."
            fix = "Set spec.resourceName." if network.by_operator else fix
            yield network.resource_where.error("resource-mismatch", message, fix)

    def _resource(self, network: Network) -> Iterator[Finding]:
        known, live = self._known, self._objects.live
        if network.resource in known:
            return
        if not (known or live):
            self._objects.skipped["networks' resources, since no pool or Node was given"] += 1
            return
        message = (
            f"It names the resource {network.resource}, which no pool offers, so its plugin gets "
            "no device."
        )
        if guess := similar(network.resource, known):
            fix = f"Set the annotation to {guess}."
            fix = f"Set resourceName to {guess.partition('/')[2]}." if network.by_operator else fix
        elif known:
            fix = f"Use one of: {listing(sorted(known))}."
        else:
            fix = "Start a device plugin that offers it."
        # Other files may define other pools.
        report = network.resource_where.error if guess or live else network.resource_where.warning
        yield report("resource-mismatch", message, fix)

    def _pool(self, network: Network, pool: PoolSpec) -> Iterator[Finding]:
        members, at = self._members.get(pool.resource, ()), network.where
        plugin = network.vf_plugin or next(iter(network.types), "")
        links = {link for each in pool.selectors for link in each.link_types}
        links |= {n.link_type for device in members for n in device.netdevs if n.link_type}
        wanted = {"sriov": "ether", "ib-sriov": "infiniband", **_CHILDREN}.get(plugin)
        if pool.shared and (network.vf_plugin or plugin == "host-device"):
            message = f"{plugin} moves a device into the pod, and {pool.resource} is a shared pool."
            fix = "Use macvlan or ipoib, or an exclusive pool of VFs."
            yield at.error("wrong-cni-type", message, fix)
        elif links and wanted and wanted not in links:
            message = (
                f"{plugin} cannot attach the devices of {pool.resource}, whose link type is "
                f"{listing(links)}."
            )
            yield at.error("wrong-cni-type", message, _use_the_other(network, plugin))
        if network.vf_plugin:
            yield from self._vfs(network, pool, members)

    def _vfs(
        self, network: Network, pool: PoolSpec, members: Sequence[Device]
    ) -> Iterator[Finding]:
        plugin, at = network.vf_plugin, network.where
        pfs = [
            each.id
            for each in members
            if each.kind == "pf" and not (plugin == "ib-sriov" and is_userspace_driver(each.driver))
        ]
        if pfs and not pool.shared:
            message = f"{pool.resource} takes the PF {listing(pfs)}, which {plugin} cannot attach."
            fix = "Create VFs, and select those."
            if ids := sorted({f'"{d.device}"' for d in members if d.kind == "vf"}):
                fix = f'Add "devices": [{", ".join(ids)}] to the pool\'s selector.'
            yield at.error("pf-in-vf-pool", message, fix)
        found = infiniband(network.config)
        zero = [d.id for d in members if remedies.has_zero_guid(d)]
        if found and not found.awaits_marker and zero:
            message = (
                f"{listing(zero)} has an all-zero GUID and the network supplies none, so "
                "attaching it fails with `GUID is not valid`."
            )
            yield at.error("zero-guid", message, remedies.ZERO_GUID)
        parents = (self._inventory.parent_of(each) for each in members) if self._inventory else ()
        netdevs = [n for parent in parents if parent for n in parent.netdevs[:1]]
        if mtu := self._policy_mtus.get(pool.resource):
            netdevs.append(Netdev(name=f"the PFs of {pool.resource}, by their policy,", mtu=mtu))
        if plugin == "sriov":
            yield from _mtu(network, netdevs)

    def _master(self, network: Network, plugin: str) -> Iterator[Finding]:
        name, at = str(network.main.get("master") or ""), network.where
        if not name or network.main.get("linkInContainer"):
            return
        other = self._masters.setdefault(name, network)
        if {plugin, other.types[0]} == {"macvlan", "ipvlan"}:
            message = f"{other.key} uses {name} too, and one master cannot have macvlan and ipvlan."
            yield at.warning(
                "wrong-cni-type", message, "Use one type, if a node has both networks."
            )
        netdev = self._netdevs.get(name)
        if netdev and netdev.link_type not in (None, _CHILDREN[plugin]):
            kind = "an InfiniBand" if netdev.link_type == "infiniband" else "an Ethernet"
            message = f"Its master {name} is {kind} interface, on which {plugin} fails."
            yield at.error("wrong-cni-type", message, _use_the_other(network, plugin))
        elif netdev and plugin != "ipoib":
            yield from _mtu(network, [netdev])
        elif not netdev and plugin != "ipoib" and _IPOIB_NAME.fullmatch(name):
            message = f"By its name, {name} is an InfiniBand interface, on which {plugin} fails."
            yield at.warning("wrong-cni-type", message, _use_the_other(network, plugin))
        elif not netdev and self._inventory and name.partition(".")[0] not in self._netdevs:
            message = f"Its master {name} is no adapter's interface on this host."
            fix = suggest(name, self._netdevs, "See `verbena devices`.")
            yield at.warning("no-interface", message, fix)


def _mtu(network: Network, parents: Sequence[Netdev]) -> Iterator[Finding]:
    mtu = network.main.get("mtu")
    if type(mtu) is int and (small := [each for each in parents if each.mtu and each.mtu < mtu]):
        names = listing(each.name for each in small)
        message = f"It asks for an MTU of {mtu}, but {names} can carry only {small[0].mtu}."
        fix = f"Raise the MTU of the PF and its switch port to {mtu}, or lower the network's."
        yield network.where.error("mtu-mismatch", message, fix)


def _use_the_other(network: Network, plugin: str) -> str:
    other = {"sriov": "ib-sriov", "ib-sriov": "sriov", "ipoib": "macvlan"}.get(plugin, "ipoib")
    if network.by_operator:
        return f"Use the kind {_OPERATORS_KINDS.get(other, 'MacvlanNetwork')}, for {other}."
    return f'Use "type": "{other}".'


def similar(resource: str, known: set[str]) -> str | None:
    """The same name under another prefix, or one that is a slip away."""
    same = (each for each in sorted(known) if each.partition("/")[2] == resource.partition("/")[2])
    return next(same, None) or nearest(resource[:400], known, 0.9)
