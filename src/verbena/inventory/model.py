"""What a scan found, as frozen values. `None` means that the host does not say."""

from typing import Literal

import msgspec

Kind = Literal["pf", "vf", "sf", "soft"]

STUCK = "sysfs"  # Among a device's unreadable fields: a read of its files does not return.

NETWORK_CLASSES = ("02", "0c06")


class _Value(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Netdev(_Value, frozen=True, kw_only=True):
    name: str
    link_type: str | None = None  # "ether" or "infiniband"
    up: bool | None = None  # IFF_UP
    carrier: bool | None = None  # None while the interface is down
    operstate: str | None = None
    mtu: int | None = None
    address: str | None = None
    phys_port_name: str | None = None


class Port(_Value, frozen=True, kw_only=True):
    number: int
    state: str | None = None  # "ACTIVE", "INIT", "DOWN"
    phys_state: str | None = None  # "LinkUp", "Polling", "Disabled"
    link_layer: str | None = None  # "InfiniBand", "Ethernet" or, as on EFA, "Unknown"
    rate: str | None = None  # "100 Gb/sec (4X EDR)"
    pkey: int | None = None  # Entry 0 of the table, with its membership bit; InfiniBand only
    guid: str | None = None  # Eight colon-separated bytes; InfiniBand only
    umad: str | None = None  # "umad3"
    issm: str | None = None  # "issm3"
    gid_addresses: int | None = None  # How many addresses its GID table holds; a PF's RoCE only

    @property
    def room_for_pods(self) -> int | None:
        """In its GID table. A pod has an address and a link-local one, and so has the node."""
        return self.gid_addresses // 2 - 1 if self.gid_addresses else None


class RdmaDevice(_Value, frozen=True, kw_only=True):
    """Node names are sysfs's; `Inventory.nodes` says which of them exist under /dev."""

    name: str
    sysfs_path: str  # Resolved, as the host sees it: /sys/devices/.../infiniband/mlx5_0
    node_guid: str | None = None
    uverbs: str | None = None  # "uverbs3"
    ucm: str | None = None
    ports: tuple[Port, ...] = ()  # Without those of a switch's representors

    def nodes(self, verbs_only: bool = False) -> list[str]:
        """By name, those that belong to this RDMA device alone."""
        ports = () if verbs_only else self.ports
        mad = (name for port in ports for name in (port.umad, port.issm))
        return [name for name in (self.uverbs, self.ucm, *mad) if name]


class Vfio(_Value, frozen=True, kw_only=True):
    group: str
    noiommu: bool = False


class Vdpa(_Value, frozen=True, kw_only=True):
    name: str
    type: Literal["vhost", "virtio"] | None = None  # None while unbound
    node: str | None = None  # "vhost-vdpa-0"


class Device(_Value, frozen=True, kw_only=True):
    """A PCI function, a subfunction or a soft RDMA device.

    A subfunction has its parent's class, IDs, NUMA node and PCIe path. So has a soft device whose
    netdev belongs to a function; that function is its parent, and that netdev its only one.
    """

    id: str  # PCI address, auxiliary name, or the RDMA name of a soft device
    kind: Kind  # A function with no `physfn` is a "pf", as is a VF passed into a guest.
    pci_class: str | None = None  # "0200"
    vendor: str | None = None  # "15b3"
    device: str | None = None  # "101e"
    driver: str | None = None  # None while unbound. A subfunction's is its own: "mlx5_core.sf".
    parent: str | None = None
    index: int | None = None  # The N of the parent's `virtfnN`, or `sfnum`
    numa_node: int | None = None
    pcie_root: str | None = None  # "pci0000:10"
    pcie_path: tuple[str, ...] = ()  # The bridges above the function, root port first
    acpi_index: str | None = None
    total_vfs: int = 0
    num_vfs: int = 0
    switchdev: bool = False
    netdevs: tuple[Netdev, ...] = ()  # By name, and IPoIB children last; without representors
    representor: str | None = None  # The parent's netdev that stands for this VF or SF
    bond: Netdev | None = None  # The one that a PF's netdev is a member of
    rdma_devices: tuple[RdmaDevice, ...] = ()
    # Those without verbs beside one that has them, as on a multi-plane adapter. They carry no data.
    management_devices: tuple[RdmaDevice, ...] = ()
    rdma_auxiliary: bool = False  # Its driver has made a device for an RDMA driver to bind to.
    # `net/` or `infiniband/` is there but empty: its entry is in another network namespace.
    netdev_away: bool = False
    rdma_away: bool = False
    vfio: Vfio | None = None
    uio: str | None = None  # "uio0"
    vdpa: Vdpa | None = None
    ddp_profile: str | None = None  # The PF's for a VF. Read only when the scan is asked to.
    uplink: str | None = None  # If the default route depends on it, how: "eno1, under bond0"
    # Fields whose files exist but could not be read: those above, and those of the device's
    # netdevs, RDMA devices and ports, such as "link_type" and "pkey".
    unreadable: frozenset[str] = frozenset()

    @property
    def is_network(self) -> bool:
        """By its PCI class: a network or InfiniBand controller, and not an accelerator."""
        return (self.pci_class or "").startswith(NETWORK_CLASSES)

    @property
    def label(self) -> str:
        """What people know it by: its interface's name, or else its ID."""
        return self.netdevs[0].name if self.netdevs else self.id

    @property
    def function(self) -> str:
        """For a subfunction, the function that it sits on; otherwise the device's own ID."""
        return self.parent if self.kind == "sf" and self.parent else self.id

    @property
    def rdma_nodes(self) -> list[str]:
        """Those of all its RDMA devices, by name."""
        adapters = (*self.rdma_devices, *self.management_devices)
        return [name for rdma in adapters for name in rdma.nodes()]

    @property
    def rdma_node_paths(self) -> list[str]:
        return [f"/dev/infiniband/{name}" for name in self.rdma_nodes]


class Inventory(_Value, frozen=True, kw_only=True):
    devices: dict[str, Device]  # By id, in address order, each parent before its children
    # The device nodes of interest that exist: /dev/infiniband/*, /dev/vfio/*, /dev/uio*,
    # /dev/vhost-* and /dev/net/tun.
    nodes: frozenset[str] = frozenset()
    rdma_netns_mode: Literal["shared", "exclusive"] | None = None
    # Those of infiniband, infiniband_verbs and infiniband_mad that /sys/class has, each with its
    # `abi_version` if it has one.
    rdma_classes: dict[str, int | None] = {}
    modules: frozenset[str] = frozenset()  # Those of `drivers.RDMA_MODULES` that are loaded

    def parent_of(self, device: Device) -> Device | None:
        return self.devices.get(device.parent) if device.parent else None
