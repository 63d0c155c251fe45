"""A claim's or class's opaque parameters, checked strictly and turned into an attachment."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import ip_address, ip_interface, ip_network
from typing import Any, NamedTuple, NoReturn

from msgspec.structs import replace

from verbena import addresses
from verbena.addresses import config as address_configs
from verbena.attach import kinds
from verbena.cnierror import CniError
from verbena.dra import ClaimError
from verbena.dra.record import Network
from verbena.linux.ip import Route
from verbena.linux.vfs import VfSettings
from verbena.networks import config as configs
from verbena.networks import rails
from verbena.networks.infiniband import (
    InfiniBand,
    Other,
    classify,
    infiniband,
    parse_pkey,
    plugins,
)
from verbena.networks.keys import Keys, unknown_key
from verbena.networks.result import Address, Result

_ETHERNET = (
    "vlan",
    "vlanQoS",
    "vlanProto",
    "mac",
    "min_tx_rate",
    "max_tx_rate",
    "spoofchk",
    "trust",
)
_OF_RDMA = ("rdmaQoS", "rdmaDeviceName")
_OF_PLUGIN = (*_ETHERNET, "link_state", "mtu", "sourceRouting", "ipam", "rails", *_OF_RDMA)
_INFINIBAND = ("pkey", "guid")
_OWN = ("apiVersion", "kind", "interface", "addresses", "routes", "network")
_OF_SHARED = ("child", "everyRail")
_KEYS = (*_OWN, *_OF_SHARED, *_INFINIBAND, *_OF_PLUGIN)
_OF_ONE_DEVICE = ("interface", "addresses", "mac", "rdmaDeviceName")
# On a shared adapter, these would change it for every pod, and for the node.
_OF_EXCLUSIVE = (
    *(key for key in _ETHERNET if key != "vlan"),
    "link_state",
    *_INFINIBAND,
    *_OF_RDMA,
)
_CHILDREN = ("macvlan", "ipvlan", "ipoib")
_INTERFACE = rf"(?!(lo|all|default)$){configs.IFNAME}"
# An IPAM plugin runs as root, and its other keys name files to read and write.
_TENANTS_IPAM = {
    "host-local": "ranges subnet rangeStart rangeEnd gateway routes",
    "static": "addresses routes",
    "whereabouts": "range ipRanges range_start range_end exclude gateway routes network_name",
    "nv-ipam": "poolName poolType",
    "dhcp": "",
    addresses.TYPE: " ".join(address_configs.KEYS),
}
# Of a named network
_IGNORED = (
    "args",
    "runtimeconfig",
    "deviceid",
    "cniversion",
    "name",
    "ibkubernetesenabled",
    "interface",
)
_ANY_DEVICE = "0000:00:00.0"


class Entry(NamedTuple):
    path: str
    parameters: object
    from_class: bool


class Target(NamedTuple):
    device: str
    is_vf: bool
    infiniband: bool
    siblings: int  # Other devices of the same request
    pool_class: str
    shared: bool = False
    bonded: bool = False
    rail: Sequence[str] = ()  # The names by which `rails` may name its rail


class Membership(NamedTuple):
    """The device needs a GUID from the controller, in this partition if one is given."""

    pkey: int | None
    chosen_by_claim: bool = False  # And not by its class or a network, which tenants do not write


class Parameters:
    """Later entries win, key by key. Everything raises ClaimError, with the key's path."""

    def __init__(self, entries: Sequence[Entry], namespace: str) -> None:
        self._values: dict[str, Any] = {}
        self._entries: dict[str, Entry] = {}
        for entry in entries:
            if not isinstance(entry.parameters, dict):
                raise ClaimError(f"{entry.path} must be an object")
            for key, value in entry.parameters.items():
                self._values[key], self._entries[key] = value, entry
                self._check_key(key)
        self._keys = Keys(self._values)
        self.definition = self._definition(namespace)

    def membership(self, network: InfiniBand | None) -> Membership | None:
        """`network` is the named one, if that is an InfiniBand network."""
        if self._values.get("guid", "auto") != "auto":
            self._refuse("guid", 'must be "auto"; only a pod under Multus can ask for a given GUID')
        if "pkey" in self._values:
            pkey = parse_pkey(self._values["pkey"])
            if pkey is None:
                self._refuse("pkey", 'must be "0x0001" to "0x7fff", in quotes')
            return Membership(pkey, chosen_by_claim=not self._entries["pkey"].from_class)
        if network and network.problem:
            self._refuse("network", f"is unusable: {network.problem}")
        if "guid" in self._values or (network and (network.pkey or network.awaits_marker)):
            return Membership(network.pkey if network else None)
        return None

    @property
    def every_rail(self) -> bool:
        with self._refusing():
            return self._keys.flag("everyRail")

    def possible_targets(self, definition: object = None) -> list[Target]:
        """For a check without a node: a device of the kind that they are for, on each rail."""
        chain = plugins(definition)
        types = {str(self._values.get("child")), *(str(each.get("type")) for each in chain)}
        target = Target(
            device="the device",
            is_vf=True,
            infiniband=bool(types & {"ib-sriov", "ipoib"} or self.membership(None)),
            siblings=0,
            pool_class="any",
            shared=bool(types & {*_CHILDREN} or self._values.keys() & {*_OF_SHARED}),
        )
        with self._refusing():
            named = next(filter(None, map(rails.names, (self._keys, *chain))), [])
        return [target._replace(rail=[name]) for name in named] or [target]

    def network(self, target: Target, definition: object = None) -> Network:
        """`definition` is the config of the NetworkAttachmentDefinition, if one is named."""
        self._check_suits(target)
        plugin = self._plugin(target, definition)
        config: dict[str, Any] = {"cniVersion": "1.0.0", "name": target.pool_class, "type": plugin}
        config |= {"sourceRouting": True} if target.shared else {}
        if self.definition:
            config |= self._defined(definition, plugin)
        own = {k: v for k, v in self._values.items() if k in (*_OF_PLUGIN, "interface")}
        config = {k: v for k, v in config.items() if k.lower() not in map(str.lower, own)} | own
        with self._refusing():
            config, rail = rails.on_rail(config, target.device, target.rail, _rail_keys(target))
        with self._refusing(rail):
            keys = Keys({"master": "any"} | config | {"deviceID": _ANY_DEVICE})
            plan = configs.with_rdma_settings(kinds.KINDS[plugin].plan(keys, {}), keys)
            ipam = configs.ipam_type(keys)
            address_configs.of_network(keys)
            interface = keys.text("interface", _INTERFACE, "up to 15 characters, and not lo")
        if "ipam" in own:
            self._check_ipam(ipam)
        if plan.vf != VfSettings() and not target.is_vf:
            setting = next(key for key in config if key in (*_ETHERNET, "link_state"))
            raise ClaimError(
                self._placed(f"{setting} is a setting of VFs, and {target.device} is none")
            )
        membership = self.membership(infiniband(definition))
        if membership and not target.is_vf:
            raise ClaimError(f"only a VF can be given a GUID, and {target.device} is none")
        if not target.shared:
            plan = replace(plan, device=target.device, any_function=True, move_rdma=False)
        elif plan.tos or plan.traffic_class or plan.rdma_name:
            self._refuse(
                "network", f"has settings of the RDMA device, and {target.device} is shared"
            )
        else:
            plan = replace(plan, adapter=target.device, master=Keys(config).text("master"))
        return Network(
            plan=replace(plan, rail=rail),
            interface=interface,
            static=Result(ips=self._addresses(), routes=self._routes()),
            ipam=ipam,
            config=json.dumps(config) if ipam else "",
            needs_guid=membership is not None,
            described=True,
        )

    def _check_suits(self, target: Target) -> None:
        for key in self._values:
            if key in _OF_EXCLUSIVE and target.shared:
                self._refuse(
                    key, f"is for a device of the pod's own, and {target.device} is shared"
                )
            if key in _OF_SHARED and not target.shared:
                self._refuse(key, f"is for a shared pool, and {target.device} is in none")
            if key in _ETHERNET and target.infiniband:
                self._refuse(key, f"is for Ethernet, and {target.device} is InfiniBand")
            if key in _INFINIBAND and not target.infiniband:
                self._refuse(key, f"is for InfiniBand, and {target.device} is not")
            if key in _OF_ONE_DEVICE and target.siblings:
                self._refuse(key, "can describe only one device; use a request for each")

    def _plugin(self, target: Target, definition: object) -> str:
        if not target.shared:
            return "ib-sriov" if target.infiniband else "sriov"
        with self._refusing():
            written = self._keys.choice("child", _CHILDREN)
        types = (str(each.get("type")) for each in plugins(definition))
        chosen = written or next((each for each in types if each in _CHILDREN), None)
        # A bond in LACP mode cannot tell several MAC addresses apart, so its children share one.
        usual = "ipoib" if target.infiniband else "ipvlan" if target.bonded else "macvlan"
        if chosen and (chosen == "ipoib") != target.infiniband:
            layer = "InfiniBand" if target.infiniband else "Ethernet"
            problem = f"is {chosen}, which does not work on {target.device}: it is {layer}"
            self._refuse("child" if written else "network", f"{problem}; use {usual}")
        return chosen or usual

    @contextlib.contextmanager
    def _refusing(self, rail: str | None = None) -> Iterator[None]:
        """For code that reads configs, whose messages start with a key."""
        try:
            yield
        except CniError as error:
            message = self._placed(str(error))
            raise ClaimError(f"on rail {rail}, {message}" if rail else message) from None

    def _check_key(self, key: str) -> None:
        if key not in _KEYS:
            self._refuse(key, unknown_key(key, _KEYS))

    def _definition(self, namespace: str) -> tuple[str, str] | None:
        if (written := self._values.get("network")) is None:
            return None
        if not isinstance(written, str) or not written or written.count("/") > 1:
            self._refuse("network", "must be the [namespace/]name of a NetworkAttachmentDefinition")
        other, _, name = written.rpartition("/")
        if other not in ("", namespace) and not self._entries["network"].from_class:
            self._refuse("network", "is in another namespace, which only a DeviceClass may name")
        return other or namespace, name

    def _defined(self, definition: object, plugin: str) -> dict[str, Any]:
        chain = [each for each in plugins(definition) if each.get("type") != "rdma"]
        types = [str(each.get("type")) for each in chain]
        if types != [plugin]:
            self._refuse(
                "network",
                f"must have the one plugin {plugin}, and has {', '.join(types) or 'none'}",
            )
        if classify(definition) is Other.SUSPECT:
            self._refuse("network", Other.SUSPECT.value)
        assert self.definition
        # Its name tells IPAM which addresses belong together, as under Multus.
        name = Keys(json.loads(str(definition))).get("name") or self.definition[1]
        config = {key: chain[0].get(key) for key in chain[0].written if key.lower() not in _IGNORED}
        for each in plugins(definition):
            with self._refusing():
                named = configs.rdma_name(each.section("args").section("cni"))
            settings = {
                "rdmaQoS": each.get("rdmaQoS"),
                "rdmaDeviceName": named or each.get("rdmaDeviceName"),
            }
            config |= {key: value for key, value in settings.items() if value}
        return config | {"name": name}

    def _check_ipam(self, plugin: str | None) -> None:
        if plugin is None or plugin in kinds.PLUGINS:
            self._refuse("ipam", "needs the type of an IPAM plugin")
        if self._entries["ipam"].from_class:
            return
        remedy = "put it in the DeviceClass, or in a NetworkAttachmentDefinition"
        if plugin not in _TENANTS_IPAM:
            self._refuse(
                "ipam", f"may be {', '.join(_TENANTS_IPAM)} in a claim; for {plugin}, {remedy}"
            )
        for key in self._values["ipam"]:
            if key not in ("type", *_TENANTS_IPAM[plugin].split()):
                self._refuse("ipam", f"may not have {key[:64]} in a claim; {remedy}")

    def _addresses(self) -> tuple[Address, ...]:
        found = []
        for index, written in enumerate(self._list("addresses")):
            try:
                if not isinstance(written, str) or "/" not in written:
                    raise ValueError
                found.append(Address(str(ip_interface(written))))
            except ValueError:
                self._refuse(
                    "addresses", "must be an address with its prefix, such as 192.0.2.5/24", index
                )
        return tuple(found)

    def _routes(self) -> tuple[Route, ...]:
        found = []
        for index, written in enumerate(self._list("routes")):
            try:
                if not isinstance(written, Mapping) or not written.keys() <= {"dst", "gw"}:
                    raise ValueError
                destination = ip_network(str(written.get("dst")))
                gateway = ip_address(str(written["gw"])) if "gw" in written else None
                if gateway and gateway.version != destination.version:
                    raise ValueError
                found.append(Route(str(destination), str(gateway) if gateway else None))
            except ValueError:
                self._refuse("routes", "must be like {dst: 198.51.100.0/24, gw: 192.0.2.1}", index)
        return tuple(found)

    def _list(self, key: str) -> list[object]:
        written = self._values.get(key, [])
        if not isinstance(written, list):
            self._refuse(key, "must be a list")
        return written

    def _placed(self, message: str) -> str:
        """The message starts with a key, which came from an entry or from the named network."""
        key = message.partition(" ")[0].partition(".")[0]
        if key in self._entries:
            return f"{self._entries[key].path}.{message}"
        source = f"network {'/'.join(self.definition)}" if self.definition else "the parameters"
        return f"{source}: {message}"

    def _refuse(self, key: str, problem: str, index: int | None = None) -> NoReturn:
        item = "" if index is None else f"[{index}]"
        raise ClaimError(f"{self._entries[key].path}.{key[:64]}{item} {problem}")


def _rail_keys(target: Target) -> list[str]:
    own = [] if target.shared else ["rdmaDeviceName"]
    return ["mtu", "interface", *([] if target.infiniband else ["vlan"]), *own]
