"""A large job on a large cluster, and a job on the real API server, which needs root."""

import json
import os
import random
import statistics
import time
from collections.abc import Iterator

from benchmarks.allocator import fit
from benchmarks.result import Result
from lab import jobs
from lab.cluster import Cluster
from lab.manifests import Object
from lab.placement import Placement
from lab.scheduler import PODS

NODES, RAILS, VFS, LARGE_JOB = 5000, 8, 8, 512
NODES_A_SWITCH = 32
LIVE_JOB, ROUNDS = 64, 5


def measure() -> Iterator[Result]:
    report, usage = fit(large_cluster(NODES, LARGE_JOB))
    (job,) = report["jobs"]
    assert job["verdict"] == "fits", job
    yield Result(f"{LARGE_JOB} pods on {NODES} nodes, solved", job["seconds"], "s", 2)
    yield Result("peak memory, reading included", usage.mebibytes, "MiB", 1024)
    with Cluster(f"bench-{os.getpid()}", {}) as cluster, Placement(cluster) as lab:
        lab.run()
        seconds = statistics.median(_until_no_gate(lab) for _ in range(ROUNDS))
    yield Result(f"from the last of {LIVE_JOB} pods until no gate is left", seconds, "s", 1)


def large_cluster(nodes: int, pods: int) -> list[Object]:
    """Other pods hold up to seven of each node's GPUs, each with a VF. The job wants four pairs."""
    rng, objects = random.Random(0), list(jobs.CLASSES)
    for number in range(nodes):
        name = f"node-{number:04}"
        objects += jobs.server(name, RAILS, VFS, f"leaf-{number // NODES_A_SWITCH}")
        if busy := rng.sample(range(RAILS), rng.randrange(RAILS)):
            held = [d for n in busy for d in (f"gpu{n}", f"nic{n}-{rng.randrange(VFS)}")]
            objects.append(jobs.holding(f"on-{name}", name, held))
    template = jobs.pod_template("four", {"verbena.dev/topology": jobs.SWITCH})
    return [*objects, jobs.pairs("four", 4), jobs.job("train", pods, template)]


def _until_no_gate(lab: Placement) -> float:
    """Each pod has a GPU and a VF. The scheduler binds the first while the last are still gated."""
    servers = (jobs.server(f"n{n}", RAILS, 1) for n in range(LIVE_JOB))
    lab.create([*jobs.CLASSES, *(each for server in servers for each in server)])
    lab.create([jobs.pairs("one", 1)])
    *others, last = jobs.group("job", LIVE_JOB, jobs.pod_template("one"))
    lab.create(others)
    time.sleep(3)  # For the controller manager to finish with the new nodes
    since = lab.api("GET", PODS)["metadata"]["resourceVersion"]
    query, lifted = {"watch": "true", "resourceVersion": since}, set()
    with lab.api.http.stream("GET", PODS, params=query) as changes:
        lab.api("POST", PODS, last)
        started = time.perf_counter()
        for line in changes.iter_lines():
            if 'schedulingGates":[' not in line:
                lifted.add(json.loads(line)["object"]["metadata"]["name"])
            if len(lifted) == LIVE_JOB:
                break
        seconds = time.perf_counter() - started
    lab.wait_bound("job", LIVE_JOB)
    assert len(lab.rails("job")) == 1
    lab.clear()
    return seconds
