"""The addresses that a network's IPAM plugin would hand out."""

from collections.abc import Iterator, Mapping
from ipaddress import ip_address, ip_interface, ip_network
from typing import Any, NamedTuple

from verbena import addresses
from verbena.addresses import config as address_configs
from verbena.addresses.ranges import Subnet
from verbena.cnierror import CniError, Code
from verbena.documents.source import Source
from verbena.findings import nearest
from verbena.networks.keys import Keys

_COMMON = "type routes dns"
# The keys of each plugin that is checked
KEYS = {
    "host-local": f"{_COMMON} subnet rangeStart rangeEnd gateway ranges dataDir resolvConf name",
    "whereabouts": (
        f"{_COMMON} range range_start range_end ipRanges exclude gateway addresses datastore "
        "kubernetes configuration_path log_file log_level enable_overlapping_ranges network_name "
        "node_slice_size leader_lease_duration leader_renew_deadline leader_retry_period "
        "reconciler_cron_expression sleep_for_race"
    ),
    "static": f"{_COMMON} addresses",
    "nv-ipam": (
        f"{_COMMON} poolName poolType daemonSocket daemonCallTimeoutSeconds confDir logFile "
        "logLevel forcePoolName"
    ),
    "dhcp": f"{_COMMON} daemonSocketPath provide request priority",
    addresses.TYPE: " ".join(address_configs.KEYS),
}
# What one plugin calls the key that is written for another
_MEANT = {
    "whereabouts": {"subnet": "range", "rangestart": "range_start", "rangeend": "range_end"},
    "host-local": {"range": "subnet", "range_start": "rangeStart", "range_end": "rangeEnd"},
}


class Range(NamedTuple):
    subnet: Subnet
    first: int
    last: int
    ledger: str | None  # Networks with the same ledger never get one address twice.

    @property
    def size(self) -> int:
        return self.last - self.first + 1


class AddressPool(NamedTuple):
    """An IPPool or a CIDRPool of nv-ipam."""

    subnet: Subnet
    blocks: int  # One is for each node.


def ranges(
    ipam: Keys, network: str, pools: Mapping[tuple[str, str], AddressPool], supplied: bool
) -> list[Range]:
    """`supplied` says that the runtime may give the addresses instead. Raises CniError."""
    for route in _objects(ipam, "routes"):
        _subnet(route, "dst")
    match ipam.get("type"):
        case "whereabouts":
            found = list(_whereabouts(ipam))
            if not (found or supplied or ipam.get("addresses") or ipam.get("configuration_path")):
                ipam.refuse("range", 'a subnet, such as "192.0.2.0/24"')
            return found
        case "host-local":
            found = list(_host_local(ipam))
            if not (found or supplied):
                ipam.refuse("subnet", 'a subnet, such as "192.0.2.0/24"')
            return found
        case "static":
            return [_static(each) for each in _objects(ipam, "addresses")]
        case "nv-ipam":
            keys = (key for key in pool_keys(ipam, network) if key in pools)
            return [_whole(pools[key].subnet, " ".join(key)) for key in keys]
    return []


def pool_keys(ipam: Keys, network: str) -> list[tuple[str, str]]:
    """The kind and name of each pool that nv-ipam would use. Raises CniError."""
    kind = ipam.choice("poolType", ("ippool", "cidrpool")) or "ippool"
    return [(kind, name.strip()) for name in (ipam.text("poolName") or network).split(",")]


def unknown_keys(ipam: Keys) -> Iterator[tuple[str, str | None]]:
    """Each key that the plugin ignores, with the one that was probably meant."""
    plugin = str(ipam.get("type"))
    known = KEYS[plugin].split()
    for key in ipam.written:
        if key.lower() not in map(str.lower, known):
            yield key[:64], _MEANT.get(plugin, {}).get(key.lower()) or nearest(key[:64], known)


