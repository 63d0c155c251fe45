"""Manifests for jobs that are placed as a whole, and for nodes with GPUs and rails."""

from collections.abc import Iterable, Mapping

from lab import dra
from lab.manifests import Object

GPU, NIC = "gpu.example.com", "nic.example.com"
RAIL, SWITCH = f"{NIC}/rail", "example.com/leaf"
CLASSES = [dra.device_class("gpu", GPU), dra.device_class("nic", NIC)]


def node(name: str, cpu: int = 64, **labels: str) -> Object:
    amounts = {"cpu": str(cpu), "pods": "110"}
    labels = {"kubernetes.io/hostname": name, **labels}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"allocatable": amounts, "capacity": amounts},
    }


def server(name: str, rails: int, vfs: int, switch: str | None = None) -> list[Object]:
    """A node with a GPU and some VFs under each PCIe root. Each root has one rail."""
    gpus = [
        dra.device(f"gpu{n}", {dra.ROOT: f"pci{n}", "uuid": f"{name}-{n}"}) for n in range(rails)
    ]
    nics = [
        dra.device(f"nic{n}-{vf}", {dra.ROOT: f"pci{n}", "rail": f"rail{n}", "id": f"{n}.{vf}"})
        for n in range(rails)
        for vf in range(vfs)
    ]
    return [
        node(name, **({SWITCH: switch} if switch else {})),  # type: ignore[arg-type]
        dra.resource_slice(GPU, name, gpus),
        dra.resource_slice(NIC, name, nics),
    ]


def holding(name: str, on: str, devices: Iterable[str]) -> Object:
    """A claim that has been allocated these devices of a `server`."""
    drivers = {"gpu": GPU, "nic": NIC}
    results = [{"request": "r", "driver": drivers[d[:3]], "pool": on, "device": d} for d in devices]
    status = {"allocation": {"devices": {"results": results}}}
    return dra.claim(name, dra.request("r", "nic", count=len(results))) | {"status": status}


def template(name: str, *requests: Object, **more: object) -> Object:
    return dra.new(
        "ResourceClaimTemplate", name, {"spec": dra.claim(name, *requests, **more)["spec"]}
    )


def pairs(name: str, count: int) -> Object:
    """A template for GPUs, each with a VF under the same PCIe root."""
    requests = (dra.request(f"{kind}{n}", kind) for n in range(count) for kind in ("gpu", "nic"))
    matches = [
        {"matchAttribute": dra.ROOT, "requests": [f"gpu{n}", f"nic{n}"]} for n in range(count)
    ]
    return template(name, *requests, constraints=matches)


def pod_template(of: str | None, annotations: Mapping[str, str] = {}, **spec: object) -> Object:
    """It has opted in, and asks for the same rails. `of` is its claim's template."""
    uses = [{"name": "devices", "resourceClaimTemplateName": of}] if of else []
    resources = {"claims": [{"name": "devices"}] if of else [], "requests": {"cpu": "1"}}
    return {
        "metadata": {
            "labels": {"verbena.dev/placement": "job"},
            "annotations": {"verbena.dev/same": RAIL, **annotations},
        },
        "spec": {
            "containers": [
                {"name": "main", "image": "example.invalid/job", "resources": resources}
            ],
            "resourceClaims": uses,
            "restartPolicy": "Never",
            "tolerations": [{"operator": "Exists"}],
            **spec,
        },
    }


def job(name: str, size: int, pods: Object) -> Object:
    spec = {"parallelism": size, "completions": size, "template": pods}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def member(group: str, size: int, index: int, pods: Object) -> Object:
    """One pod of a plain group."""
    metadata = {
        "name": f"{group}-{index}",
        "labels": pods["metadata"]["labels"] | {"verbena.dev/group": group},
        "annotations": pods["metadata"]["annotations"] | {"verbena.dev/group-size": str(size)},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pods["spec"]}


def group(name: str, size: int, pods: Object) -> list[Object]:
    return [member(name, size, index, pods) for index in range(size)]
