"""The `ipam` section of a config, read strictly. It looks at no host, so `check` reads it too."""

import contextlib
import functools
import itertools
import json
from collections.abc import Collection, Iterator
from ipaddress import ip_address, ip_network
from typing import NamedTuple, NoReturn

from verbena.addresses import TYPE, spans
from verbena.addresses.ranges import Ip, Layout, Range, Subnet, overlap, span_of
from verbena.cnierror import CniError, Code
from verbena.linux.ip import Route
from verbena.networks import config as configs
from verbena.networks.keys import Keys, unknown_key

_OF_RANGE = (
    *("subnet", "blockSize", "nodePrefix", "gateway", "gatewayIndex"),
    *("rangeStart", "rangeEnd", "exclude", "nodes"),
)
KEYS = ("type", "ranges", "routes", *_OF_RANGE)

_BLOCK_SIZE = 32
_FEWEST_BLOCKS = 16  # Without a blockSize, a small subnet gets smaller blocks, to have as many.
_MOST_ENTRIES = 10_000
_NODE = r"[a-z0-9][a-z0-9.-]{0,252}"
_SUBNET = 'a subnet, such as "192.0.2.0/24"'
_SPECIAL = ("127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "::/127", "fe80::/10", "ff00::/8")
# What other IPAM plugins call the same thing
_MEANT = {
    "range": "subnet",
    "cidr": "subnet",
    "exclusions": "exclude",
    "pernodeblocksize": "blockSize",
    "pernodenetworkprefix": "nodePrefix",
    "staticallocations": "nodes",
}


class Addressing(NamedTuple):
    """An interface gets one address from each range."""

    ranges: tuple[Range, ...]
    routes: tuple[Route, ...]


def of_network(config: Keys) -> Addressing | None:
    """None if the config has another type of IPAM, or none. Raises CniError."""
    if configs.ipam_type(config) != TYPE:
        return None
    for asking in (config.section("runtimeConfig"), config.section("args").section("cni")):
        if asking.get("ips"):
            asking.refuse("ips", f"left out, since {TYPE} chooses the addresses; or use static")
    return _read_once(json.dumps(config.get("ipam")))


@functools.lru_cache(maxsize=64)
def _read_once(text: str) -> Addressing:
    """Every pod of a network brings the same section, which may pin thousands of nodes."""
    return read(Keys(json.loads(text), "ipam."))


def read(ipam: Keys) -> Addressing:
    """Raises CniError."""
    _check_keys(ipam, KEYS)
    listed = _objects(ipam, "ranges", _OF_RANGE)
    if listed and (own := next((key for key in _OF_RANGE if ipam.get(key) is not None), None)):
        ipam.refuse(own, "in an entry of ranges, since there is such a list")
    ranges = tuple(map(_range, listed or [ipam]))
    versions = [each.subnet.version for each in ranges]
    if len(set(versions)) < len(versions):
        ipam.refuse("ranges", "one IPv4 range, one IPv6 range, or one of each")
    routes = tuple(_route(each, versions) for each in _objects(ipam, "routes", ("dst", "gw")))
    return Addressing(ranges, routes)


def _range(keys: Keys) -> Range:
    subnet = _subnet(keys, "subnet", keys.get("subnet"))
    if any(overlap(subnet, ip_network(special)) for special in _SPECIAL):
        keys.refuse("subnet", "one without loopback, link-local or multicast addresses")
    layout = _routed(keys, subnet) if keys.get("nodePrefix") is not None else _flat(keys, subnet)
    found = Range(layout, _excluded(keys, subnet), _pinned(keys, subnet, layout.block_prefix))
    for node in found.pinned or [None]:
        if found.free_block(node, ()) is None:
            whose = f"node {node}" if node else "pods"
            keys.refuse("subnet", f"larger, or exclude less: it has no address left for {whose}")
    return found


def _flat(keys: Keys, subnet: Subnet) -> Layout:
    if keys.get("gatewayIndex") is not None:
        keys.refuse("gatewayIndex", "left out unless there is a nodePrefix; use gateway")
    usual = max(1, min(_BLOCK_SIZE, subnet.num_addresses // _FEWEST_BLOCKS))
    size = keys.number("blockSize", 1, subnet.num_addresses) or usual
    if size.bit_count() != 1:
        lower = 1 << size.bit_length() - 1
        keys.refuse("blockSize", f"a power of two, such as {lower} or {2 * lower}")
    gateway = _address(keys, "gateway", subnet)
    return Layout(
        subnet=str(subnet),
        block_prefix=subnet.max_prefixlen - size.bit_length() + 1,
        gateway=str(gateway) if gateway else None,
    )


def _routed(keys: Keys, subnet: Subnet) -> Layout:
    if keys.get("blockSize") is not None:
        keys.refuse("blockSize", "left out, since nodePrefix gives the size")
    if keys.get("gateway") is not None:
        keys.refuse("gateway", "left out, since each node's prefix has its own; use gatewayIndex")
    longest = subnet.max_prefixlen - 1
    prefix = keys.number("nodePrefix", min(subnet.prefixlen, longest), longest) or 0
    if prefix < subnet.prefixlen:
        keys.refuse("subnet", "at least as large as one nodePrefix")
    size = 1 << subnet.max_prefixlen - prefix
    lowest, highest = (0, 1) if size == 2 else (1, size - 2)
    index = keys.number("gatewayIndex", lowest, highest)
    return Layout(subnet=str(subnet), block_prefix=prefix, routed=True, gateway_index=index)


def _excluded(keys: Keys, subnet: Subnet) -> Iterator[range]:
    whole = span_of(subnet)
    first, last = (_address(keys, key, subnet) for key in ("rangeStart", "rangeEnd"))
    if first and last and int(last) < int(first):
        keys.refuse("rangeEnd", "an address that is not before rangeStart")
    if first:
        yield range(whole.start, int(first))
    if last:
        yield range(int(last) + 1, whole.stop)
    for written in _list(keys, "exclude"):
        span = _span(written, subnet.version)
        if not span or spans.without([span], [whole]):
            wanted = f'an address, a subnet or "FIRST-LAST" within {subnet}'
            _refuse_entry(keys, "exclude", written, wanted)
        yield span


def _span(written: object, version: int) -> range | None:
    with contextlib.suppress(ValueError):
        ends = [ip_network(end.strip()) for end in str(written).split("-", 1)]
        if isinstance(written, str) and {end.version for end in ends} == {version}:
            return range(span_of(ends[0]).start, span_of(ends[-1]).stop)
    return None


def _pinned(keys: Keys, subnet: Subnet, block_prefix: int) -> dict[str, list[Subnet]]:
    nodes, pinned = keys.section("nodes"), dict[str, list[Subnet]]()
    if len(nodes.written) > _MOST_ENTRIES:
        keys.refuse("nodes", f"an object of at most {_MOST_ENTRIES:,} nodes")
    for node in nodes.written:
        Keys({"nodes": node}, keys.path).required("nodes", _NODE, "keyed by the names of nodes")
        listed = _list(nodes, node) if isinstance(nodes.get(node), list) else [nodes.get(node)]
        pinned[node] = [_subnet(nodes, node, written) for written in listed]
        for own in pinned[node]:
            if not overlap(own, subnet) or not subnet.prefixlen <= own.prefixlen <= block_prefix:
                nodes.refuse(node, f"whole blocks of {subnet}, each of which is a /{block_prefix}")
    in_order = sorted(
        (span_of(s).start, s.prefixlen, n, s) for n, own in pinned.items() for s in own
    )
    for (*_, other, before), (*_, node, own) in itertools.pairwise(in_order):
        if overlap(before, own):
            nodes.refuse(node, f"apart from {before}, which is pinned to {other}")
    return pinned


def _route(keys: Keys, versions: Collection[int]) -> Route:
    destination = _subnet(keys, "dst", keys.get("dst"))
    if destination.version not in versions:
        keys.refuse("dst", f"left out, since there is no IPv{destination.version} range")
    gateway = _address(keys, "gw", destination.supernet(new_prefix=0))
    return Route(str(destination), str(gateway) if gateway else None)


def _subnet(keys: Keys, key: str, written: object) -> Subnet:
    text = written.strip() if isinstance(written, str) else ""
    try:
        subnet = ip_network(text if "/" in text and "%" not in text else "", strict=False)
    except ValueError:
        keys.refuse(key, _SUBNET)
    if ip_address(text.partition("/")[0]) != subnet.network_address:
        keys.refuse(key, f"the subnet's own address, {subnet}")
    return subnet


def _address(keys: Keys, key: str, within: Subnet) -> Ip | None:
    wanted = f"an address in {within}"
    if (text := keys.text(key, r"\s*[0-9A-Fa-f:.]+\s*", wanted)) is None:
        return None
    with contextlib.suppress(ValueError):
        if (address := ip_address(text.strip())) in within:
            return address
    keys.refuse(key, wanted)


def _list(keys: Keys, key: str) -> list[object]:
    value = keys.get(key)
    if not isinstance(value, list | None) or len(value or ()) > _MOST_ENTRIES:
        keys.refuse(key, f"a list of at most {_MOST_ENTRIES:,} entries")
    return value or []


def _objects(keys: Keys, key: str, known: Collection[str]) -> list[Keys]:
    found = []
    for index, written in enumerate(_list(keys, key)):
        if not isinstance(written, dict):
            _refuse_entry(keys, key, written, "an object")
        found.append(Keys(written, f"{keys.path}{key}[{index}]."))
        _check_keys(found[-1], known)
    return found


def _refuse_entry(keys: Keys, key: str, written: object, wanted: str) -> NoReturn:
    name = f"{key}[{_list(keys, key).index(written)}]"
    Keys({name: written}, keys.path).refuse(name, wanted)


def _check_keys(keys: Keys, known: Collection[str]) -> None:
    """A misspelled exclusion or gateway would give a pod an address that is in use."""
    for key in keys.written:
        if key.lower() not in map(str.lower, known):
            problem = unknown_key(key, known, _MEANT.get(key.lower()))
            raise CniError(Code.INVALID_CONFIG, f"{keys.path}{key[:64]} {problem}")
