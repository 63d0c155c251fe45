"""The agent on a simulated host with 8 pools of 32 VFs, with CDI on."""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import grpc  # type: ignore[import-untyped]

from benchmarks.process import cpu_seconds, peak_mebibytes
from benchmarks.result import Result
from verbena.demo import kubelet
from verbena.demo.simulation import simulate
from verbena.inventory.scan import scan
from verbena.kubelet.proto import deviceplugin_pb2 as pb
from verbena.kubelet.registration import REGISTRY
from verbena.linux.host import Host

POOLS, VFS = 8, 32
STARTS, CALLS, SCANS = 7, 2000, 9
IDLE_SECONDS = 62  # Long enough to hold one periodic rescan


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        host = server(Path(folder, "small"), VFS)
        yield _start_up(host)
        yield from asyncio.run(_while_serving(host))
        yield _scans(host, server(Path(folder, "large"), 10 * VFS))


def server(root: Path, vfs: int, rails: int = POOLS) -> Host:
    adapters = [
        {
            "address": f"0000:{0x10 + 0x10 * rail:02x}:00.0",
            "model": "connectx-7",
            "netdev": f"rail{rail}",
            "numa": rail // 4,
            "vfs": vfs,
        }
        for rail in range(rails)
    ]
    simulate({"adapters": adapters}, root)
    pools = [
        {"resourceName": f"rail{rail}", "selectors": {"pfNames": [f"rail{rail}"], "isRdma": True}}
        for rail in range(rails)
    ]
    (root / "config.json").write_text(json.dumps({"resourceList": pools}))
    return Host(root)


@contextlib.contextmanager
def running(host: Host, *flags: str) -> Iterator[int]:
    command = [sys.executable, "-m", "verbena", "agent", "--use-cdi", f"--host-root={host.root}"]
    with (host.root / "agent.log").open("w") as log:
        agent = subprocess.Popen(
            [*command, f"--config={host.root}/config.json", *flags], stderr=log
        )
    try:
        yield agent.pid
    finally:
        agent.terminate()
        agent.wait()


def _start_up(host: Host) -> Result:
    async def until_ready() -> float:
        started = time.perf_counter()
        with running(host):
            async with asyncio.timeout(60), kubelet.registered(host, POOLS) as plugins:
                assert sum(len(plugin.devices) for plugin in plugins.values()) == POOLS * VFS
                return time.perf_counter() - started

    ready, imports = [], []
    for _ in range(STARTS):
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", "import verbena.cli.agent, verbena.agent.main"], check=True
        )
        imports.append(time.perf_counter() - started)
        ready.append(asyncio.run(until_ready()))
    peer = "importing the agent", statistics.median(imports)
    return Result("start to every pool listed", statistics.median(ready), "s", 2, peer)


async def _while_serving(host: Host) -> list[Result]:
    with running(host) as pid:
        async with kubelet.registered(host, POOLS) as plugins:
            ids = [device.ID for device in plugins["intel.com/rail0"].devices]
            await asyncio.sleep(3)
            allocate = _allocate(host.path(REGISTRY) / "intel.com_rail0.sock", ids)
            before = cpu_seconds(pid)
            await asyncio.sleep(IDLE_SECONDS)
            idle = 100 * (cpu_seconds(pid) - before) / IDLE_SECONDS
            return [
                allocate,
                Result("idle CPU", idle, "%", 1),
                Result("peak resident memory", peak_mebibytes(pid), "MiB", 60),
            ]


def _allocate(socket: Path, ids: list[str]) -> Result:
    """Through grpcio, whose own share of a call is small."""
    requests = [pb.AllocateRequest(container_requests=[{"devices_ids": [i]}]) for i in ids]
    encoded = [request.SerializeToString() for request in requests]
    allocations, empty_calls = [], []
    with grpc.insecure_channel(f"unix:{socket}", [("grpc.default_authority", "x")]) as channel:
        allocate = channel.unary_unary("/v1beta1.DevicePlugin/Allocate")
        options = channel.unary_unary("/v1beta1.DevicePlugin/GetDevicePluginOptions")
        for call in range(CALLS):
            started = time.perf_counter()
            allocate(encoded[call % len(encoded)])
            between = time.perf_counter()
            options(b"")
            allocations.append(1000 * (between - started))
            empty_calls.append(1000 * (time.perf_counter() - between))
    peer = "an empty call", statistics.median(empty_calls)
    return Result("median Allocate", statistics.median(allocations), "ms", 1.5, peer)


def _scans(small: Host, large: Host) -> Result:
    def milliseconds(host: Host) -> float:
        started = time.perf_counter()
        scan(host)
        return 1000 * (time.perf_counter() - started)

    rounds = [(milliseconds(small), milliseconds(large)) for _ in range(SCANS)]
    few, many = map(statistics.median, zip(*rounds, strict=True))
    return Result(f"scan of {10 * POOLS * VFS} VFs", many, "ms", 12, (f"{POOLS * VFS} VFs", few))
