"""What a container gets for one device. The agent stores these values, so fields only get added."""

from collections.abc import Iterable, Mapping

import msgspec

from verbena.grants import sysfs_links
from verbena.inventory.model import Device, Inventory, RdmaDevice
from verbena.pools.selection import RDMA_CM, Member
from verbena.pools.spec import PoolSpec, variable_name

_VHOST_NET, _TUN = "/dev/vhost-net", "/dev/net/tun"
_UIO_DRIVERS = ("uio", "igb_uio")


class Terms(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the config asks for with a device. A held device keeps these through config edits."""

    rdma: bool = False
    vhost_net: bool = False
    vdpa: bool = False
    device_info: bool = False
    topology: bool = False
    extra: dict[str, str] = {}
    isolate: bool = False
    verbs_only: bool = False
    memlock: bool = False
    pod_env: bool = False
    allow_uplink: bool = False

    @classmethod
    def of(cls, spec: PoolSpec, member: Member) -> "Terms":
        device, selector, info = member.device, member.selector, spec.additional_info
        return cls(
            rdma=selector.is_rdma or spec.shared,
            vhost_net=selector.need_vhost_net,
            vdpa=selector.vdpa_type is not None,
            device_info=spec.device_type == "netDevice"
            and not spec.shared
            and device.kind != "soft",
            topology=not spec.exclude_topology,
            extra=info.get("*", {}) | info.get(device.function, {}),
            isolate=bool(spec.isolate),
            verbs_only=spec.verbs_only,
            memlock=spec.memlock,
            pod_env=spec.pod_env,
            allow_uplink=spec.allow_uplink,
        )


class Grant(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    nodes: dict[str, str] = {}  # The path in the container, to the path on the host
    info: dict[str, dict[str, str]] = {}  # The device's entry in PCIDEVICE_*_INFO
    device_info: dict[str, object] | None = None  # The file that Multus publishes
    view: dict[str, str] = {}  # Entries below /sys/class, to the targets of their links
    rdma_ports: dict[str, tuple[int, ...]] = {}  # By RDMA device


def grant(device: Device, terms: Terms, inventory: Inventory) -> Grant:
    nodes: dict[str, str] = {}
    info = {"generic": {"deviceID": device.id}}

    def section(name: str, paths: Mapping[str, str]) -> None:
        info[name] = dict(paths)
        nodes.update((path, path) for path in paths.values())

    if device.vfio:
        group = f"/dev/vfio/{device.vfio.group}"
        section("vfio", {"mount": "/dev/vfio/vfio", "dev-mount": group})
        if device.vfio.noiommu:
            nodes[group] = f"/dev/vfio/noiommu-{device.vfio.group}"
    if device.uio and device.driver in _UIO_DRIVERS:
        section("uio", {"mount": f"/dev/{device.uio}"})
    adapters = device.rdma_devices if terms.rdma else ()
    rdma_names = ",".join(rdma.name for rdma in adapters)
    # Subnet management is all that a management device is for.
    granted = adapters + (device.management_devices if adapters and not terms.verbs_only else ())
    if adapters:
        paths = [path for rdma in granted for path in rdma_nodes(rdma, terms.verbs_only)]
        paths = [path for path in (*paths, RDMA_CM) if path in inventory.nodes]
        nodes.update((path, path) for path in paths)
        info["rdma"] = _first_of_each_kind(paths) | {"rdma_dev": rdma_names}
    if terms.vhost_net and {_VHOST_NET, _TUN} <= inventory.nodes:
        section("vhost", {"net-mount": _VHOST_NET, "tun-mount": _TUN})
    if terms.vdpa and device.vdpa:
        section("vdpa", {"mount": f"/dev/{device.vdpa.node}"} if device.vdpa.node else {})
    if terms.extra:
        info["extra"] = terms.extra
    device_info = _device_info(device, terms, rdma_names) if terms.device_info else None
    return Grant(
        nodes=nodes,
        info=info,
        device_info=device_info,
        view=dict(link for rdma in granted for link in sysfs_links.links(rdma, nodes)),
        rdma_ports={rdma.name: tuple(port.number for port in rdma.ports) for rdma in adapters},
    )


def rdma_nodes(rdma: RdmaDevice, verbs_only: bool = False) -> list[str]:
    """The paths of the nodes that belong to this RDMA device alone."""
    return [f"/dev/infiniband/{name}" for name in rdma.nodes(verbs_only)]


def variables(resource: str, grants: Mapping[str, Grant]) -> dict[str, str]:
    """The PCIDEVICE_* pair for one container's devices from one exclusive pool."""
    name = variable_name(resource)
    info = {device: grant.info for device, grant in grants.items()}
    return {
        name: ",".join(grants),
        f"{name}_INFO": msgspec.json.encode(info, order="deterministic").decode(),
    }


def all_nodes(grants: Iterable[Grant]) -> dict[str, str]:
    return {path: source for grant in grants for path, source in grant.nodes.items()}


def _first_of_each_kind(paths: Iterable[str]) -> dict[str, str]:
    first: dict[str, str] = {}
    for path in paths:
        kind = path.rpartition("/")[2].rstrip("0123456789")
        if kind != "ucm":
            first.setdefault(kind, path)
    return first


def _device_info(device: Device, terms: Terms, rdma_names: str) -> dict[str, object]:
    details = {"pci-address": device.id}
    if terms.vdpa and device.vdpa:
        details |= {"parent-device": device.vdpa.name, "driver": device.vdpa.type or ""}
        if device.vdpa.node:
            details["path"] = f"/dev/{device.vdpa.node}"
        return {"type": "vdpa", "version": "1.1.0", "vdpa": details}
    if rdma_names:
        details["rdma-device"] = rdma_names
    return {"type": "pci", "version": "1.1.0", "pci": details}
