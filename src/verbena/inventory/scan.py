"""Takes one snapshot of the host's network devices."""

import contextlib
import re
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from verbena.inventory import pci
from verbena.inventory.model import Device, Inventory
from verbena.inventory.netdevs import Interfaces, read_interfaces, read_netdev
from verbena.inventory.rdma import RdmaReader
from verbena.inventory.uplink import find_uplinks, netdev_folder
from verbena.inventory.vdpa import find_vdpa
from verbena.linux import devlink, rdma
from verbena.linux.ddp import running_profile
from verbena.linux.host import Host
from verbena.linux.netlink import NETLINK_GENERIC, NETLINK_RDMA, Netlink
from verbena.linux.sysfs import Folder, Sysfs

_INHERITED = frozenset({"pci_class", "vendor", "device", "numa_node", "pcie_root", "pcie_path"})
_SUBFUNCTION = re.compile(r"\w+\.sf\.(\d+)")
# A virtio device, or an auxiliary one such as ice.roce.0.
_INNER_DEVICE = re.compile(r"virtio\d+|\w+\.(?!sf\.)[\w-]+\.\d+")


def scan(host: Host, *, ddp: bool = False, sysfs: Sysfs | None = None) -> Inventory:
    """What the host has now. Blocks, and does not fail for a file or a device that does.

    With `ddp`, a live host is also asked for DDP profiles, which may start `ddptool`.
    """
    sysfs = sysfs or Sysfs(host)
    devices = _Scan(host, sysfs).devices()
    if ddp and host.live:
        devices = _with_ddp_profiles(devices)
    return Inventory(
        devices=devices,
        nodes=frozenset(_nodes(sysfs)),
        rdma_netns_mode=_netns_mode(host, sysfs),
        rdma_classes=_rdma_classes(sysfs),
    )


class _Scan:
    def __init__(self, host: Host, sysfs: Sysfs) -> None:
        self._host = host
        self._sysfs = sysfs
        self._rdma = RdmaReader(sysfs)
        self._vdpa = find_vdpa(sysfs)
        self._uplinks = find_uplinks(host, sysfs)
        self._representors: dict[str | None, dict[str, str]] = {}

    def devices(self) -> dict[str, Device]:
        devices = {}
        for function, folder in pci.read_functions(self._sysfs):
            devices[function.id] = self._complete(function, folder)
            devices.update((sf.id, sf) for sf in self._subfunctions(function, folder))
        owners = {netdev.name: device for device in devices.values() for netdev in device.netdevs}
        devices.update((soft.id, soft) for soft in self._soft_devices(owners))
        return devices

    def _complete(self, device: Device, folder: Folder) -> Device:
        """Add what a driver puts into the folder of a function or subfunction."""
        vdpa, vdpa_folder = self._vdpa.get(device.id, (None, None))
        holders = [folder]
        if "net" not in folder.names() or "infiniband" not in folder.names():
            holders += _inner_devices(folder)
        if vdpa_folder:
            holders += _inner_devices(vdpa_folder)
        interfaces = read_interfaces(holders, eswitch=device.kind == "pf")
        self._representors[device.id] = interfaces.representors
        found = [self._rdma.under(holder) for holder in holders if "infiniband" in holder.names()]
        uplinks = (self._uplinks.get(netdev.name) for netdev in interfaces.own)
        return replace(
            device,
            switchdev=self._is_switchdev(device.id, interfaces),
            netdevs=interfaces.own,
            representor=self._representors.get(device.parent, {}).get(
                f"{device.kind}{device.index}"
            ),
            rdma_devices=tuple(each for devices, _ in found for each in devices),
            netdev_away=interfaces.away,
            rdma_away=any(away for _, away in found) and "rdma_devices" not in folder.unreadable,
            vdpa=vdpa,
            uplink=next(filter(None, uplinks), None),
            unreadable=frozenset(folder.unreadable),
        )

    def _is_switchdev(self, address: str, interfaces: Interfaces) -> bool:
        if interfaces.representors:
            return True
        if interfaces.switch_port and self._host.live:
            # Some drivers give the port a switch ID in legacy mode too.
            with contextlib.suppress(OSError), Netlink.open(NETLINK_GENERIC) as netlink:
                return devlink.is_switchdev(netlink, address)
        return interfaces.switch_port

    def _subfunctions(self, parent: Device, parent_folder: Folder) -> Iterator[Device]:
        names = (name for name in parent_folder.names() if ".sf." in name)
        matches = filter(None, map(_SUBFUNCTION.fullmatch, names))
        for match in sorted(matches, key=lambda match: int(match[1])):
            folder = parent_folder.apart(match[0])
            folder.unreadable |= parent_folder.unreadable & _INHERITED
            subfunction = replace(
                _child_of(parent, match[0], "sf"),
                driver=pci.read_driver(folder),
                index=folder.read("sfnum", "index", int),  # Not the number in its name.
            )
            if folder.names() or folder.exists():
                yield self._complete(subfunction, folder)

    def _soft_devices(self, owners: dict[str, Device]) -> Iterator[Device]:
        for place in ("/sys/class/infiniband", "/sys/devices/virtual/infiniband"):
            listing = self._sysfs.folder(place)
            for name in sorted(set(listing.names()) - self._rdma.seen):
                folder = listing.apart(name)
                # Hardware of a class that is not listed has a `device`, or lies elsewhere.
                soft = folder.path.startswith(("/sys/devices/virtual/", "/sys/class/"))
                if soft and folder.names() and "device" not in folder.names():
                    yield self._soft_device(folder, name, owners)

    def _soft_device(self, folder: Folder, name: str, owners: dict[str, Device]) -> Device:
        # siw has no `parent` file.
        netdev = folder.text("parent", "netdevs")
        netdev = netdev or folder.child("ports/1/gid_attrs/ndevs").text("0", "netdevs")
        if owner := owners.get(netdev or ""):
            device = _child_of(owner, name, "soft")
            netdevs = tuple(own for own in owner.netdevs if own.name == netdev)
            folder.unreadable |= owner.unreadable & (_INHERITED | {"link_type"})
        else:
            device = Device(id=name, kind="soft")
            netdevs = ()
            if netdev:
                found = netdev_folder(self._sysfs, netdev)
                netdevs = (read_netdev(found, netdev),)
                folder.unreadable |= found.unreadable
        iwarp = (folder.text("node_type", "driver") or "").endswith("RNIC")
        return replace(
            device,
            driver="siw" if iwarp else "rdma_rxe",
            netdevs=netdevs,
            rdma_devices=(self._rdma.read(folder, name),),
            uplink=self._uplinks.get(netdev or ""),
            unreadable=frozenset(folder.unreadable),
        )


