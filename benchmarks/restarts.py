"""How long a node is without its agent when the chart's pod is replaced. Needs root."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx2

from benchmarks.result import Result
from lab import product
from lab.cluster import Cluster
from lab.controller import VERBENA
from lab.waiting import wait_for
from verbena.demo.simulation import simulate

ROUNDS = 5
POOLS = product.CHECKOUT / "examples/pools.yaml"


def measure() -> Iterator[Result]:
    image = product.image()
    product.helm()  # Downloaded now, since the lab's network has no route out
    with tempfile.TemporaryDirectory() as folder, Cluster(f"bench-{os.getpid()}") as cluster:
        cluster.import_image(image)
        host, kubectl = simulate("eight-rail", Path(folder, "host")).root, cluster.kubectl
        address = f"{cluster.control_plane.address}:9464"
        with cluster.expose(host), cluster.namespaces.network(), httpx2.Client() as client:

            def ready() -> bool:
                try:
                    return client.get(f"http://{address}/readyz").is_success
                except httpx2.TransportError:
                    return False

            def until(state: bool) -> float:
                wait_for(lambda: ready() == state, 60, "the agent", interval=0.02)
                return time.perf_counter()

            starts, gaps = [], []
            flags = f"--host-root={host}", f"--config={POOLS}", f"--metrics-address={address}"
            for _ in range(ROUNDS):
                started = until(False)
                with cluster.spawn(VERBENA, "agent", "--use-cdi", "--isolate", *flags):
                    starts.append(until(True) - started)
            kubectl("create", "namespace", "verbena")
            values = {"config": POOLS.read_text(), "agent": {"hostRoot": str(host)}}
            kubectl.apply(*product.rendered(values, "agent.yaml", "pools.yaml"))
            for _ in range(ROUNDS):
                kubectl("-n", "verbena", "rollout", "status", "daemonset/verbena-agent")
                kubectl("-n", "verbena", "rollout", "restart", "daemonset/verbena-agent")
                stopped = until(False)
                gaps.append(until(True) - stopped)
    peer = "a restart as a bare process", statistics.median(starts)
    yield Result("median gap in a rollout", statistics.median(gaps), "s", 5, peer)
