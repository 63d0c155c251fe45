"""nv-ipam's pools as ranges of verbena-ipam, in which each node keeps the addresses that it has.

A node's agent sees which addresses its own pods have. So no address that nv-ipam has given one
node may go to another.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from ipaddress import collapse_addresses, ip_address, ip_network, summarize_address_range
from typing import Annotated, NamedTuple

import msgspec

from verbena.addresses import TYPE, spans
from verbena.addresses import config as address_configs
from verbena.addresses.ranges import Subnet, span_of
from verbena.cnierror import CniError
from verbena.doctor.check.where import Where, where
from verbena.documents.source import Source
from verbena.findings import Finding
from verbena.kube.objects import Fields, Json
from verbena.networks.keys import Keys

_LARGEST_BLOCK = 256
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Addresses(Fields):
    start: str = msgspec.field(name="startIP")
    end: str = msgspec.field(name="endIP")
    node_name: str = ""


class _Indexes(Fields):
    start_index: _Count
    end_index: _Count


class _Route(Fields):
    dst: str


class _Prefix(Fields):
    prefix: str
    node_name: str = ""
    gateway: str = ""


class _Spec(Fields):
    subnet: str = ""
    per_node_block_size: _Count = 0
    gateway: str = ""
    cidr: str = ""
    per_node_network_prefix: _Count = 0
    gateway_index: int | None = None
    static_allocations: list[_Prefix] = []
    exclusions: list[_Addresses] = []
    per_node_exclusions: list[_Indexes] = []
    node_selector: dict[str, object] = {}
    default_gateway: bool = False
    routes: list[_Route] = []


class _FlatStatus(Fields):
    allocations: list[_Addresses] = []


class _RoutedStatus(Fields):
    allocations: list[_Prefix] = []


class Pool(NamedTuple):
    range: Json | None  # None if it cannot be carried over
    routes: list[Json]
    where: Where


def read(source: Source, findings: list[Finding]) -> Pool:
    """Raises InputError."""
    spec, at = source.read(_Spec, "spec", strict=True), where(source, "spec")
    try:
        subnet = ip_network(spec.cidr or spec.subnet, strict=False)
        if source.kind == "CIDRPool":
            keys, held, excluded = _routed(spec, source.read(_RoutedStatus, "status"))
        else:
            keys, held, excluded = _flat(spec, subnet, source.read(_FlatStatus, "status"))
        excluded += [_span(each) for each in spec.exclusions]
        excluded += [
            own[each.start_index : each.end_index + 1]
            for own in held
            for each in spec.per_node_exclusions
        ]
        exclude = [_written(subnet, span) for span in spans.without(filter(None, excluded), ())]
        converted = {"subnet": str(subnet)} | keys | ({"exclude": exclude} if exclude else {})
        routes = [{"dst": route.dst} for route in spec.routes]
        routes += [{"dst": str(subnet.supernet(new_prefix=0))}] if spec.default_gateway else []
        address_configs.read(Keys(ipam([Pool(converted, routes, at)])))
    except (ValueError, CniError) as error:
        message = f"{TYPE} cannot take it over: {error}."
        findings.append(at.warning("not-imported", message, "Keep nv-ipam installed."))
        return Pool(None, [], at)
    if spec.per_node_exclusions:
        message = "perNodeExclusions is carried over only for the blocks that nodes have now."
        findings.append(at.warning("not-imported", message, "Add a new node's to exclude."))
    if spec.node_selector:
        message = "Its nodeSelector is not carried over: any node whose pod asks gets a block."
        findings.append(at.finding("not-imported", "info", message, "None is needed."))
    if "status" not in source.data:
        message = "It has no status, so the blocks that nodes hold now are not known."
        fix = "If pods use it, import it with --live or from `kubectl get -o yaml`."
        findings.append(at.warning("not-imported", message, fix))
    return Pool(converted, routes, at)


def ipam(pools: list[Pool]) -> Json:
    """For a network with these pools, which can all be carried over."""
    ranges, routes = [pool.range or {} for pool in pools], [r for p in pools for r in p.routes]
    keys = {"ranges": ranges} if ranges[1:] else ranges[0]
    return {"type": TYPE} | keys | ({"routes": routes} if routes else {})


def _routed(spec: _Spec, status: _RoutedStatus) -> tuple[Json, list[range], list[range]]:
    """The keys, the spans that nodes hold, and those to exclude. Raises ValueError."""
    given = [*spec.static_allocations, *status.allocations]
    prefixes = [(each, ip_network(each.prefix)) for each in given]
    indexes = {
        int(ip_address(each.gateway)) - span_of(prefix).start
        if each.gateway
        else spec.gateway_index
        for each, prefix in prefixes
        if each.node_name
    } or {spec.gateway_index}
    if len(indexes) > 1:
        raise ValueError("its nodes' gateways are at different places in their prefixes")
    nodes: dict[str, list[str]] = {}
    for node, prefix in dict.fromkeys((each.node_name, str(p)) for each, p in prefixes):
        nodes.setdefault(node, []).append(prefix)
    reserved = [span_of(ip_network(prefix)) for prefix in nodes.pop("", ())]
    keys = {
        "nodePrefix": spec.per_node_network_prefix,
        "gatewayIndex": indexes.pop(),
        "nodes": nodes,
    }
    held = [span_of(prefix) for each, prefix in prefixes if each.node_name]
    return {key: value for key, value in keys.items() if value not in (None, {})}, held, reserved


def _flat(
    spec: _Spec, subnet: Subnet, status: _FlatStatus
) -> tuple[Json, list[range], list[range]]:
    """As `_routed`. nv-ipam's blocks have any size and start, and Verbena's are aligned."""
    held = {each.node_name: _span(each) for each in status.allocations}
    if any(not span or spans.without([span], [span_of(subnet)]) for span in held.values()):
        raise ValueError("a node's block is not within its subnet")
    size = min(_LARGEST_BLOCK, 1 << max(spec.per_node_block_size.bit_length() - 1, 0))
    if sum(span.stop - span.start for span in held.values()) > 1 << 20:
        raise ValueError("its nodes hold more than a million addresses")
    while True:
        blocks, lost = _aligned(held, size)
        # Each node keeps seven eighths of its addresses. With blocks of one, it keeps all.
        if all(8 * spans.size(lost[node]) <= len(span) for node, span in held.items()):
            break
        size //= 2
    nodes = {node: _subnets(subnet, own) for node, own in blocks.items()}
    keys = {"blockSize": size, "gateway": spec.gateway, "nodes": nodes}
    excluded = [span for own in lost.values() for span in own]
    return {key: value for key, value in keys.items() if value}, list(held.values()), excluded


def _aligned(
    held: Mapping[str, range], size: int
) -> tuple[dict[str, list[range]], dict[str, list[range]]]:
    """By node: the blocks of which it holds the most, and what it holds in others' blocks."""
    shares: dict[int, Counter[str]] = {}
    for node, span in held.items():
        for start in range(span.start - span.start % size, span.stop, size):
            share = min(start + size, span.stop) - max(start, span.start)
            shares.setdefault(start, Counter())[node] = share
    blocks: dict[str, list[range]] = {node: [] for node in held}
    for start, by_node in shares.items():
        blocks[by_node.most_common(1)[0][0]].append(range(start, start + size))
    return blocks, {node: spans.without([span], blocks[node]) for node, span in held.items()}


def _span(addresses: _Addresses) -> range:
    return range(int(ip_address(addresses.start)), int(ip_address(addresses.end)) + 1)


def _subnets(subnet: Subnet, blocks: Iterable[range]) -> list[str]:
    address = type(subnet.network_address)
    parts = (n for b in blocks for n in summarize_address_range(address(b[0]), address(b[-1])))
    return [str(each) for each in collapse_addresses(parts)]  # type: ignore[type-var]


def _written(subnet: Subnet, span: range) -> str:
    address = type(subnet.network_address)
    return "-".join(dict.fromkeys(str(address(end)) for end in (span[0], span[-1])))
