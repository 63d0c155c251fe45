"""The configs of the sriov, ib-sriov, rdma and ipoib plugins."""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from verbena.cnierror import CniError, Code
from verbena.findings import nearest
from verbena.linux.vfs import ETH_P_8021AD, ETH_P_8021Q, LINK_STATES, VfSettings, Vlan
from verbena.networks.keys import Keys
from verbena.networks.plan import Plan

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,254}"
IFNAME = r"(?!\.\.?$)[!-$&-.0-9;-~]{1,15}"  # No "/" or ":", and no "%", which the kernel expands
AUXILIARY = r"[A-Za-z0-9_]{1,64}\.sf\.[0-9]{1,10}"
MARKER = "mellanox.infiniband.app"

_HEX = "[0-9a-fA-F]"
_ADDRESS = rf"{_HEX}{{4,8}}:{_HEX}{{2}}:{_HEX}{{2}}\.[0-7]"
_ZERO_GUID = ":".join(["00"] * 8)
_ALL_ONES_GUID = ":".join(["ff"] * 8)

_COMMON = (
    "cniVersion name type capabilities runtimeConfig args prevResult ipam dns deviceID pciBusID "
    "logLevel logFile cni.dev/valid-attachments cni.dev/attachments"
)
_KEYS = {
    "sriov": "vlan vlanQoS vlanProto mac min_tx_rate max_tx_rate spoofchk trust link_state mtu "
    "sourceRouting",
    "ib-sriov": "link_state pkey ibKubernetesEnabled rdmaIsolation vfioPciMode mtu sourceRouting "
    "guid",
    "rdma": "",
    "ipoib": "master mtu sourceRouting",
}
PLUGINS = tuple(_KEYS)


def plan(plugin: str, config: Keys, arguments: Mapping[str, str]) -> Plan:
    """`arguments` are those of CNI_ARGS. Raises CniError."""
    base = Plan(plugin=plugin, network=network_name(config))
    if plugin == "rdma":
        wanted = "a PCI address or an auxiliary name"
        device = config.text("deviceID", rf"{_ADDRESS}|{AUXILIARY}", wanted)
        return replace(base, device=device and device.lower(), move_rdma=True)
    base = replace(
        base,
        mtu=None if repr(config.get("mtu")) == "0" else config.number("mtu", 68, 65535),
        source_routing=config.flag("sourceRouting"),
    )
    if plugin != "sriov" and ipam_type(config) == "dhcp":
        config.section("ipam").refuse("type", "another plugin: dhcp does not work on InfiniBand")
    readers: dict[str, Callable[[Plan, Keys, Keys], Plan]]
    readers = {"sriov": _sriov, "ib-sriov": _ib_sriov, "ipoib": _ipoib}
    return readers[plugin](base, config, Keys(arguments, "CNI_ARGS "))


def network_name(config: Keys) -> str:
    return config.required("name", NAME, "a name of letters, digits, '_', '.' and '-'")


def ipam_type(config: Keys) -> str | None:
    return config.section("ipam").text("type", NAME, "the name of a plugin in CNI_PATH")


def dns(config: Keys) -> dict[str, object]:
    section = config.section("dns")
    return {key: section.get(key) for key in section.written if section.get(key)}


def warnings(plugin: str, config: Keys) -> Iterator[str]:
    known = f"{_COMMON} {_KEYS[plugin]}".split()
    folded = {key.lower() for key in known}
    for key in config.written:
        if key.lower() not in folded:
            guess = nearest(key[:64], known)
            yield f"the key {key[:64]!r} is ignored" + (f"; did you mean {guess}?" if guess else "")
    ipam = config.get("ipam")
    if isinstance(ipam, dict) and ipam and not Keys(ipam).get("type"):
        yield "ipam has no type, so it is ignored and the pod gets no address"
    if plugin == "ib-sriov" and config.get("guid"):
        yield (
            "a top-level guid is ignored, since every pod would get the same one; "
            "give each pod its own with infiniband-guid in its networks annotation"
        )


