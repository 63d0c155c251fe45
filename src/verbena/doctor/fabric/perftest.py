"""One test: `ib_write_bw` from one port to another, for a fixed time.

A fixed time suits every link speed. And unlike `ib_send_bw`, whose server would wait for a first
packet, both ends finish when nothing arrives, and report a rate of 0.
"""

import asyncio
from typing import NamedTuple

from verbena.doctor import perftest
from verbena.doctor.fabric.ports import Port
from verbena.doctor.fabric.shell import Output

PROGRAM = "ib_write_bw"

_SLACK_SECONDS = 30  # For starting and connecting
_RETRY_SECONDS = 0.2


class Outcome(NamedTuple):
    sender: Output
    receiver: Output

    @property
    def is_unconnected(self) -> bool:
        return perftest.UNCONNECTED in self.sender.text

    @property
    def has_no_server(self) -> bool:
        """Whether the receiver gave up by itself, so that the sender had nobody to connect to."""
        return self.is_unconnected and self.receiver.status != perftest.TIMED_OUT

    @property
    def reported(self) -> float | None:
        """The sender's rate in Gb/s, if it got as far as that."""
        return perftest.average_rate(self.sender.text)


async def measure(sender: Port, receiver: Port, seconds: int) -> Outcome:
    """Raises Unreachable."""

    def words(port: Port) -> list[str]:
        limit = "timeout", str(seconds + _SLACK_SECONDS)
        flags = perftest.flags(port.rail, receiver.host)
        return [*limit, PROGRAM, *flags, "-D", str(seconds), "-F", "--report_gbits"]

    serving = asyncio.create_task(receiver.shell.run(*words(receiver)))
    try:
        while True:  # Until the server listens
            await asyncio.sleep(_RETRY_SECONDS)
            sent = await sender.shell.run(*words(sender), receiver.host)
            if serving.done() or perftest.UNCONNECTED not in sent.text:
                return Outcome(sent, await serving)
    except Exception:
        await asyncio.wait([serving])  # It has the TCP port that the next test needs.
        raise
    finally:
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)
