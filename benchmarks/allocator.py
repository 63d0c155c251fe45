"""Hard claims beside the real scheduler, which needs root, and a large cluster."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks import irregular
from benchmarks.result import Result
from lab import dra, scheduler
from lab.client import Client
from lab.cluster import Cluster
from lab.controller import VERBENA
from lab.manifests import Object
from lab.waiting import wait_for

NODES, PODS, SEEDS = 1000, 2000, 3

_TIMEOUT_SECONDS = 9.5  # The scheduler gives up after 10.
_CASES = Path(__file__).parents[1] / "tests/cases/dra"


def measure() -> Iterator[Result]:
    report, usage = fit(_large_cluster())
    pods = report["pods"]
    assert all(pod["verdict"] == "fits" for pod in pods) and len(pods) == PODS
    each = 1000 * sum(pod["seconds"] for pod in pods) / PODS
    yield Result(f"a pod among {NODES} nodes ({1000 / each:.0f} pods/s)", each, "ms", 2)
    yield Result("peak memory, reading included", usage.mebibytes, "MiB", 500)
    recorded = [
        (p.stem, list(yaml.safe_load_all(p.read_text()))) for p in sorted(_CASES.glob("hard-*"))
    ]
    # Before the cluster starts, since its daemons would compete for the CPU.
    cases = [(*case, fit(case[1])[0]["pods"][0]) for case in (*recorded, *irregular.cases(SEEDS))]
    with Cluster(f"bench-{os.getpid()}", dra.GATES) as lab, lab.namespaces.network():
        api = Client(lab.control_plane)
        for name, objects, ours in cases:
            verdict, seconds = _schedule(api, objects)
            if seconds > _TIMEOUT_SECONDS:  # Its retry would delay the next case.
                lab.scheduler.restart(kill=True)
                time.sleep(2)
            beside = f"{name}, {ours['verdict']} (scheduler: {verdict} in {seconds:.2f} s)"
            yield Result(beside, 1000 * ours["seconds"], "ms", 100)


class Usage(NamedTuple):
    mebibytes: float
    cpu_seconds: float


def fit(objects: list[Object]) -> tuple[Object, Usage]:
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"kind": "List", "items": objects}, file)
        file.flush()
        return fit_file(file.name)


def fit_file(path: str) -> tuple[Object, Usage]:
    with tempfile.NamedTemporaryFile("r") as peak:
        # A child's own peak would start from this process's size.
        script = f"""
import atexit, pathlib
from verbena.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: pathlib.Path({peak.name!r}).write_text(status.read_text()))
main()
"""
        command = [str(VERBENA.with_name("python")), "-c", script, "fit", path, "-o", "json"]
        before = sum(os.times()[2:4])
        output = subprocess.run(command, stdout=subprocess.PIPE).stdout
        kibibytes = int(peak.read().partition("VmHWM:")[2].split()[0])
        return json.loads(output), Usage(kibibytes / 1024, sum(os.times()[2:4]) - before)


def _schedule(api: Client, objects: list[Object]) -> tuple[str, float]:
    *others, pod = objects
    nodes = [each["metadata"]["name"] for each in others if each["kind"] == "Node"]
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [n]}]} for n in nodes
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    pod["spec"] |= {"tolerations": [{"operator": "Exists"}], "affinity": {"nodeAffinity": required}}
    scheduler.create(api, others)
    time.sleep(0.5)
    started = time.perf_counter()
    scheduler.create(api, [pod])
    verdict = wait_for(
        lambda: scheduler.verdict(api("GET", f"{scheduler.PODS}/pod")),
        60,
        "a verdict",
        interval=0.02,
    )
    seconds = time.perf_counter() - started
    scheduler.delete(api, reversed(objects))
    return verdict, seconds


def _large_cluster() -> list[Object]:
    """Each node has 8 GPUs and 64 VFs, all with IDs of their own. The pods have six shapes."""
    objects = [
        dra.device_class("gpu", "gpu.example.com"),
        dra.device_class("nic", "nic.example.com"),
    ]
    for number in range(NODES):
        node = f"node-{number:04}"
        objects.append({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})
        for kind, count in (("gpu", 8), ("nic", 64)):
            attributes = (
                {dra.ROOT: f"pci{n % 8}", "numa": n % 8 // 4, "rdma": n < 48, "uuid": f"{node}-{n}"}
                for n in range(count)
            )
            devices = [dra.device(f"{kind}{n}", each) for n, each in enumerate(attributes)]
            objects.append(dra.resource_slice(f"{kind}.example.com", node, devices))
    for number in range(PODS):
        pairs, name = (1, 2, 4)[number % 3], f"p{number}"
        rdma = 'device.attributes["nic.example.com"].rdma'
        requests = [dra.request(f"gpu{n}", "gpu") for n in range(pairs)]
        requests += [
            dra.request(f"nic{n}", "nic", rdma, count=1 + number % 2) for n in range(pairs)
        ]
        matches = [
            {"matchAttribute": dra.ROOT, "requests": [f"gpu{n}", f"nic{n}"]} for n in range(pairs)
        ]
        objects += [dra.claim(name, *requests, constraints=matches), dra.pod(name, name)]
    return objects
