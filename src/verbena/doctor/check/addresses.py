"""Networks' addresses: each network's own, and those that two networks share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from verbena import addresses
from verbena.addresses.ranges import overlap, span_of
from verbena.attach import kinds
from verbena.cnierror import CniError
from verbena.doctor.check import ipam
from verbena.doctor.check.networks import FABRIC_PLUGINS, Network
from verbena.doctor.check.objects import Objects
from verbena.doctor.check.subnets import Subnets
from verbena.findings import Finding, nearest
from verbena.networks import rails
from verbena.networks.keys import Keys
from verbena.wording import counted, listing


class _Use(NamedTuple):
    range: ipam.Range
    network: Network


class Addresses:
    def __init__(self, objects: Objects, pods: Mapping[str, int]) -> None:
        """`pods` says how many select each network."""
        self._objects = objects
        self._pods = pods
        self._uses: list[_Use] = []
        self.subnets = Subnets(objects.nodes)

    def check(self, network: Network) -> Iterator[Finding]:
        for plugin in network.plugins:
            try:
                for on_rail in _on_each_rail(plugin):
                    written = on_rail.get("ipam")
                    if isinstance(written, dict) and Keys(written).get("type"):
                        yield from self._check(network, on_rail, Keys(written, "ipam."))
            except CniError as error:
                message = f"Its IPAM plugin would fail every pod: {error.message}."
                yield network.where.error("bad-network", message, "Correct that value.")

    def overlaps(self) -> Iterator[Finding]:
        """One finding for each group of networks whose subnets overlap."""
        group: list[_Use] = []
        for use in sorted(self._uses, key=_outer_first):
            if group and not overlap(group[0].range.subnet, use.range.subnet):
                yield from _shared(group)
                group = []
            group.append(use)
        yield from _shared(group)

    def _check(self, network: Network, plugin: Keys, keys: Keys) -> Iterator[Finding]:
        kind, at, objects = str(keys.get("type")), network.where, self._objects
        if kind == addresses.TYPE:
            yield from self._own(network, plugin)
            return
        if kind not in ipam.KEYS:
            if guess := nearest(kind[:64], ipam.KEYS, 0.8):
                message = f"There is no IPAM plugin {kind[:64]}."
                yield at.error("bad-network", message, f"Did you mean {guess}?")
            else:
                objects.skipped[f"ipam of type {kind[:64]}"] += 1
            return
        for key, meant in ipam.unknown_keys(keys):
            fix = f"Did you mean {meant}?" if meant else "Remove it."
            yield at.warning("unknown-key", f"{kind} ignores the key ipam.{key}.", fix)
        on_fabric = plugin.get("type") in FABRIC_PLUGINS
        if kind == "host-local" and on_fabric and len(objects.nodes) != 1:
            message = (
                "host-local hands out the same addresses on every node, so pods on two nodes "
                "will clash."
            )
            fix = 'Use "type": "verbena-ipam", unless one node has this network.'
            yield at.warning("ipam-host-local", message, fix)
        if kind == "nv-ipam":
            yield from self._pools(network, keys)
        capabilities = plugin.section("capabilities")
        supplied = bool(capabilities.get("ips") or capabilities.get("ipRanges"))
        found = ipam.ranges(keys, network.name, objects.address_pools, supplied)
        if on_fabric:
            self._uses += (_Use(each, network) for each in found)
        pods = self._pods.get(network.key, 0)
        if found and kind != "host-local" and pods > (size := min(each.size for each in found)):
            message = (
                f"It has {counted(size, 'address', 'addresses')}, and {pods:,} pods select it."
            )
            yield at.warning("ipam-too-small", message, "Widen its range.")

    def _own(self, network: Network, plugin: Keys) -> Iterator[Finding]:
        """Its subnets are also set beside those of other plugins, which know nothing of them."""
        pods = self._pods.get(network.key, 0)
        for each in self.subnets.read(plugin):
            yield from self.subnets.check(each, network.where, pods)
            whole = span_of(each.subnet)
            shared = ipam.Range(each.subnet, whole.start, whole.stop - 1, addresses.TYPE)
            self._uses.append(_Use(shared, network))

    def _pools(self, network: Network, keys: Keys) -> Iterator[Finding]:
        known, nodes = self._objects.address_pools, len(self._objects.nodes)
        for kind, name in ipam.pool_keys(keys, network.name):
            if pool := known.get((kind, name)):
                if pool.blocks < nodes:
                    message = f"Its pool {name} has blocks for {pool.blocks} of the {nodes} nodes."
                    fix = "Widen the pool or shrink its blocks, unless it selects fewer nodes."
                    yield network.where.warning("ipam-too-small", message, fix)
            elif guess := nearest(name[:253], [each for _, each in known], 0.8):
                fix = f"Did you mean {guess}?" if guess != name else "Correct its poolType."
                yield network.where.error("bad-network", f"There is no {kind} {name}.", fix)
            else:
                self._objects.skipped["ipam whose nv-ipam pool was not given"] += 1


def _on_each_rail(plugin: Keys) -> Iterator[Keys]:
    """Raises CniError."""
    kind = kinds.KINDS.get(str(plugin.get("type")))
    if not (kind and kind.rail_keys and (names := rails.names(plugin))):
        yield plugin
        return
    written = {key: plugin.get(key) for key in plugin.written}
    for name in names:
        yield Keys(rails.on_rail(written, "the device", [name], kind.rail_keys)[0])


def _outer_first(use: _Use) -> tuple[int, int, int]:
    subnet = use.range.subnet
    return subnet.version, int(subnet.network_address), subnet.prefixlen


def _shared(group: Sequence[_Use]) -> Iterator[Finding]:
    if clash := _clash(group):
        a, b = clash
        message = (
            f"It and {a.network.key} can give two pods the same address in {b.range.subnet}, "
            "since neither knows what the other has handed out."
        )
        fix = "Give each network addresses of its own."
        if a.network.segment == b.network.segment:
            yield b.network.where.error("ipam-overlap", message, fix)
        else:
            fix += " If no pod has both, and their links are separate, this does no harm."
            yield b.network.where.warning("ipam-overlap", message, fix)
        return
    by_namespace: dict[str, dict[object, Network]] = {}
    for use in group:
        by_namespace.setdefault(use.network.namespace, {})[use.network.segment] = use.network
    for networks in (list(each.values()) for each in by_namespace.values() if len(each) > 1):
        names, subnet = listing((n.name for n in networks), last=" and "), group[0].range.subnet
        message = f"The networks {names} are on different links, but overlap in {subnet}."
        if all(each.source_routing for each in networks):
            message += " That works only if the switches join those links into one."
            fix = "Give each rail a subnet of its own, unless they are joined."
        else:
            message += " A pod that has several sends through the first, whichever it meant."
            fix = 'Give each rail a subnet of its own, or set "sourceRouting": true on all.'
        yield networks[-1].where.warning("ipam-overlap", message, fix)


def _clash(group: Sequence[_Use]) -> tuple[_Use, _Use] | None:
    """Two networks whose ranges overlap, and that keep no common record."""
    reaching: _Use | None = None
    for use in sorted(group, key=lambda use: use.range.first):
        if reaching and use.range.first <= reaching.range.last:
            common = use.range.ledger and use.range.ledger == reaching.range.ledger
            # host-local keeps its record under the config's name.
            if not common and use.network.name != reaching.network.name:
                return reaching, use
        if not reaching or use.range.last > reaching.range.last:
            reaching = use
    return None
