import asyncio

import httpx2
from prometheus_client import CollectorRegistry

from lab.ports import free_port
from verbena import endpoints


def test_health_follows_the_event_loop(monkeypatch):
    monkeypatch.setattr(endpoints, "_STALL_SECONDS", 0.5)
    address = "127.0.0.1", free_port()

    def health():
        return httpx2.get("http://{}:{}/healthz".format(*address), trust_env=False).status_code

    async def statuses():
        with endpoints.serving(address, CollectorRegistry(), list):
            return await asyncio.to_thread(health), health()  # The second call blocks the loop.

    assert asyncio.run(statuses()) == (200, 503)
