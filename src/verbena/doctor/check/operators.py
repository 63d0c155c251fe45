"""The SR-IOV and NVIDIA network operators' objects, as the pools and networks that they make."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from verbena.doctor.check.records import Definition
from verbena.doctor.check.where import Where, where
from verbena.documents.source import Source
from verbena.findings import Finding
from verbena.kube.objects import Fields, Kind
from verbena.pools.config import names, shapes
from verbena.pools.spec import Place, PoolSpec, Selector

POLICY = "SriovNetworkNodePolicy"
SRIOV_API = "sriovnetwork.openshift.io/v1"
NVIDIA_API = "mellanox.com/v1alpha1"
NV_IPAM_KINDS = {
    kind: Kind("nv-ipam.nvidia.com/v1alpha1", kind, f"{kind.lower()}s")
    for kind in ("IPPool", "CIDRPool")
}

_MOST_MELLANOX_VFS = 128
_COMMON = ("networkNamespace", "ipam", "metaPlugins")
_VF = {"resourceName": None, "capabilities": None, "linkState": "link_state"}
_SRIOV_KEYS = {
    **_VF,
    **{key: key for key in ("vlan", "vlanQoS", "vlanProto", "trust", "logLevel", "logFile")},
    "spoofChk": "spoofchk",
    "minTxRate": "min_tx_rate",
    "maxTxRate": "max_tx_rate",
}
# By kind: its API, its plugin, and each field's CNI key, if the value is passed as it is
_NETWORKS: dict[str, tuple[str, str, dict[str, str | None]]] = {
    "SriovNetwork": (SRIOV_API, "sriov", _SRIOV_KEYS),
    "SriovIBNetwork": (SRIOV_API, "ib-sriov", _VF),
    "MacvlanNetwork": (NVIDIA_API, "macvlan", {key: key for key in ("master", "mode", "mtu")}),
    "HostDeviceNetwork": (NVIDIA_API, "host-device", {"resourceName": None}),
    "IPoIBNetwork": (NVIDIA_API, "ipoib", {"master": "master"}),
}

KINDS = {kind: Kind(api, kind, f"{kind.lower()}s") for kind, (api, _, _) in _NETWORKS.items()}
KINDS[POLICY] = Kind(SRIOV_API, POLICY, "sriovnetworknodepolicies")


class NicSelector(Fields):
    vendor: str = ""
    device_id: str = msgspec.field(default="", name="deviceID")
    root_devices: list[str] = []
    pf_names: list[str] = []
    net_filter: str = ""


class Policy(Fields):
    resource_name: str
    num_vfs: Annotated[int, msgspec.Meta(ge=0)]
    nic_selector: NicSelector
    node_selector: dict[str, str] = {}
    priority: Annotated[int, msgspec.Meta(ge=0, le=99)] = 99
    mtu: int = 0
    device_type: Literal["netdevice", "vfio-pci"] = "netdevice"
    link_type: Literal["eth", "ETH", "ib", "IB", ""] = ""
    is_rdma: bool = False
    e_switch_mode: Literal["legacy", "switchdev", ""] = ""
    vdpa_type: Literal["virtio", "vhost", ""] = ""
    bridge: dict[str, object] = {}
    need_vhost_net: bool = False
    exclude_topology: bool = False
    externally_managed: bool = False


class _Range(NamedTuple):
    pf: str
    first: int
    last: int
    nodes: dict[str, str]
    where: Where


class Operators:
    def __init__(self, findings: list[Finding]) -> None:
        self._findings = findings
        self.policies: dict[str, tuple[Policy, Where]] = {}
        self._networks: dict[str, Definition] = {}
        self._in_nvidias_chart = False
        self.prefix: str | None = None  # Given, or else found by `resolve`
        self.resources: set[str] = set()  # Those of the policies, after `resolve`

    def add(self, source: Source) -> None:
        """Raises InputError."""
        self._in_nvidias_chart |= source.namespace in (
            "network-operator",
            "nvidia-network-operator",
        )
        if source.kind != POLICY:
            self._add_network(source)
        elif source.name != "default":  # The operator ignores that one.
            policy = source.read(Policy, "spec", strict=True)
            self.policies[source.name] = policy, where(source, "spec")

    def resolve(
        self, resources: Iterable[str]
    ) -> tuple[list[PoolSpec], dict[str, Definition], dict[str, int]]:
        """The pools, the networks, and by resource the MTU that a policy sets.

        The operator's prefix is in none of its objects, so it is taken from known `resources`.
        """
        named = {policy.resource_name for policy, _ in self.policies.values()}
        named |= {each.resource for each in self._networks.values()}
        parts = (resource.partition("/") for resource in resources)
        prefixes = Counter(prefix for prefix, _, name in parts if name in named)
        usual = "nvidia.com" if self._in_nvidias_chart else "openshift.io"
        self.prefix = prefix = self.prefix or (prefixes.most_common(1)[0][0] if prefixes else usual)
        pools: dict[str, PoolSpec] = {}
        mtus: dict[str, int] = {}
        for policy, at in self.policies.values():
            self._findings += problems(policy, at)
            links = filter(None, [shapes.link_type(policy.link_type)])
            selector = Selector(link_types=tuple(links), is_rdma=policy.is_rdma)
            name, place = policy.resource_name, Place(at.file, at.line)
            selectors = (*(pools[name].selectors if name in pools else ()), selector)
            pools[name] = PoolSpec(prefix=prefix, name=name, selectors=selectors, place=place)
            if policy.mtu:
                mtus[f"{prefix}/{name}"] = policy.mtu
        self.resources = {pool.resource for pool in pools.values()}
        networks = {
            key: each._replace(resource=f"{prefix}/{each.resource}")
            if each.resource and "/" not in each.resource
            else each
            for key, each in self._networks.items()
        }
        return list(pools.values()), networks, mtus

    def overlaps(self) -> Iterator[Finding]:
        """The operator's webhook refuses them. Without it, priorities decide."""
        return _overlaps(list(self.policies.values()))

    def _add_network(self, source: Source) -> None:
        api, plugin, keys = _NETWORKS[source.kind]
        spec = source.read(dict[str, Any], "spec")
        source.warn_of_unknown(spec, [*keys, *_COMMON], ("spec",))
        version = "1.0.0" if api == SRIOV_API else "0.3.1"
        config = {"cniVersion": version, "name": source.name, "type": plugin}
        config |= {key: spec[field] for field, key in keys.items() if key and field in spec}
        config |= {
            key: self._json(source, key, "{}") for key in ("ipam", "capabilities") if key in spec
        }
        chained = self._json(source, "metaPlugins", "[{}]") if "metaPlugins" in spec else None
        whole: dict[str, Any] = config
        if chained:
            common = {key: config.pop(key) for key in ("cniVersion", "name")}
            whole = common | {"plugins": [config, *chained]}
        resource = str(spec.get("resourceName", ""))
        if plugin == "host-device" and resource and not resource.startswith("nvidia.com/"):
            resource = f"nvidia.com/{resource}"
        namespace = spec.get("networkNamespace") or (
            source.namespace if api == SRIOV_API else "default"
        )
        places = where(source, "spec"), where(source, "spec", "resourceName")
        self._networks[f"{namespace}/{source.name}"] = Definition(
            json.dumps(whole), resource, *places, by_operator=True
        )

    def _json(self, source: Source, key: str, form: str) -> Any:
        """A field that holds JSON as a string. If it is broken, the others are still checked."""
        text = source.data["spec"][key]
        try:
            if isinstance(text, str):
                return json.loads(form.format(text)) if text.strip() else None
            cause = "it must be a string"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        fix = f"Write strict JSON after `{key}: |`, with double quotes and no trailing comma."
        at = where(source, "spec", key)
        self._findings.append(at.error("bad-network", f"spec.{key} is not JSON: {cause}.", fix))
        return None


