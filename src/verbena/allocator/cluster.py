"""The cluster's devices and who holds them, updated one object at a time."""

import itertools
from collections import defaultdict
from typing import Any

from verbena.allocator.named import Catalogue, Parameters, ResourceClass
from verbena.allocator.nodes import HOSTNAME, Node
from verbena.allocator.objects import (
    Allocation,
    Claim,
    Device,
    DeviceClass,
    Hold,
    Namespace,
    PoolId,
    Slice,
    TaintRule,
    Template,
)
from verbena.allocator.pools import NodeDevices, Pool
from verbena.allocator.search.problem import Usage

Object = (
    Node
    | Namespace
    | Slice
    | TaintRule
    | DeviceClass
    | Claim
    | Template
    | ResourceClass
    | Parameters
)

_WIDE = ""  # In place of a node's name, for slices that more than one node may reach


class Cluster:
    """A change costs only the nodes that it touches. Not for use from several threads."""

    def __init__(self, *, discreet: bool = False) -> None:
        """If `discreet`, explanations name no claim of another namespace."""
        self.discreet = discreet
        self.classes: dict[str, DeviceClass] = {}
        self.claims: dict[str, Claim] = {}
        self.templates: dict[str, Template] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.named = Catalogue()
        self.layout = 0  # Grows whenever nodes, their devices or the classes change.
        self.version = 0  # Grows whenever anything does.
        self._nodes: dict[str, Node] = {}
        self._rules: dict[str, TaintRule] = {}
        self._slices: dict[str, Slice] = {}
        self._of_pool: defaultdict[PoolId, dict[str, Slice]] = defaultdict(dict)
        self._on_node: defaultdict[str, dict[str, PoolId]] = defaultdict(dict)
        self._assumed: dict[str, Allocation] = {}
        self._holdings: defaultdict[PoolId, dict[str, list[tuple[str, Hold]]]] = defaultdict(dict)
        self._sorted: dict[str, Node] | None = None
        self._pools: dict[PoolId, Pool] = {}
        self._node_devices: dict[str, NodeDevices] = {}
        self._usages: dict[str, Usage] = {}

    def add(self, *objects: Object) -> None:
        """Each replaces any earlier one of its kind and name."""
        for each in objects:
            self._set(each, present=True)

    def remove(self, *objects: Object) -> None:
        for each in objects:
            self._set(each, present=False)

    def assume(self, claim: Claim, allocation: Allocation) -> None:
        """Count an allocation that is not stored yet, until it is, or until `forget`."""
        self._account(claim.key, held=False)
        self._assumed[claim.key] = allocation
        self._account(claim.key, held=True)

    def forget(self, claim: Claim) -> None:
        self._account(claim.key, held=False)
        self._assumed.pop(claim.key, None)
        self._account(claim.key, held=True)

    def allocation(self, key: str) -> Allocation | None:
        """Of the claim `namespace/name`."""
        stored = self.claims.get(key)
        return self._assumed.get(key) or (stored.allocation if stored else None)

    @property
    def has_slices(self) -> bool:
        return bool(self._slices)

    @property
    def nodes(self) -> dict[str, Node]:
        """By name. With no Node objects, they are those that slices name."""
        if self._sorted is None:
            nodes = self._nodes or {
                name: Node(name=name, labels={HOSTNAME: name}, inferred=True)
                for name in self._named_by_slices() or ["any-node"]
            }
            self._sorted = dict(sorted(nodes.items()))
        return self._sorted

    def node_devices(self, node: str) -> NodeDevices:
        if node not in self._node_devices:
            ids = {*self._on_node[node].values(), *self._on_node[_WIDE].values()}
            pools = [self._pool(pool) for pool in ids]
            self._node_devices[node] = NodeDevices(
                self.nodes[node], pools, list(self._rules.values())
            )
        return self._node_devices[node]

    shelf = node_devices  # Its released name

    def usage(self, node: str, without: str | None = None) -> Usage:
        """It is the same object until something changes. `without` is a claim to leave out."""
        if without:
            return Usage(self.node_devices(node), self._holdings, without)
        if node not in self._usages:
            self._usages[node] = Usage(self.node_devices(node), self._holdings)
        return self._usages[node]

    def device(self, pool: PoolId, name: str) -> Device | None:
        return self._pool(pool).devices.get(name) if self._of_pool.get(pool) else None

    def count_devices(self, node: str) -> tuple[int, int]:
        """Those in the node's own slices, and those of them that claims hold. It is quick."""
        slices = self._on_node.get(node, {})
        total = sum(len(self._slices[name].devices) for name in slices)
        return total, sum(len(self._holdings.get(pool, ())) for pool in set(slices.values()))

    @property
    def has_pools_across_nodes(self) -> bool:
        reached = (set(self._reached(pool)) for pool in self._of_pool)
        return any(_WIDE in nodes or len(nodes) > 1 for nodes in reached)

    def _pool(self, pool: PoolId) -> Pool:
        if pool not in self._pools:
            self._pools[pool] = Pool(self._of_pool[pool].values())
        return self._pools[pool]

    def _named_by_slices(self) -> set[str]:
        wide = (self._slices[name] for name in self._on_node[_WIDE])
        names = {device.reach.node for each in wide for device in each.devices if device.reach.node}
        return names | {name for name, slices in self._on_node.items() if name and slices}

    def _set(self, item: Object, present: bool) -> None:
        def store(table: dict[Any, Any], key: object) -> None:
            if present:
                table[key] = item
            else:
                table.pop(key, None)

        self.version += 1
        self.layout += not isinstance(item, Claim | Template)
        if isinstance(item, Claim):
            self._account(item.key, held=False)
            store(self.claims, item.key)
            if item.allocation or not present:
                self._assumed.pop(item.key, None)
            self._account(item.key, held=True)
        elif isinstance(item, Slice):
            self._set_slice(item, present)
        elif isinstance(item, Node):
            inferred = not self._nodes
            store(self._nodes, item.name)
            self._sorted = None
            self._outdate(
                {_WIDE if inferred or not self._nodes else item.name}, devices_changed=True
            )
        elif isinstance(item, TaintRule):
            store(self._rules, item.name)
            self._outdate({_WIDE}, devices_changed=True)
        elif isinstance(item, DeviceClass):
            store(self.classes, item.name)
        elif isinstance(item, Template):
            store(self.templates, f"{item.namespace}/{item.name}")
        elif isinstance(item, Namespace):
            store(self.namespaces, item.name)
        elif isinstance(item, ResourceClass):
            store(self.named.classes, item.name)
        else:
            store(self.named.parameters, (type(item), item.namespace, item.name))

    def _set_slice(self, item: Slice, present: bool) -> None:
        old = self._slices.pop(item.name, None)
        for each in filter(None, (old, item)):
            self._outdate({each.node or _WIDE, *self._reached(each.pool)}, devices_changed=True)
            self._pools.pop(each.pool, None)
        if old:
            del self._of_pool[old.pool][old.name], self._on_node[old.node or _WIDE][old.name]
        if present:
            self._slices[item.name] = self._of_pool[item.pool][item.name] = item
            self._on_node[item.node or _WIDE][item.name] = item.pool
        self._sorted = self._sorted if self._nodes else None

    def _account(self, key: str, held: bool) -> None:
        holds = allocation.holds if (allocation := self.allocation(key)) else ()
        for hold in holds:
            devices = self._holdings[hold.pool]
            if held:
                devices.setdefault(hold.device, []).append((key, hold))
            elif others := [each for each in devices.pop(hold.device, ()) if each[0] != key]:
                devices[hold.device] = others
        pools = {hold.pool for hold in holds}
        self._outdate(set(itertools.chain(*map(self._reached, pools))), devices_changed=False)
        self.version += 1

    def _reached(self, pool: PoolId) -> list[str]:
        return [each.node or _WIDE for each in self._of_pool[pool].values()]

    def _outdate(self, nodes: set[str], devices_changed: bool) -> None:
        for table in (self._usages, self._node_devices) if devices_changed else (self._usages,):
            for name in list(table) if _WIDE in nodes else nodes:
                table.pop(name, None)