def is_unset(guid: str) -> bool:
    return guid in (_ZERO_GUID, _ALL_ONES_GUID)


def _sriov(base: Plan, config: Keys, arguments: Keys) -> Plan:
    lowest, highest = (config.number(key, 0, 2**31 - 1) for key in ("min_tx_rate", "max_tx_rate"))
    if lowest and highest and lowest > highest:
        config.refuse("min_tx_rate", f"at most max_tx_rate, which is {highest}")
    spoofchk, trust = (config.choice(key, ("on", "off")) for key in ("spoofchk", "trust"))
    settings = VfSettings(
        vlan=_vlan(config),
        mac=_mac(config.section("runtimeConfig")) or _mac(arguments) or _mac(config),
        rates=None if lowest is None and highest is None else (lowest or 0, highest or 0),
        spoofchk=None if spoofchk is None else spoofchk == "on",
        trust=None if trust is None else trust == "on",
        link_state=config.choice("link_state", LINK_STATES),
    )
    return replace(base, device=_device(config), vf=settings)


def _vlan(config: Keys) -> Vlan | None:
    vlan, qos = config.number("vlan", 0, 4094), config.number("vlanQoS", 0, 7)
    proto = config.choice("vlanProto", ("802.1q", "802.1ad"))
    if not vlan and (qos or proto == "802.1ad"):
        config.refuse("vlan", f"from 1 to 4094 when {'vlanQoS' if qos else 'vlanProto'} is set")
    if vlan is None:
        return None
    return Vlan(vlan, qos or 0, ETH_P_8021AD if proto == "802.1ad" else ETH_P_8021Q)


def _mac(keys: Keys) -> str | None:
    pattern = rf"(?!(00[:-]){{5}}00){_HEX}[02468aceACE]([:-]{_HEX}{{2}}){{5}}"
    mac = keys.text("mac", pattern, "a unicast MAC address, such as 02:00:00:00:00:01")
    return mac and mac.lower().replace("-", ":")


def _ib_sriov(base: Plan, config: Keys, arguments: Keys) -> Plan:
    own_arguments = config.section("args").section("cni")
    guid = (
        _guid(config.section("runtimeConfig"), "infinibandGUID")
        or _guid(own_arguments, "guid")
        or _guid(arguments, "guid")
    )
    link_state = config.choice("link_state", LINK_STATES)
    result = replace(
        base,
        device=_device(config),
        vf=VfSettings(link_state=link_state, node_guid=guid, port_guid=guid),
        move_rdma=config.flag("rdmaIsolation"),
        require_vfio=config.flag("vfioPciMode"),
    )
    if config.flag("ibKubernetesEnabled") and own_arguments.get(MARKER) != "configured":
        raise CniError(
            Code.TRY_AGAIN,
            f"network {base.network} is waiting for the InfiniBand controller to give this pod "
            f'a GUID and mark it with "{MARKER}": "configured"',
            "Check that the controller runs, or drop ibKubernetesEnabled to use the VF's own GUID.",
        )
    return result


def _guid(keys: Keys, key: str) -> str | None:
    guid = keys.text(key, rf"{_HEX}{{2}}(:{_HEX}{{2}}){{7}}", "eight colon-separated bytes in hex")
    if guid and is_unset(guid.lower()):
        keys.refuse(key, "a GUID that is neither zero nor all ones")
    return guid and guid.lower()


def _ipoib(base: Plan, config: Keys, arguments: Keys) -> Plan:
    return replace(base, master=config.required("master", IFNAME, "an IPoIB interface's name"))


def _device(config: Keys) -> str:
    if config.get("deviceID") is None:
        raise CniError(
            Code.INVALID_CONFIG,
            "deviceID is missing: Multus passed no device for this attachment",
            "The network's k8s.v1.cni.cncf.io/resourceName annotation must name a resource, "
            "and the pod must request one of it for each attachment.",
        )
    return config.required("deviceID", _ADDRESS, "a PCI address, such as 0000:3b:00.2").lower()
