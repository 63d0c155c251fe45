"""Cache files from which the old plugins can release what Verbena has attached."""

from verbena.attach.kernel import Kernel
from verbena.attach.record import Attachment
from verbena.attach.survey import is_userspace
from verbena.cnierror import CniError, Code
from verbena.linux.vfs import LINK_STATES, Vlan

_Cache = dict[str, object]


def cache_of(kernel: Kernel, record: Attachment) -> _Cache | None:
    """None for ipoib, which needs none. Raises CniError."""
    plan = record.plan
    if plan.device is None:
        return None
    function = kernel.function(plan.device)
    if function is None:
        raise CniError(Code.FAILED, f"{plan.device} has disappeared")
    # A rebind has renamed it since the record was written.
    name = next(iter(function.rdma_devices), record.original.rdma) if record.original.rdma else ""
    rdma: _Cache = {
        "deviceID": plan.device if name else "",
        "sandboxRdmaDevName": name,
        "containerRdmaDevName": name,
    }
    if plan.plugin == "rdma":
        return rdma | {"version": "1.0"}
    pf = kernel.function(function.parent) if function.parent else None
    if function.parent and not (pf and pf.netdevs):
        raise CniError(Code.FAILED, f"the PF of {plan.device} has no interface on the host")
    common: _Cache = {
        "name": plan.network,
        "type": plan.plugin,
        "deviceID": plan.device,
        "Master": pf.netdevs[0] if pf else "",
        "VFID": function.index or 0,
        "ipam": {"type": record.ipam.name} if record.ipam else {},
        "link_state": plan.vf.link_state or "",
    }
    if plan.plugin == "sriov":
        return common | _sriov(record)
    return common | {
        "HostIFNames": record.original.netdev or "",
        "ContIFNames": record.owner.ifname,
        "HostIFGUID": record.original.vf.port_guid or "",
        "vfioPciMode": is_userspace(function),
        "rdmaIsolation": bool(name),
        "RdmaNetState": rdma | {"version": ""},
    }


def _sriov(record: Attachment) -> _Cache:
    """sriov-cni restores a setting only if the config's key for it is set."""
    wanted, original = record.plan.vf, record.original
    before = original.vf
    vlan, rates = before.vlan or Vlan(0), before.rates or (0, 0)
    switch = {None: "", True: "on", False: "off"}
    return {
        "DPDKMode": original.netdev is None,
        "MAC": wanted.mac or "",
        "vlan": wanted.vlan.id if wanted.vlan else None,
        "min_tx_rate": wanted.rates[0] if wanted.rates else None,
        "max_tx_rate": wanted.rates[1] if wanted.rates else None,
        "spoofchk": switch[wanted.spoofchk],
        "trust": switch[wanted.trust],
        "OrigVfState": {
            "HostIFName": original.netdev or "",
            "AdminMAC": before.mac or "",
            "EffectiveMAC": original.mac or "",
            "MTU": original.mtu or 0,
            "Vlan": vlan.id,
            "VlanQoS": vlan.qos,
            "VlanProto": vlan.proto,
            "MinTxRate": rates[0],
            "MaxTxRate": rates[1],
            "SpoofChk": bool(before.spoofchk),
            "Trust": bool(before.trust),
            "LinkState": LINK_STATES.index(before.link_state or "auto"),
        },
    }
