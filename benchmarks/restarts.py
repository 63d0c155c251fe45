"""Rollouts of the chart while pods keep coming, beside those of the last release. Needs root."""

import asyncio
import contextlib
import itertools
import os
import statistics
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.result import Result
from lab import manifests, product
from lab.client import Client
from lab.cluster import Cluster
from lab.scheduler import PODS
from lab.waiting import wait_for
from verbena import __version__
from verbena.demo.simulation import simulate
from verbena.kubelet import assignments, rpc
from verbena.kubelet.proto import podresources_pb2 as pb

ROLLOUTS = 20
POD_SECONDS, POLL_SECONDS = 0.2, 0.015
RESOURCE = "rdma/shared"
POOLS = {
    "configList": [
        {"resourceName": "shared", "rdmaHcaMax": 100, "selectors": {"ifNames": ["rail0"]}}
    ],
    "resourceList": [{"resourceName": "vf", "selectors": {"pfNames": ["rail1"], "isRdma": True}}],
}

_PODS_KEPT = 15  # Kubelet has long decided on a pod by the time that it is deleted.


class _Run(NamedTuple):
    gap: float  # The median for a rollout
    pods: Counter[str]  # By phase


def measure() -> Iterator[Result]:
    released = product.release(product.RELEASED)
    current = product.Release(product.image(), product.CHART, __version__)
    product.helm()  # Downloaded now, since the lab's network has no route out
    then, now = _rollouts(released), _rollouts(current)
    name = f"kubelet without the plugin, median of {ROLLOUTS} ({released.tag}: {then.gap:.2f} s)"
    yield Result(name, now.gap, "s", 0.3)
    peer = f"{released.tag}, of {then.pods.total()}", then.pods["Failed"]
    yield Result(f"pods failed, of {now.pods.total()}", now.pods["Failed"], "pods", 0.1, peer)


def _rollouts(release: product.Release) -> _Run:
    with tempfile.TemporaryDirectory() as folder, Cluster(f"bench-{os.getpid()}") as cluster:
        cluster.import_image(release.image)
        host, kubectl = simulate("eight-rail", Path(folder, "host")).root, cluster.kubectl
        values = {"config": POOLS, "agent": {"hostRoot": str(host)}, "image": {"tag": release.tag}}
        with cluster.expose(host), cluster.namespaces.network():
            kubectl("create", "namespace", "verbena")
            kubectl.apply(
                *product.rendered(values, "agent.yaml", "pools.yaml", chart=release.chart)
            )
            kubectl.wait_allocatable(RESOURCE, 100)
            api, gaps = Client(cluster.control_plane), []
            without: list[float] = []
            pods: Counter[str] = Counter()
            with (
                _meanwhile(lambda stop: asyncio.run(_watch_kubelet(cluster, without, stop))),
                _meanwhile(lambda stop: _create_pods(api, pods, stop)),
            ):
                for _ in range(ROLLOUTS):
                    _roll_out(api)
                    gaps.append(sum(without))
                    without.clear()
    assert pods["unseen"] < pods.total() / 20, pods
    return _Run(statistics.median(gaps), pods)


@contextlib.contextmanager
def _meanwhile(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """The thread is on the caller's network."""
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,))
    thread.start()
    try:
        yield
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()


def _roll_out(api: Client) -> None:
    key, now = "example.com/restarted", str(time.time())
    path = "/apis/apps/v1/namespaces/verbena/daemonsets/verbena-agent"
    api("PATCH", path, {"spec": {"template": {"metadata": {"annotations": {key: now}}}}})

    def is_done() -> bool:
        pods = api("GET", "/api/v1/namespaces/verbena/pods")["items"]
        restarts = [pod["metadata"].get("annotations", {}).get(key) for pod in pods]
        statuses = (each for pod in pods for each in pod["status"].get("containerStatuses", ()))
        return restarts == [now] and any(each["ready"] for each in statuses)

    wait_for(is_done, 120, "the rollout", interval=0.25)
    time.sleep(1)


async def _watch_kubelet(cluster: Cluster, without: list[float], stop: threading.Event) -> None:
    """Note each interval that ends with kubelet having no healthy device of the resource."""
    method = "/v1.PodResourcesLister/GetAllocatableResources"
    request, reply = pb.AllocatableResourcesRequest(), pb.AllocatableResourcesResponse
    async with rpc.Client(cluster.path(assignments.SOCKET)) as client:
        last = time.perf_counter()
        while not stop.is_set():
            await asyncio.sleep(POLL_SECONDS)
            devices, now = (await client.call(method, request, reply)).devices, time.perf_counter()
            if not any(each.resource_name == RESOURCE for each in devices):
                without.append(now - last)
            last = now


def _create_pods(api: Client, phases: Counter[str], stop: threading.Event) -> None:
    """Kubelet admits them, but starts none: two cores cannot start five sandboxes a second."""
    volumes = [{"name": "absent", "configMap": {"name": "absent"}}]
    living: deque[str] = deque()
    started = time.monotonic()
    for number in itertools.count():
        if stop.wait(started + number * POD_SECONDS - time.monotonic()):
            break
        pod = manifests.pod(f"pod-{number}", {RESOURCE: 1}, nodeName="lab", volumes=volumes)
        pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "absent", "mountPath": "/absent"}]
        living.append(api("POST", PODS, pod)["metadata"]["name"])
        if len(living) > _PODS_KEPT:
            gone = api("DELETE", f"{PODS}/{living.popleft()}", {"gracePeriodSeconds": 0})
            is_seen = "startTime" in gone["status"]
            phases[gone["status"]["phase"] if is_seen else "unseen"] += 1
