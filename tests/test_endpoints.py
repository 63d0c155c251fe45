import asyncio
import socket

import httpx2
from prometheus_client import CollectorRegistry

from verbena import endpoints


def test_health_follows_the_event_loop(monkeypatch):
    monkeypatch.setattr(endpoints, "_STALL_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()

    def health():
        return httpx2.get("http://{}:{}/healthz".format(*address), trust_env=False).status_code

    async def statuses():
        with endpoints.serving(address, CollectorRegistry(), list):
            return await asyncio.to_thread(health), health()  # The second call blocks the loop.

    assert asyncio.run(statuses()) == (200, 503)
