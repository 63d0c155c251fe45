"""Which pod has which device, as far as kubelet says."""

import os
import time
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from verbena.kubelet import rpc
from verbena.kubelet.proto import podresources_pb2 as pb
from verbena.linux import files
from verbena.linux.host import Host

SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"
CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
PODS = "/var/lib/kubelet/pods"


class Key(NamedTuple):
    resource: str
    device: str


class Assignments(msgspec.Struct, frozen=True, kw_only=True):
    # From PodResources, to namespace/name. None while kubelet does not answer.
    listed: dict[Key, str] | None
    # From the checkpoint, to the pod's UID. It has init containers too, but lags on removals.
    recorded: dict[Key, str]
    kubelet: str  # Differs after kubelet restarts.
    asked_at: float  # On the monotonic clock


class _Entry(msgspec.Struct):
    PodUID: str
    ResourceName: str
    DeviceIDs: dict[str, list[str]] | None  # By NUMA node


class _Data(msgspec.Struct, dict=True):
    PodDeviceEntries: list[_Entry] | None = None
    RegisteredDevices: dict[str, list[str] | None] | None = None

    @cached_property
    def by_pod(self) -> dict[str, dict[Key, str]]:
        """Each pod's part of what `recorded` gives."""
        found: dict[str, dict[Key, str]] = {}
        for entry in self.PodDeviceEntries or ():
            for devices in (entry.DeviceIDs or {}).values():
                keys = (Key(entry.ResourceName, device) for device in devices)
                found.setdefault(entry.PodUID, {}).update(dict.fromkeys(keys, entry.PodUID))
        return found


class _Checkpoint(msgspec.Struct):
    Data: _Data


async def assignments(host: Host) -> Assignments:
    asked_at = time.monotonic()
    socket = host.quick_path(host.of_kubelet(SOCKET))
    kubelet = files.identity(socket)
    listed = await _listed(host) if kubelet else None
    if files.identity(socket) != kubelet:
        listed = None  # It restarted meanwhile, so which run answered is unknown.
    return Assignments(
        listed=listed, recorded=recorded(host), kubelet=str(kubelet), asked_at=asked_at
    )


async def _listed(host: Host) -> dict[Key, str] | None:
    try:
        async with rpc.Client(host.path(host.of_kubelet(SOCKET))) as client:
            request, reply = pb.ListPodResourcesRequest(), pb.ListPodResourcesResponse
            answer = await client.call("/v1.PodResourcesLister/List", request, reply, timeout=2)
    except rpc.RpcError:
        return None
    return {
        Key(devices.resource_name, device): f"{pod.namespace}/{pod.name}"
        for pod in answer.pod_resources
        for container in pod.containers
        for devices in container.devices
        for device in devices.device_ids
    }


async def allocatable(host: Host) -> dict[str, list[str]] | None:
    """The IDs of each resource's healthy devices, held or not."""
    try:
        async with rpc.Client(host.path(host.of_kubelet(SOCKET))) as client:
            method = "/v1.PodResourcesLister/GetAllocatableResources"
            request, reply = pb.AllocatableResourcesRequest(), pb.AllocatableResourcesResponse
            answer = await client.call(method, request, reply, timeout=5)
    except rpc.RpcError:
        if (data := _checkpoint(host)) is None:
            return None
        return {name: ids or [] for name, ids in (data.RegisteredDevices or {}).items()}
    found: dict[str, set[str]] = {}
    for devices in answer.devices:  # A device is listed once for each of its NUMA nodes.
        found.setdefault(devices.resource_name, set()).update(devices.device_ids)
    return {resource: sorted(ids) for resource, ids in found.items()}


def _checkpoint(host: Host) -> _Data | None:
    try:
        return _decoded(Path(host.quick_path(CHECKPOINT)).read_bytes())
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None  # The format is kubelet's own affair, and PodResources is the main source.


@lru_cache(maxsize=1)  # It is read every other second, and seldom changes.
def _decoded(content: bytes) -> _Data:
    return msgspec.json.decode(content, type=_Checkpoint).Data


def recorded(host: Host) -> dict[Key, str]:
    pods, found = host.quick_path(host.of_kubelet(PODS)), {}
    for uid, devices in (_checkpoint(host) or _Data()).by_pod.items():
        if os.path.isdir(f"{pods}/{uid}"):
            found.update(devices)
    return found
