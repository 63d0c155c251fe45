"""Pauses that end together. Waking an idle process costs more than most of its checks do."""

import asyncio
import time


def until_next(period: float) -> float:
    """The seconds until the clock next shows a multiple of `period`."""
    return period - time.monotonic() % period


async def next_tick(period: float) -> None:
    await asyncio.sleep(until_next(period))
