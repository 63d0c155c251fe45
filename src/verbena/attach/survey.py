"""Before anything changes: can this plan be carried out, and what will have to be put back?"""

from typing import NoReturn

from msgspec.structs import asdict, replace

from verbena.attach.kernel import Function, Kernel, doing
from verbena.attach.record import Original
from verbena.cnierror import CniError, Code
from verbena.linux.links import ARPHRD_INFINIBAND, Link
from verbena.linux.netns import Namespace
from verbena.linux.vfs import VfSettings
from verbena.networks.config import is_unset
from verbena.networks.plan import Plan

_USERSPACE_DRIVERS = ("uio_pci_generic", "igb_uio")
# The driver reads this as "no GUID", and refuses zero.
NO_GUID = ":".join(["ff"] * 8)


def is_userspace(function: Function) -> bool:
    """Whether it is bound for DPDK or a virtual machine, and so has nothing to move."""
    return is_userspace_driver(function.driver)


def is_userspace_driver(driver: str | None) -> bool:
    return "vfio" in (driver or "") or driver in _USERSPACE_DRIVERS


def usable_function(kernel: Kernel, plan: Plan, device: str) -> Function:
    """The device, unless it is one that no pod may have under this plan."""
    function = kernel.function(device)
    if function is None:
        _refuse(f"deviceID {device} does not exist on this node")
    uplinks = kernel.uplinks()
    for netdev in function.netdevs:
        if netdev in uplinks:
            _refuse(f"deviceID {device} is the node's uplink ({uplinks[netdev]})")
    # These two have always taken a whole adapter, which is then nobody's PF.
    whole = (
        plan.any_function
        or plan.plugin == "rdma"
        or (plan.plugin == "ib-sriov" and is_userspace(function))
    )
    if function.parent is None and (function.num_vfs or not whole):
        _refuse(
            f"deviceID {device} is a PF, and {plan.plugin} attaches VFs",
            "Narrow the pool to VFs, with pfNames or their device ID.",
        )
    if plan.require_vfio and not is_userspace(function):
        _refuse(f"vfioPciMode is set, but {device} is bound to {function.driver}, not vfio-pci")
    return function


def survey(
    kernel: Kernel, home: Namespace, plan: Plan, function: Function
) -> tuple[Original, Link | None]:
    """With the interface that is to be moved, if any."""
    if function.driver is None:
        raise CniError(Code.TRY_AGAIN, f"{function.id} has no driver")
    userspace = is_userspace(function)
    original = Original()
    if plan.move_rdma and not (userspace and plan.plugin == "ib-sriov"):
        original = replace(original, rdma=_movable_rdma(home, function))
    if plan.plugin == "rdma":
        return original, None
    link = None if userspace else _own_link(home, plan, function)
    if link:
        mac = None if link.type == ARPHRD_INFINIBAND else link.address
        original = replace(original, netdev=link.name, mac=mac, mtu=link.mtu, up=link.up)
    if link and plan.vf.port_guid:
        original = replace(original, driver=function.driver)
    if plan.plugin == "sriov" or plan.vf != VfSettings():
        original = replace(original, vf=_original_settings(kernel, home, plan, function, link))
    return original, link


def pf_of(kernel: Kernel, function: Function) -> tuple[int, int]:
    """The index of the PF's interface, and the VF's own index."""
    ifindex = kernel.ifindex(function.parent) if function.parent else None
    if ifindex is None or function.index is None:
        message = f"{function.id} has no PF with an interface on the host, to configure it through"
        raise CniError(Code.FAILED, message)
    return ifindex, function.index


def ipoib_master(home: Namespace, plan: Plan) -> Link:
    master = home.links.get(plan.master or "")
    if master is None:
        _refuse(f"master {plan.master} does not exist on this node")
    if master.type != ARPHRD_INFINIBAND or master.pkey is None:
        _refuse(f"master {plan.master} is not an IPoIB interface")
    if plan.mtu and plan.mtu > master.mtu:
        _refuse(f"mtu is {plan.mtu}; it must be at most that of {master.name}, {master.mtu}")
    return master


def port_guid(link: Link) -> str:
    """An IPoIB address ends in it."""
    return link.address[-len(NO_GUID) :]


def _own_link(home: Namespace, plan: Plan, function: Function) -> Link:
    if function.netdev_away:
        message = f"the interface of {function.id} is still in another network namespace"
        raise CniError(Code.TRY_AGAIN, message)
    link = home.links.get(function.ifindex) if function.ifindex else None
    if link is None:
        hint = "Load ib_ipoib." if plan.plugin == "ib-sriov" else "For DPDK, bind it to vfio-pci."
        raise CniError(Code.TRY_AGAIN, f"{function.id} ({function.driver}) has no interface", hint)
    infiniband = link.type == ARPHRD_INFINIBAND
    if infiniband != (plan.plugin == "ib-sriov"):
        layer, plugin = ("InfiniBand", "ib-sriov") if infiniband else ("Ethernet", "sriov")
        _refuse(f"deviceID {function.id} is an {layer} VF", f"Use the type {plugin}.")
    if infiniband and not plan.vf.port_guid and is_unset(port_guid(link)):
        _refuse(
            f"VF {function.id} ({link.name}) GUID is not valid: it is {port_guid(link)}, "
            "and the pod brings none",
            "Give the VF a GUID, or the pod one with infiniband-guid in its networks annotation.",
        )
    return link


def _movable_rdma(home: Namespace, function: Function) -> str:
    if function.rdma_away:
        message = f"the RDMA device of {function.id} is still in another network namespace"
        raise CniError(Code.TRY_AGAIN, message)
    if len(function.rdma_devices) != 1:
        _refuse(f"deviceID {function.id} has {len(function.rdma_devices)} RDMA devices, not one")
    with doing("read the RDMA namespace mode"):
        if home.rdma.netns_mode() != "exclusive":
            raise CniError(
                Code.FAILED,
                "moving an RDMA device needs exclusive RDMA namespace mode; this node's is shared",
                "Set `options ib_core netns_mode=0` in /etc/modprobe.d, and reboot the node.",
            )
    return function.rdma_devices[0]


def _original_settings(
    kernel: Kernel, home: Namespace, plan: Plan, function: Function, link: Link | None
) -> VfSettings:
    if function.parent is None:
        return VfSettings()
    with doing(f"read the settings of VF {function.id}"):
        current = asdict(home.vfs.get(*pf_of(kernel, function)))
    touched = [name for name, _ in plan.vf.each()]
    if plan.plugin == "sriov":
        touched.append("mac")  # Some drivers let the pod change it.
    for name in ("node_guid", "port_guid"):
        # A PF may report zero for a GUID that was not set through it, as by the firmware.
        known = (current[name], port_guid(link) if link else None)
        current[name] = next((guid for guid in known if guid and not is_unset(guid)), NO_GUID)
    # A driver that takes a setting but does not report it has it at the kernel's default.
    usual = asdict(VfSettings(spoofchk=True, trust=False, link_state="auto", rates=(0, 0)))
    return VfSettings(**{n: usual[n] if current[n] is None else current[n] for n in touched})


def _refuse(message: str, details: str = "") -> NoReturn:
    raise CniError(Code.INVALID_CONFIG, message, details)
