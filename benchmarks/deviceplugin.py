"""The agent beside the Go SR-IOV device plugin, in turns on one simulated host. Needs root."""

import asyncio
import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import grpc  # type: ignore[import-untyped]

from benchmarks import old_plugins
from benchmarks.agent import server
from benchmarks.process import peak_mebibytes
from benchmarks.result import Result, Skipped
from lab import debian
from verbena.demo import kubelet
from verbena.kubelet.proto import deviceplugin_pb2 as pb
from verbena.kubelet.registration import REGISTRY
from verbena.linux.host import Host

PEER = "the Go device plugin"
TURNS, CALLS = 9, 300
SETTLE_SECONDS = 1.5  # The agent scans once more when its watches are in place.
PCI_IDS = "usr/share/misc/pci.ids"


class Figures(NamedTuple):
    start: float  # In seconds
    allocate: float  # In milliseconds
    memory: float  # In mebibytes


def measure() -> Iterator[Result | Skipped]:
    sriovdp = old_plugins.find("sriovdp")
    if sriovdp is None:
        yield old_plugins.skipped(PEER)
        return
    ours, theirs = _compare(sriovdp, pools=1, vfs=8)
    yield Result("start to pools offered, 8 VFs", ours.start, "s", 3, (PEER, theirs.start))
    yield Result("median Allocate, 8 VFs", ours.allocate, "ms", 0.5, (PEER, theirs.allocate))
    ours, theirs = _compare(sriovdp, pools=8, vfs=32)
    yield Result("start to pools offered, 256 VFs", ours.start, "s", 0.15, (PEER, theirs.start))
    yield Result("peak resident memory, 256 VFs", ours.memory, "MiB", 1.15, (PEER, theirs.memory))


def _compare(sriovdp: Path, pools: int, vfs: int) -> tuple[Figures, Figures]:
    """The medians of the agent and of its peer, with `vfs` VFs in each pool."""
    with tempfile.TemporaryDirectory() as folder:
        host = server(Path(folder), vfs, pools)
        agent = [sys.executable, "-m", "verbena", "agent", f"--host-root={host.root}"]
        agent.append(f"--config={host.root}/config.json")
        peer = _installed(sriovdp, host)
        ours, theirs = [], []
        with _namespaces(host) as enter:
            for _ in range(TURNS):
                ours.append(asyncio.run(_turn([*enter, *agent], host, pools, vfs)))
                theirs.append(asyncio.run(_turn([*enter, *peer], host, pools, vfs)))
    return _medians(ours), _medians(theirs)


def _medians(turns: list[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*turns, strict=True)))


def _installed(sriovdp: Path, host: Host) -> list[str]:
    """Its command. The Go plugin's paths are fixed, so the simulated host becomes its root."""
    shutil.copy(sriovdp, host.root / "sriovdp")
    (host.root / PCI_IDS).parent.mkdir(parents=True)  # Its image has that file too.
    shutil.copy(debian.unpacked("pci.ids", "trixie") / PCI_IDS, host.root / PCI_IDS)
    for function in host.path("/sys/bus/pci/devices").iterdir():
        (function / "modalias").write_text(_modalias(function))
    return ["chroot", str(host.root), "/sriovdp", "-logtostderr", "-config-file=/config.json"]


def _modalias(function: Path) -> str:
    """The Go plugin reads a function's IDs from this file, which a simulated host lacks."""
    vendor, device, kind = (
        int((function / name).read_text(), 16) for name in ("vendor", "device", "class")
    )
    ids = f"v{vendor:08X}d{device:08X}sv{vendor:08X}sd00000000"
    return f"pci:{ids}bc{kind >> 16:02X}sc{kind >> 8 & 0xFF:02X}i{kind & 0xFF:02X}\n"


@contextlib.contextmanager
def _namespaces(host: Host) -> Iterator[list[str]]:
    """The command that enters them. The Go plugin asks netlink about each function's interface."""
    names = [path.name for path in host.path("/sys/class/net").iterdir() if path.name != "lo"]
    batch = host.root / "links"
    batch.write_text("".join(f"link add {name} type veth\n" for name in names))
    script = 'ip -batch "$0" && echo ready && exec cat'
    command = ["unshare", "--mount", "--net", "sh", "-c", script, str(batch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise SystemExit("Cannot make a private network namespace, which needs root.")
        yield ["nsenter", f"--target={holder.pid}", "--mount", "--net"]


async def _turn(command: list[str], host: Host, pools: int, vfs: int) -> Figures:
    # Each turn is a node's first start.
    for leftover in ("/var/lib/verbena", "/var/run/k8s.cni.cncf.io", REGISTRY):
        shutil.rmtree(host.path(leftover), ignore_errors=True)
    registry = host.path(REGISTRY)
    registry.mkdir()
    started = time.perf_counter()
    with _running(command, host.root / "log") as pid:
        async with asyncio.timeout(30), kubelet.registered(host, pools) as plugins:
            start = time.perf_counter() - started
            assert [len(plugin.devices) for plugin in plugins.values()] == [vfs] * pools
            await asyncio.sleep(SETTLE_SECONDS)
            memory = peak_mebibytes(pid)
            ids = [device.ID for device in plugins["intel.com/rail0"].devices]
            return Figures(start, _allocate(registry / "intel.com_rail0.sock", ids), memory)


@contextlib.contextmanager
def _running(command: list[str], log: Path) -> Iterator[int]:
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as process:
        try:
            yield process.pid
        except Exception as error:
            error.add_note(f"The log of {command} ends:\n{log.read_text()[-2000:]}")
            raise
        finally:
            process.kill()


def _allocate(socket: Path, ids: list[str]) -> float:
    """Through grpcio, whose own share of a call is small."""
    requests = [pb.AllocateRequest(container_requests=[{"devices_ids": [i]}]) for i in ids]
    encoded = [request.SerializeToString() for request in requests]
    milliseconds = []
    with grpc.insecure_channel(f"unix:{socket}", [("grpc.default_authority", "x")]) as channel:
        allocate = channel.unary_unary("/v1beta1.DevicePlugin/Allocate")
        for call in range(CALLS):
            started = time.perf_counter()
            allocate(encoded[call % len(encoded)])
            milliseconds.append(1000 * (time.perf_counter() - started))
    return statistics.median(milliseconds)
