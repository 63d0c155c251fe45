"""Where in sysfs a device's ports and its interface are, on the host or in a pod."""

from typing import NamedTuple

from verbena.inventory.model import Device
from verbena.linux.sysfs import Folder, Sysfs


class Folders(NamedTuple):
    rdma: Folder | None
    ports: dict[int, Folder]
    netdev: Folder | None


def folders_of(device: Device, host: Sysfs, pod: Sysfs | None = None) -> Folders:
    """`pod` is the sysfs of the network namespace that has what is away from the host."""
    rdma, numbers, netdev = None, [], None
    if device.rdma_away:
        rdma = _with_verbs(pod.folder(_bus_path(device))) if pod else None
        listed = rdma.child("ports").names() if rdma else ()
        numbers = [int(name) for name in listed if name.isdecimal()]
    elif device.rdma_devices:
        rdma = host.resolved(device.rdma_devices[0].sysfs_path)
        numbers = [port.number for port in device.rdma_devices[0].ports]
    if device.netdevs:
        # Under its function, since another interface may have taken the name since the scan.
        holder = host.folder("/sys/class") if device.kind == "soft" else function_of(device, host)
        netdev = holder.child(f"net/{device.netdevs[0].name}")
    elif device.netdev_away and pod:
        net = pod.folder(f"{_bus_path(device)}/net")
        netdev = net.child(min(net.names())) if net.names() else None
    ports = {number: rdma.child(f"ports/{number}") for number in sorted(numbers) if rdma}
    return Folders(rdma, ports, netdev)


def is_inside(device: Device, pod: Sysfs) -> bool:
    """Whether this is the sysfs of the network namespace that has what is away from the host."""
    function = pod.folder(_bus_path(device))
    if not device.rdma_away:
        return bool(function.child("net").names())
    on_host = {each.name for each in device.management_devices}
    return bool(function.child("infiniband").names() - on_host)


def function_of(device: Device, host: Sysfs) -> Folder:
    for rdma in device.rdma_devices:
        if (above := rdma.sysfs_path.rsplit("/", 2)[0]).endswith(f"/{device.id}"):
            return host.resolved(above)
    return host.folder(f"/sys{_bus_path(device)}")


def _bus_path(device: Device) -> str:
    return f"/bus/{'auxiliary' if device.kind == 'sf' else 'pci'}/devices/{device.id}"


def _with_verbs(function: Folder) -> Folder | None:
    """A management device stays on the host, so the pod's sysfs lists only the one with verbs."""
    infiniband = function.child("infiniband")
    return infiniband.child(min(infiniband.names())) if infiniband.names() else None
