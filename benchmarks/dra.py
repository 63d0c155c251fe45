"""Prepare, called as kubelet calls it, with the real API server. Needs root."""

import asyncio
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.result import Result
from lab import dra, scheduler
from lab.client import Client
from lab.cluster import Cluster
from lab.controller import VERBENA
from lab.waiting import wait_for
from verbena.demo.simulation import simulate
from verbena.dra import SOCKET
from verbena.dra.plugin import service
from verbena.kubelet import rpc
from verbena.kubelet.proto import dra_pb2 as pb
from verbena.kubelet.registration import REGISTRY

CLAIMS, IDLE_SECONDS = 100, 65

_ADAPTER = {
    "address": "0000:20:00.0",
    "model": "connectx-6",
    "netdev": "rail0",
    "vfs": CLAIMS,
    "totalVfs": CLAIMS,
}
_WRITES = re.compile(
    r'apiserver_request_total\{.*resource="resource(?:slices|claims)"'
    r'.*verb="(?!GET|LIST|WATCH).*\} (\d+)'
)


def measure() -> Iterator[Result]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(f"bench-{os.getpid()}") as lab,
        lab.namespaces.network(),
    ):
        root, config, api = Path(folder, "host"), Path(folder, "config"), Client(lab.control_plane)
        simulate({"adapters": [_ADAPTER]}, root)
        pool = {"resourceName": "vf", "api": "dra", "selectors": {"isRdma": True}}
        config.write_text(json.dumps({"resourceList": [pool]}))
        with (
            lab.expose(root),
            lab.spawn(VERBENA, "agent", f"--host-root={root}", f"--config={config}"),
        ):
            slices = wait_for(
                lambda: (
                    lab.kubectl.get("resourceslices")["items"][1:]
                    and lab.kubectl.get("resourceslices")["items"]
                ),
                30,
                "slices",
            )
            names = [device["name"] for each in slices for device in each["spec"]["devices"]]
            claims = [_allocated(api, name) for name in names]
            times = asyncio.run(_prepare(lab.path(REGISTRY) / SOCKET, claims))
            read = statistics.median(_read(api, claim) for claim in claims)
            name = f"median prepare, where reading a claim takes {read:.1f} ms"
            yield Result(name, statistics.median(times), "ms", 20)
            wait_for(
                lambda: all(
                    c["status"].get("devices") for c in api("GET", scheduler.CLAIMS)["items"]
                ),
                60,
                "statuses",
            )
            before = _writes(api)
            assert before > CLAIMS
            time.sleep(IDLE_SECONDS)
            yield Result(
                f"writes of slices and claims in {IDLE_SECONDS} idle s",
                _writes(api) - before,
                "writes",
                0,
            )


def _allocated(api: Client, device: str) -> pb.Claim:
    """Its pod is never scheduled, so that kubelet does not prepare it first."""
    pod = api("POST", scheduler.PODS, dra.pod(device, device, schedulerName="nobody"))
    claim = api("POST", scheduler.CLAIMS, dra.claim(device, dra.request("r", "vf.intel.com")))
    result = {"request": "r", "driver": "verbena.dev", "pool": "lab/vf.intel.com", "device": device}
    user = {"resource": "pods", "name": device, "uid": pod["metadata"]["uid"]}
    claim["status"] = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}
    api("PUT", f"{scheduler.CLAIMS}/{device}/status", claim)
    return pb.Claim(namespace="default", name=device, uid=claim["metadata"]["uid"])


async def _prepare(socket: Path, claims: list[pb.Claim]) -> list[float]:
    times = []
    async with rpc.Client(socket) as client:
        for claim in claims:
            method, request = (
                f"{service('v1')}/NodePrepareResources",
                pb.ClaimsRequest(claims=[claim]),
            )
            started = time.perf_counter()
            answer = (await client.call(method, request, pb.PrepareResponse)).claims[claim.uid]
            times.append(1000 * (time.perf_counter() - started))
            assert answer.devices, answer.error
    return times


def _read(api: Client, claim: pb.Claim) -> float:
    started = time.perf_counter()
    api("GET", f"{scheduler.CLAIMS}/{claim.name}")
    return 1000 * (time.perf_counter() - started)


def _writes(api: Client) -> int:
    return sum(map(int, _WRITES.findall(api.http.get("/metrics").text)))
