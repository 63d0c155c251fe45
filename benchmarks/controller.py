"""Admission and the gate, with the real API server and real opensm on ibsim. Needs root."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.result import Result
from lab.cluster import Cluster
from lab.controller import PODS, Controllers, pod
from lab.opensm import Subnet, fetch

ADMISSIONS, GATES = 300, 100


def measure() -> Iterator[Result]:
    fetch()
    with (
        Cluster(f"bench-{os.getpid()}") as cluster,
        Controllers(cluster, balanced=False) as lab,
        tempfile.TemporaryDirectory() as folder,
        Subnet(cluster.namespaces, Path(folder)) as subnet,
    ):
        lab.start_writer("a", f"--partitions-file={subnet.partitions}")
        lab.start("--backend=opensm")
        lab.network("ib")
        lab.network("partition", pkey="0x21")
        turns = [
            (_creation(lab, f"a{n}", "ib"), _creation(lab, f"b{n}", None))
            for n in range(ADMISSIONS)
        ]
        admitted, plain = map(statistics.median, zip(*turns, strict=True))
        name = f"admission adds, to the {plain:.1f} ms that creating a pod takes"
        yield Result(name, admitted - plain, "ms", 5)
        lifted = statistics.median(_gate(lab, f"c{n}") for n in range(GATES))
        yield Result("median from creation to gate lifted, on opensm", lifted, "ms", 250)


def _creation(lab: Controllers, name: str, networks: str | None) -> float:
    time.sleep(0.02)  # For the watchers of the last pod, which would slow this one.
    started = time.perf_counter()
    lab.api("POST", PODS, pod(name, networks))
    return 1000 * (time.perf_counter() - started)


def _gate(lab: Controllers, name: str) -> float:
    started = time.perf_counter()
    created = lab.api("POST", PODS, pod(name, "partition"))
    assert created["spec"]["schedulingGates"]
    query = {"watch": "true", "fieldSelector": f"metadata.name={name}"}
    query["resourceVersion"] = created["metadata"]["resourceVersion"]
    with lab.api.http.stream("GET", PODS, params=query) as changes:
        for line in changes.iter_lines():
            if not json.loads(line)["object"]["spec"].get("schedulingGates"):
                break
    return 1000 * (time.perf_counter() - started)