def address_pool(source: Source) -> AddressPool:
    """Raises InputError."""
    spec = Keys(source.read(dict[str, Any], "spec"), "spec.")
    try:
        if source.kind == "CIDRPool":
            subnet = _subnet(spec, "cidr")
            limits = subnet.prefixlen, subnet.max_prefixlen
            prefix = spec.number("perNodeNetworkPrefix", *limits)
            prefix = prefix or spec.refuse("perNodeNetworkPrefix", "a prefix length")
            return AddressPool(subnet, 1 << prefix - subnet.prefixlen)
        subnet = _subnet(spec, "subnet")
        _within(spec, "gateway", subnet)
        usable = _whole(subnet, None).size
        size = spec.number("perNodeBlockSize", 1, max(usable, 1))
        return AddressPool(subnet, usable // (size or spec.refuse("perNodeBlockSize", "a number")))
    except CniError as error:
        source.refuse((), f"{error.message}.", "Correct that value.", "bad-network")


def _whereabouts(ipam: Keys) -> Iterator[Range]:
    for each in (ipam, *_objects(ipam, "ipRanges")):
        if not (written := each.text("range")):
            continue
        # It also takes FIRST-LAST/PREFIX.
        first, dash, rest = written.rpartition("-")
        bounds = {"range": rest} | (
            {"range_start": first, "range_end": rest.split("/")[0]} if dash else {}
        )
        keys = Keys({key: each.get(key) for key in each.written} | bounds, "ipam.")
        ledger = f"whereabouts {ipam.text('network_name') or ''}"
        subnet = _subnet(keys, "range")
        if ipam.get("enable_overlapping_ranges") is False:
            ledger += f" {subnet}"
        excluded = each.get("exclude")
        for entry in excluded if isinstance(excluded, list) else ():
            _subnet(Keys({"exclude": entry}, "ipam."), "exclude", bare=True)
        yield _bounded(keys, "range", subnet, ("range_start", "range_end"), ledger)


def _host_local(ipam: Keys) -> Iterator[Range]:
    sets = ipam.get("ranges") or []
    if not (isinstance(sets, list) and all(isinstance(each, list) for each in sets)):
        ipam.refuse("ranges", 'a list of lists, such as [[{"subnet": "192.0.2.0/24"}]]')
    listed = _objects(
        Keys({"ranges": [entry for each in sets for entry in each]}, "ipam."), "ranges"
    )
    for each in [ipam, *listed] if ipam.get("subnet") else listed:
        if each.get("subnet") == "usePodCidr":
            continue
        subnet = _subnet(each, "subnet")
        if ip_interface(str(each.get("subnet"))).ip != subnet.network_address:
            each.refuse("subnet", f"the subnet's own address, {subnet}")
        yield _bounded(each, "subnet", subnet, ("rangeStart", "rangeEnd"), None)


def _static(entry: Keys) -> Range:
    subnet = _subnet(entry, "address")
    address = int(ip_interface(str(entry.get("address"))).ip)
    return Range(subnet, address, address, None)


def _bounded(
    keys: Keys, key: str, subnet: Subnet, bounds: tuple[str, str], ledger: str | None
) -> Range:
    if subnet.max_prefixlen - subnet.prefixlen < 2:
        keys.refuse(key, "larger: without its first and last address, nothing is left of it")
    whole = _whole(subnet, ledger)
    first, last = (_within(keys, bound, subnet) for bound in bounds)
    found = whole._replace(first=first or whole.first, last=last or whole.last)
    if found.size < 1:
        keys.refuse(bounds[1], f"an address that is not before {bounds[0]}")
    _within(keys, "gateway", subnet)
    return found


def _whole(subnet: Subnet, ledger: str | None) -> Range:
    return Range(subnet, int(subnet.network_address) + 1, int(subnet.broadcast_address) - 1, ledger)


def _subnet(keys: Keys, key: str, *, bare: bool = False) -> Subnet:
    text = keys.text(key, r"[0-9A-Fa-f:.]+(/[0-9]{1,3})?", 'a subnet, such as "192.0.2.0/24"') or ""
    try:
        if "/" in text or bare:
            return ip_network(text, strict=False)
    except ValueError:
        pass
    keys.refuse(key, 'an address with a valid prefix length, such as "192.0.2.0/24"')


def _within(keys: Keys, key: str, subnet: Subnet) -> int | None:
    if (text := keys.text(key)) is None:
        return None
    try:
        address = ip_address(text)
    except ValueError:
        keys.refuse(key, "an address")
    # With two ranges, the one gateway is of only one's family.
    if address not in subnet and (key != "gateway" or address.version == subnet.version):
        keys.refuse(key, f"an address in {subnet}")
    return int(address)


def _objects(keys: Keys, key: str) -> list[Keys]:
    value = keys.get(key) or []
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        raise CniError(Code.INVALID_CONFIG, f"ipam.{key} must be a list of objects")
    return [Keys(each, f"ipam.{key}[].") for each in value]