def _child_of(parent: Device, name: str, kind: Literal["sf", "soft"]) -> Device:
    inherited = {field: getattr(parent, field) for field in _INHERITED}
    return Device(id=name, kind=kind, parent=parent.id, **inherited)


def _inner_devices(folder: Folder) -> list[Folder]:
    return [folder.child(name) for name in sorted(filter(_INNER_DEVICE.fullmatch, folder.names()))]


def _with_ddp_profiles(devices: dict[str, Device]) -> dict[str, Device]:
    # Only Intel has DDP; other vendors use `fw.app.name` for other things.
    profiles = {
        device.id: running_profile(device.id)
        for device in devices.values()
        if device.kind == "pf" and device.vendor == "8086" and device.driver
    }
    return {
        id: replace(device, ddp_profile=profiles.get(device.parent or id))
        for id, device in devices.items()
    }


def _nodes(sysfs: Sysfs) -> Iterator[str]:
    yield from (
        f"/dev/{n}" for n in sysfs.folder("/dev").names() if n.startswith(("uio", "vhost-"))
    )
    for folder in ("/dev/infiniband", "/dev/vfio"):
        names = sysfs.folder(folder).names()
        # These hold udev's links and VFIO's per-device nodes.
        yield from (f"{folder}/{n}" for n in names if n != "devices" and not n.startswith("by-"))
    if "tun" in sysfs.folder("/dev/net").names():
        yield "/dev/net/tun"


def _rdma_classes(sysfs: Sysfs) -> dict[str, int | None]:
    return {
        name: folder.read("abi_version", "rdma_classes", int)
        for name in ("infiniband", "infiniband_verbs", "infiniband_mad")
        if (folder := sysfs.folder(f"/sys/class/{name}")).exists()
    }


def _netns_mode(host: Host, sysfs: Sysfs) -> Literal["shared", "exclusive"] | None:
    # Opening the socket would load ib_core on a host that has not.
    if host.live and sysfs.folder("/sys/class/infiniband").exists():
        with contextlib.suppress(OSError), Netlink.open(NETLINK_RDMA) as netlink:
            return rdma.RdmaDevices(netlink).netns_mode()
    match sysfs.folder("/sys/module/ib_core/parameters").text("netns_mode", "rdma_netns_mode"):
        case "Y" | "1":
            return "shared"
        case "N" | "0":
            return "exclusive"
    return None