def problems(policy: Policy, at: Where) -> Iterator[Finding]:
    """What the operator's webhook refuses."""
    nics = policy.nic_selector
    if problem := names.name_problem(policy.resource_name):
        yield at.error("bad-name", *problem)
    if not any(msgspec.structs.astuple(nics)):
        message = "Its nicSelector is empty, so it selects no adapter."
        yield at.error("selector-no-match", message, "Give a vendor, pfNames or rootDevices.")
    if not policy.num_vfs or (nics.vendor == "15b3" and policy.num_vfs > _MOST_MELLANOX_VFS):
        fix = f"Give at least 1, and on NVIDIA's adapters at most {_MOST_MELLANOX_VFS}."
        yield at.error("bad-value", f"numVfs is {policy.num_vfs}.", fix)
    if policy.device_type == "vfio-pci" and (policy.is_rdma or policy.vdpa_type):
        message = "A VF that is bound to vfio-pci has no RDMA or vDPA device."
        yield at.error("selector-conflict", message, "Use deviceType: netdevice.")
    for entry in nics.pf_names:
        found = shapes.ranges(entry.partition("#")[2]) if "#" in entry else ((0, 0),)
        if not found or len(found) > 1 or found[0][1] >= max(policy.num_vfs, 1):
            message = f"{entry} is not one range within the {policy.num_vfs} VFs."
            yield at.error("bad-range", message, "Write NAME#FIRST-LAST, counting from 0.")


def _overlaps(policies: list[tuple[Policy, Where]]) -> Iterator[Finding]:
    ranges = [
        _Range(entry.partition("#")[0], first, last, policy.node_selector, at)
        for policy, at in policies
        for entry in policy.nic_selector.pf_names
        for first, last in shapes.ranges(entry.partition("#")[2]) or ((0, policy.num_vfs - 1),)
    ]
    for _, group in itertools.groupby(sorted(ranges, key=lambda r: r[:3]), lambda r: r.pf):
        for a, b in itertools.combinations(group, 2):
            # Unless one selector includes the other, they may be for different nodes.
            same_nodes = a.nodes.items() <= b.nodes.items() or b.nodes.items() <= a.nodes.items()
            if b.first <= a.last and same_nodes:
                message = f"It takes VFs of {a.pf} that {a.where.subject} takes too."
                yield b.where.error(
                    "selector-conflict", message, "Give each its own NAME#FIRST-LAST."
                )
