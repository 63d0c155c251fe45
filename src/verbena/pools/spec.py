"""Pools as a config asks for them: parsed, normalised and frozen."""

import re
from typing import Literal

import msgspec

DRA = "dra:"  # Before a resource, in the key of a pool that DRA serves

DeviceType = Literal["netDevice", "accelerator", "auxNetDevice"]


class Place(msgspec.Struct, frozen=True):
    """Where something was written, for findings."""

    file: str | None = None
    line: int | None = None


class Parent(msgspec.Struct, frozen=True):
    """One entry of `pfNames` or `rootDevices`, such as `eth0#0,2-7`."""

    name: str  # An address is in full and lower case; a netdev's name is as written.
    ranges: tuple[tuple[int, int], ...] = ()  # Inclusive. None at all takes every index.

    def __str__(self) -> str:
        items = ",".join(str(a) if a == b else f"{a}-{b}" for a, b in self.ranges)
        return f"{self.name}#{items}" if items else self.name


class Selector(msgspec.Struct, frozen=True, kw_only=True):
    """One selector object. Values of a key are alternatives; an empty key imposes nothing.

    IDs are four lower-case hex digits and addresses are in full. A value of the wrong shape is
    kept as written, so that it matches nothing rather than widening the pool.
    """

    vendors: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()  # `deviceIDs` in a shared pool
    drivers: tuple[str, ...] = ()
    pf_devices: tuple[str, ...] = ()
    pci_addresses: tuple[str, ...] = ()
    acpi_indexes: tuple[str, ...] = ()
    pf_names: tuple[Parent, ...] = ()
    root_devices: tuple[Parent, ...] = ()
    if_names: tuple[str, ...] = ()  # Shared pools only
    link_types: tuple[str, ...] = ()
    ddp_profiles: tuple[str, ...] = ()
    pkeys: tuple[int, ...] = ()
    aux_types: tuple[str, ...] = ()
    is_rdma: bool = False
    need_vhost_net: bool = False
    vdpa_type: Literal["vhost", "virtio"] | None = None
    # By the key's documented spelling: "pfNames", "deviceIDs".
    places: dict[str, Place] = {}

    @property
    def is_empty(self) -> bool:
        """Whether it imposes nothing, and so takes every device."""
        return msgspec.structs.replace(self, places={}) == Selector()


class PoolSpec(msgspec.Struct, frozen=True, kw_only=True):
    prefix: str
    name: str
    selectors: tuple[Selector, ...]
    shared: bool = False  # From `configList`; otherwise from `resourceList`
    slots: int = 0  # `rdmaHcaMax`
    device_type: DeviceType = "netDevice"
    exclude_topology: bool = False
    additional_info: dict[str, dict[str, str]] = {}  # By "*" or full PCI address
    use_cdi: bool = False  # `useCdi`, beside the pool in the operator's objects
    allow_uplink: bool = False
    isolate: bool | None = None  # None leaves it to the agent's flag.
    verbs_only: bool = False
    memlock: bool = False
    pod_env: bool = False
    withdraw_degraded: bool = False
    dra: bool = False  # `api`
    allocation_policy: Literal["pack", "spread"] | None = None  # None packs.
    node_selector: dict[str, str] = {}
    node_name: str | None = None  # Its key in the SR-IOV operator's ConfigMap
    place: Place = Place()

    @property
    def resource(self) -> str:
        return f"{self.prefix}/{self.name}"

    @property
    def key(self) -> str:
        """Names its offer and its holds. When a pool changes API, those stay with the old one."""
        return dra_key(self.resource) if self.dra else self.resource


def dra_key(resource: str) -> str:
    return DRA + resource


def resource_of(key: str) -> str:
    """The reverse of `PoolSpec.key`, for keys that were stored."""
    return key.removeprefix(DRA)


def class_name(resource: str) -> str:
    """That of its DeviceClass: rdma-vf.nvidia.com for nvidia.com/rdma_vf."""
    prefix, _, name = resource.lower().partition("/")
    return f"{re.sub('[^a-z0-9]', '-', name).strip('-')}.{prefix}"[:253].strip(".-")


def variable_name(resource: str) -> str:
    """What lists a container's devices: PCIDEVICE_NVIDIA_COM_VF for nvidia.com/vf."""
    return f"PCIDEVICE_{resource}".upper().replace(".", "_").replace("/", "_")


class Locality(msgspec.Struct, frozen=True, kw_only=True):
    rail: str | None = None
    pcie_root: str | None = None
    pcie_switch: str | None = None
    numa_node: int | None = None


class AdapterSpec(msgspec.Struct, frozen=True, kw_only=True):
    """One entry of `adapters`. None leaves a setting as it is."""

    selectors: tuple[Selector, ...]
    node_selector: dict[str, str] = {}
    rail: str | None = None
    num_vfs: int | None = None
    mtu: int | None = None
    up: bool | None = None  # `linkState`
    vfio: tuple[tuple[int, int], ...] = ()  # Inclusive ranges of VF indexes
    rdma_mode: Literal["shared", "exclusive"] | None = None
    adopt: bool = False
    place: Place = Place()

    @property
    def changes_adapter(self) -> bool:
        return (self.num_vfs, self.mtu, self.up) != (None, None, None)


class Config(msgspec.Struct, frozen=True, kw_only=True):
    pools: tuple[PoolSpec, ...] = ()  # In order of precedence: as written, file by file
    rescan_seconds: int = 60  # `periodicUpdateInterval`; 0 leaves only events
    locality: dict[str, Locality] = {}  # By PCI address or interface name
    adapters: tuple[AdapterSpec, ...] = ()  # The first that selects a PF applies to it.
    awaits_labels: bool = False  # It is empty only because the node's labels are not known yet.

    @property
    def needs_labels(self) -> bool:
        """Whether what applies depends on the node's labels."""
        return any(pool.node_selector for pool in self.pools) or any(
            entry.node_selector for entry in self.adapters
        )

    @property
    def needs_ddp(self) -> bool:
        """Whether a scan must read DDP profiles, which is slow."""
        return any(selector.ddp_profiles for pool in self.pools for selector in pool.selectors)

    @property
    def needs_pkeys(self) -> bool:
        """Whether a scan must ask each port's firmware for its PKey. Claims can select by it."""
        return any(pool.dra or any(s.pkeys for s in pool.selectors) for pool in self.pools)
