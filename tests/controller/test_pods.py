import asyncio
from types import SimpleNamespace

from tests.waiting import until
from verbena.controller.pods import Pods


def test_a_new_leader_serves_pending_pods_before_running_ones():
    phases = {f"running-{n}": "Running" for n in range(50)} | {"a": "Pending", "b": "Pending"}
    objects = {k: SimpleNamespace(status=SimpleNamespace(phase=v)) for k, v in phases.items()}
    pods = Pods(None, SimpleNamespace(pods=SimpleNamespace(objects=objects)), *[None] * 4)
    served = []

    async def serve(key):
        served.append(key)

    async def lead():
        running = asyncio.create_task(pods.run())
        await asyncio.to_thread(until, lambda: len(served) == len(phases))
        running.cancel()

    pods._serve = serve
    asyncio.run(lead())
    assert served[:3] == ["a", "b", "running-0"]
