"""Putting objects before the real scheduler. Their nodes have no kubelet, so nothing runs."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from lab.client import Client
from lab.manifests import Object

PODS = "/api/v1/namespaces/default/pods"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
JOBS = "/apis/batch/v1/namespaces/default/jobs"

_PATHS = {
    "Node": "/api/v1/nodes",
    "Pod": PODS,
    "Job": JOBS,
    "ResourceClaim": CLAIMS,
    "ResourceClaimTemplate": f"{CLAIMS.removesuffix('s')}templates",
    "ResourceSlice": "/apis/resource.k8s.io/v1/resourceslices",
    "DeviceClass": "/apis/resource.k8s.io/v1/deviceclasses",
}


def create(api: Client, objects: Iterable[Object]) -> None:
    def one(each: Object) -> None:
        path = _PATHS[each["kind"]]
        created = api("POST", path, each)
        if each["kind"] == "ResourceClaim" and "status" in each:
            api(
                "PUT",
                f"{path}/{each['metadata']['name']}/status",
                created | {"status": each["status"]},
            )

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(one, objects))


def delete(api: Client, objects: Iterable[Object]) -> None:
    for each in objects:
        path = f"{_PATHS[each['kind']]}/{each['metadata']['name']}"
        if each["kind"] == "ResourceClaim":
            api("PATCH", path, {"metadata": {"finalizers": None}})
        api("DELETE", path, {"gracePeriodSeconds": 0})


def verdict(pod: Object) -> str | None:
    """In Verbena's words, or `timeout`; None until the scheduler has tried the pod."""
    for condition in pod["status"].get("conditions", ()):
        if condition["type"] == "PodScheduled":
            if condition["status"] == "True":
                return "fits"
            if "timed out" in condition["message"]:
                return "timeout"
            return "error" if condition["reason"] == "SchedulerError" else "no-fit"
    return None
