"""The whole tree: what every host has, its modules, then its devices."""

from verbena.demo.simulation.description import Description
from verbena.demo.simulation.kernel import Kernel
from verbena.demo.simulation.render_net import render_net
from verbena.demo.simulation.render_pci import render_pci
from verbena.demo.simulation.render_rdma import render_rdma
from verbena.demo.simulation.tree import Link, Tree

_FOLDERS = (
    "run",
    "sys/bus/pci/devices",
    "sys/bus/pci/drivers/vfio-pci",
    "sys/class/infiniband",
    "var/lib/kubelet/device-plugins",
    "var/lib/kubelet/plugins_registry",
    "var/lib/kubelet/pod-resources",
)
_MISC_MAJOR = 10
_MISC = {  # Module to node and minor
    "rdma_ucm": ("infiniband/rdma_cm", 58),
    "vfio": ("vfio/vfio", 196),
    "tun": ("net/tun", 200),
    "vhost_net": ("vhost-net", 238),
}
_CLASSES = {"ib_uverbs": ("infiniband_verbs", 6), "ib_umad": ("infiniband_mad", 5)}


def render(kernel: Kernel) -> Tree:
    tree = Tree()
    for folder in _FOLDERS:
        tree.folder(folder)
    tree.put("var/run", Link("/run"))
    _modules(tree, kernel.description)
    render_pci(tree, kernel)
    render_net(tree, kernel)
    render_rdma(tree, kernel)
    return tree


def _modules(tree: Tree, description: Description) -> None:
    shared = description.rdma_netns_mode == "shared"
    tree.attributes("sys/module/ib_core/parameters", netns_mode="Y" if shared else "N")
    drivers = [
        driver.replace("-", "_")
        for adapter in description.adapters
        for driver in (adapter.hardware.driver, adapter.hardware.vf_driver)
        if driver
    ]
    for module in ("ib_core", "vfio_pci", *_MISC, *_CLASSES, *drivers):
        if module in description.missing_modules:
            continue
        tree.attributes(f"sys/module/{module}", initstate="live")
        if module in _MISC:
            node, minor = _MISC[module]
            path = f"sys/devices/virtual/misc/{node.rpartition('/')[2]}"
            tree.class_device("misc", path)
            tree.node(node, path, _MISC_MAJOR, minor)
        elif module in _CLASSES:
            subsystem, version = _CLASSES[module]
            tree.attributes(f"sys/class/{subsystem}", abi_version=version)
