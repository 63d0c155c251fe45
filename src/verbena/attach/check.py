"""Whether an attachment is still as it was made."""

from verbena.attach import addressing
from verbena.attach.kernel import Kernel, doing
from verbena.attach.record import Attachment
from verbena.attach.survey import pf_of
from verbena.cnierror import CniError, Code
from verbena.linux.netns import Namespace
from verbena.linux.vfs import VfSettings
from verbena.networks.result import Result


def verify(kernel: Kernel, record: Attachment, sandbox: Namespace, result: Result) -> None:
    """Raises CniError with the first difference."""
    _expect("the sandbox's namespace", sandbox.identity, record.sandbox.identity)
    with doing(f"inspect {record.owner.ifname}"):
        if record.plan.device:
            _verify_device(kernel, record, record.plan.device, sandbox)
        if record.original.netdev or record.plan.master:
            _verify_link(record, sandbox, result)


def _verify_device(kernel: Kernel, record: Attachment, device: str, sandbox: Namespace) -> None:
    function = kernel.function(device)
    if function is None:
        raise CniError(Code.FAILED, f"{device} is gone")
    if record.original.rdma:
        name = next(iter(function.rdma_devices), record.original.rdma)
        if name not in sandbox.rdma.indexes():
            raise CniError(Code.FAILED, f"the sandbox has lost its RDMA device {name}")
    if record.plan.vf != VfSettings():
        with kernel.home() as home:
            current = home.vfs.get(*pf_of(kernel, function))
        for name, setting in record.plan.vf.each():
            if (value := getattr(current, name)) is not None:
                _expect(f"{name} of VF {device}", value, getattr(setting, name))


def _verify_link(record: Attachment, sandbox: Namespace, result: Result) -> None:
    plan, ifname = record.plan, record.owner.ifname
    link = sandbox.links.get(ifname)
    if link is None or not link.up:
        raise CniError(Code.FAILED, f"{ifname} is {'down' if link else 'not in the sandbox'}")
    if plan.master:
        _expect(f"the type of {ifname}", link.kind, "ipoib")
    else:
        _expect(f"the device of {ifname}", sandbox.device_of(link), plan.device)
    # By the result, which a later plugin of the chain may have changed along with the link.
    for interface in result.interfaces:
        if interface.name == ifname and interface.sandbox:
            _expect(f"the address of {ifname}", link.address, interface.mac or link.address)
    _expect(f"the MTU of {ifname}", link.mtu, plan.mtu or link.mtu)
    addressing.check(sandbox, link, result)


def _expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise CniError(Code.FAILED, f"{what} is {actual}, not {expected}")
