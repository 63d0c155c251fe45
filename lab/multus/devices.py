"""The devices that kubelet has given a pod, and their device-info files."""

import contextlib
import json
import os

from . import Json

_CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
_INFO = "/var/run/k8s.cni.cncf.io/devinfo"


def allocated(pod_uid: str) -> dict[str, list[str]]:
    """Sorted IDs by resource."""
    found: dict[str, list[str]] = {}
    for entry in (read(_CHECKPOINT) or {}).get("Data", {}).get("PodDeviceEntries") or ():
        if entry["PodUID"] == pod_uid:
            for ids in entry["DeviceIDs"].values():
                found.setdefault(entry["ResourceName"], []).extend(ids)
    return {resource: sorted(ids) for resource, ids in found.items()}


def info_path(network: str, container: str, interface: str) -> str:
    return f"{_INFO}/cni/{network.replace('/', '-')}-{container}_{interface}"


def copy_info(resource: str, device: str, path: str) -> None:
    if info := read(f"{_INFO}/dp/{resource.replace('/', '-')}-{device}-device.json"):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w") as file:
            json.dump(info, file)


def read(path: str) -> Json | None:
    with contextlib.suppress(FileNotFoundError), open(path) as file:
        content: Json = json.load(file)
        return content
    return None
