"""The real controller in a simulated cluster of 5,000 nodes and 50,000 pods, on a stand-in UFM."""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import aiohttp

from benchmarks.apiserver import ApiServer, patched
from benchmarks.process import cpu_seconds, peak_mebibytes
from benchmarks.result import Result
from lab import manifests
from lab.ports import free_port
from lab.ufm import FakeUfm
from verbena.fabric.guids import format_guid
from verbena.kube.objects import Json
from verbena.networks.selection import NETWORKS

NODES, PODS, RAILS, PARTITIONS = 5000, 50_000, 8, 100
FIRST = 0x0200000000000001
IDLE_SECONDS = 60
AT_ONCE = 50  # Pods that the API server is admitting


def measure() -> Iterator[Result]:
    with FakeUfm() as ufm, tempfile.TemporaryDirectory() as folder:
        yield from asyncio.run(_measure(ufm, Path(folder)))


async def _measure(ufm: FakeUfm, folder: Path) -> list[Result]:
    api = _cluster()
    listed = sum(map(len, api.objects["pods"].values())) / 2**20
    started = time.perf_counter()
    for encoded in api.objects["pods"].values():
        json.loads(encoded)
    parsing = "parsing the pods with json", time.perf_counter() - started
    async with _controller(api, ufm, folder) as (pid, webhook, ready):
        first = await _job(api, webhook, ["first"])
        await _members(ufm, PODS + NODES * (RAILS - 1) + RAILS)
        await _at_rest(pid)
        at_start = api.requests.total()
        api.requests.clear()
        before = cpu_seconds(pid)
        await asyncio.sleep(IDLE_SECONDS)
        idle_cpu, idle_requests = cpu_seconds(pid) - before, api.requests.total()
        api.requests.clear()
        job = await _job(api, webhook, [f"job-{number}" for number in range(NODES)])
        await _members(ufm, PODS + NODES * (2 * RAILS - 1) + RAILS)
        peak = peak_mebibytes(pid)
    return [
        Result("start to ready", ready, "s", 5, parsing),
        Result("from then until a new pod's gate is lifted", first, "s", 10),
        Result("API requests until every partition is recorded", at_start, "requests", 2000),
        Result("API requests in an idle minute", idle_requests, "requests", 100),
        Result("idle CPU", 100 * idle_cpu / IDLE_SECONDS, "%", 5),
        Result(f"a job of {NODES} pods with {RAILS} rails, until no gate is left", job, "s", 60),
        Result("API requests for each of its pods", api.requests.total() / NODES, "requests", 2),
        Result("peak resident memory", peak, "MiB", 1.5, ("the pods' JSON", listed)),
    ]


def _cluster() -> ApiServer:
    """Each node has one pod on every rail, and others on one, all as ib-kubernetes left them."""
    api, guids = ApiServer(), itertools.count(FIRST)
    api.put("namespaces", {"metadata": {"name": "kube-system", "uid": str(uuid.uuid4())}})
    webhooks = [{"clientConfig": {"url": "https://localhost/mutate"}}]
    api.put(
        "mutatingwebhookconfigurations", {"metadata": {"name": "verbena"}, "webhooks": webhooks}
    )
    for number in range(PARTITIONS):
        network = manifests.network(f"ib-{number}", {"type": "ib-sriov", "pkey": hex(number + 1)})
        network["metadata"]["namespace"] = "default"
        api.put("network-attachment-definitions", network)
    for number in range(PODS):
        marker = {
            "mellanox.infiniband.app": "configured",
            "pkey": f"0x{number % PARTITIONS + 1:04x}",
        }
        selections = [
            {"name": f"ib-{number % PARTITIONS}", "cni-args": marker | {"guid": format_guid(guid)}}
            for guid in itertools.islice(guids, RAILS if number < NODES else 1)
        ]
        pod = _pod(f"running-{number}", selections)
        pod["spec"]["nodeName"], pod["status"]["phase"] = f"node-{number % NODES}", "Running"
        status = [{"name": "default/ib", "ips": ["192.0.2.1"], "device-info": "x" * 200}]
        pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/network-status"] = json.dumps(
            status * (len(selections) + 1)
        )
        api.put("pods", pod)
    return api


def _pod(name: str, selections: list[Json]) -> Json:
    pod = manifests.pod(name, annotations={NETWORKS: json.dumps(selections)})
    pod["metadata"] |= {"namespace": "default", "uid": str(uuid.uuid4())}
    # The bulk of a real pod, which the controller must read past
    pod["spec"]["containers"][0]["env"] = [{"name": f"V{n}", "value": "x" * 30} for n in range(80)]
    return pod | {"status": {"phase": "Pending"}}


@contextlib.asynccontextmanager
async def _controller(
    api: ApiServer, ufm: FakeUfm, folder: Path
) -> AsyncIterator[tuple[int, str, float]]:
    """Its PID, its webhook's URL, and the seconds until that listened."""
    port = free_port()
    async with api.serving() as url:
        kubeconfig = {
            "clusters": [{"name": "a", "cluster": {"server": url}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "users": [{"name": "a", "user": {"token": "unchecked"}}],
            "current-context": "a",
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        started = time.perf_counter()
        controller = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "verbena", "controller", "--backend=ufm", "--log-level=error"),
            *(f"--kubeconfig={folder}/kubeconfig", f"--webhook-address=127.0.0.1:{port}"),
            f"--guid-start={format_guid(FIRST)}",
            env=os.environ | ufm.environment,
        )
        try:
            async with asyncio.timeout(120):
                while not await _listens(port):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
            yield controller.pid, f"https://127.0.0.1:{port}/mutate", time.perf_counter() - started
        finally:
            controller.terminate()
            await controller.wait()


async def _listens(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    writer.close()
    return True


async def _members(ufm: FakeUfm, count: int) -> None:
    async with asyncio.timeout(120):
        while sum(map(len, list(ufm.partitions.values()))) != count:  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def _at_rest(pid: int) -> None:
    before = 0.0
    async with asyncio.timeout(120):
        while (used := cpu_seconds(pid)) > before + 0.2:
            before = used
            await asyncio.sleep(1)


async def _job(api: ApiServer, webhook: str, names: list[str]) -> float:
    gated, pending, done = set(names), iter(names), asyncio.Event()

    def changed(stored: Json) -> None:
        if not stored.get("spec", {}).get("schedulingGates"):
            gated.discard(stored["metadata"]["name"])
        if not gated:
            done.set()

    async def create(session: aiohttp.ClientSession) -> None:
        for name in pending:
            pod = _pod(name, [{"name": "ib-0"}] * RAILS)
            request = {"uid": name, "operation": "CREATE", "namespace": "default", "object": pod}
            while True:
                async with session.post(webhook, json={"request": request}, ssl=False) as reply:
                    response = (await reply.json())["response"]
                if response["allowed"]:
                    break
                assert "has made its ledger" in response["status"]["message"], response
                await asyncio.sleep(0.1)
            pod = patched(pod, json.loads(base64.b64decode(response["patch"])))
            assert pod["spec"]["schedulingGates"]
            api.put("pods", pod, "ADDED")

    api.on_change, started = changed, time.perf_counter()
    async with asyncio.timeout(300), aiohttp.ClientSession() as session:
        await asyncio.gather(*(create(session) for _ in range(AT_ONCE)))
        await done.wait()
    return time.perf_counter() - started
