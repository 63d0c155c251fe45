"""Advice and small rules that several of the doctor's commands share."""

from collections.abc import Iterable

from verbena.inventory.model import Device
from verbena.networks.config import is_unset

MEMLOCK = (
    'Set LimitMEMLOCK=infinity in the container runtime\'s systemd unit, or `"memlock": true` on '
    "the pool, and re-create the pod."
)
MTU = "Give VFs, PFs and switch ports one MTU; an active MTU of 4096 needs 4200 or more."
TCP = (
    "Allow TCP between the job's pods (perftest uses port 18515, NCCL any), and leave the "
    "firewall on."
)
ROCE = "Allow UDP 4791 between the two addresses, in host firewalls and switch ACLs."
INFINIBAND = "Check the subnet manager's routes and partitions."
LIBRARIES = "Add libibverbs1 and ibverbs-providers (or rdma-core) to the image."
ZERO_GUID = (
    # Given both in one request, the kernel sets only the first, and reports no error.
    "Give the VF one (`ip link set PF vf N node_guid GUID`, then `ip link set PF vf N port_guid "
    "GUID`, then rebind it), or run `verbena controller`."
)


def size(amount: int) -> str:
    return f"{amount / 2**20:g} MiB" if amount >= 2**20 else f"{amount / 1024:g} KiB"


def taken_by_prefix(hca_list: str, devices: Iterable[str]) -> list[str]:
    """What NCCL_IB_HCA takes although its author, who wrote whole names, did not list it."""
    names = [each.partition(":")[0] for each in hca_list.split(",")]
    full_names = tuple(name for name in names if name[-1:].isdecimal() and "_" in name)
    return (
        []
        if hca_list[:1] in "=^"
        else [d for d in devices if d.startswith(full_names) and d not in names]
    )


def has_zero_guid(device: Device) -> bool:
    ports = (port for rdma in device.rdma_devices for port in rdma.ports)
    return any(
        port.link_layer == "InfiniBand" and port.guid and is_unset(port.guid) for port in ports
    )
