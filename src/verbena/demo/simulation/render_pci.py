"""The files of PCI functions and subfunctions, and of their vfio, uio and vDPA devices."""

from verbena.demo.simulation.kernel import Kernel
from verbena.demo.simulation.state import Function
from verbena.demo.simulation.topology import routing_id
from verbena.demo.simulation.tree import Tree

# A kernel picks these majors at boot.
_VFIO_MAJOR, _UIO_MAJOR, _VHOST_VDPA_MAJOR = 244, 243, 242


def render_pci(tree: Tree, kernel: Kernel) -> None:
    for path, numa in kernel.topology.bridges.values():
        _identity(tree, path, "8086", "347a", "060400", numa, "pcieport")
    for function in kernel.functions.values():
        if function.kind == "sf":
            tree.attributes(function.path, sfnum=function.index)
            tree.bus_device("auxiliary", function.path, function.driver)
            continue
        _function(tree, function)
        if function.kind == "pf":
            _sriov(tree, function, kernel.topology.first_vf[function.id])
        if "vfio" in function.numbers:
            _vfio(tree, function, kernel.description.noiommu)
        if "uio" in function.numbers:
            _uio(tree, function)
        if "vdpa" in function.numbers:
            _vdpa(tree, function)


def _identity(
    tree: Tree, path: str, vendor: str, device: str, code: str, numa: int, driver: str | None
) -> None:
    tree.attributes(path, vendor=f"0x{vendor}", device=f"0x{device}", numa_node=numa)
    tree.put(f"{path}/class", f"0x{code}\n")
    tree.bus_device("pci", path, driver)


def _function(tree: Tree, function: Function) -> None:
    adapter, path = function.adapter, function.path
    hardware = adapter.hardware
    device = hardware.vf_device if function.parent else hardware.device
    code = adapter.class_code
    _identity(tree, path, hardware.vendor, device, code, adapter.numa, function.driver)
    group = f"sys/kernel/iommu_groups/{function.iommu_group}"
    tree.link(f"{path}/iommu_group", group)
    tree.link(f"{group}/devices/{function.id}", path)
    if function.parent:
        tree.link(f"{path}/physfn", function.parent.path)
        tree.link(f"{function.parent.path}/virtfn{function.index}", path)
    else:
        tree.attributes(path, acpi_index=adapter.acpi_index)


def _sriov(tree: Tree, pf: Function, first_vf: int) -> None:
    if pf.adapter.vf_limit:
        tree.attributes(
            pf.path,
            sriov_totalvfs=pf.adapter.vf_limit,
            sriov_numvfs=len(pf.vfs),
            sriov_offset=first_vf - routing_id(pf.id),
            sriov_stride=pf.adapter.vf_stride,
            sriov_vf_device=pf.adapter.hardware.vf_device,
        )


def _vfio(tree: Tree, function: Function, noiommu: bool) -> None:
    number, group = function.numbers["vfio"], function.iommu_group
    name = f"noiommu-{group}" if noiommu else str(group)
    path = f"sys/devices/virtual/vfio/{name}"
    tree.class_device("vfio", path)
    tree.node(f"vfio/{name}", path, _VFIO_MAJOR, number)
    tree.class_device("vfio-dev", f"{function.path}/vfio-dev/vfio{number}", function.path)
    if noiommu:
        tree.attributes(f"sys/kernel/iommu_groups/{group}", name="vfio-noiommu")


def _uio(tree: Tree, function: Function) -> None:
    number = function.numbers["uio"]
    path = f"{function.path}/uio/uio{number}"
    tree.class_device("uio", path, function.path)
    tree.node(f"uio{number}", path, _UIO_MAJOR, number)


def _vdpa(tree: Tree, function: Function) -> None:
    numbers, path = function.numbers, function.vdpa_path
    if "virtio" in numbers:
        tree.bus_device("vdpa", path, "virtio_vdpa")
        tree.bus_device("virtio", function.virtio_path, "virtio_net")
    else:
        name = f"vhost-vdpa-{numbers['vhost-vdpa']}"
        tree.bus_device("vdpa", path, "vhost_vdpa")
        tree.node(name, f"{path}/{name}", _VHOST_VDPA_MAJOR, numbers["vhost-vdpa"])
