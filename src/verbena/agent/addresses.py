"""verbena-ipam in the agent: its making and its upkeep."""

import asyncio
from functools import partial
from typing import NoReturn

from verbena import threads
from verbena.addresses.blocks import Blocks
from verbena.addresses.node import Addresses
from verbena.agent.dra import connect
from verbena.agent.settings import Settings
from verbena.attach.kernel import Kernel
from verbena.attach.store import AttachmentStore
from verbena.backoff import spread
from verbena.cnierror import CniError
from verbena.journal.folder import StateFolder
from verbena.logs import log

_REVIEW_SECONDS = 240.0


def addresses_of(
    settings: Settings, state: StateFolder, kernel: Kernel, store: AttachmentStore
) -> Addresses:
    blocks = Blocks(
        state,
        settings.node_name,
        kernel.boot_id,
        settings.ipam_namespace,
        partial(connect, settings),
    )
    return Addresses(blocks, state, store.addresses, kernel.addresses)


async def keep_reviewed(addresses: Addresses) -> NoReturn:
    while True:
        try:
            await threads.run(addresses.review)
        except (CniError, OSError) as error:
            log.warning("cannot confirm the node's blocks of addresses", error=error)
        await asyncio.sleep(spread(_REVIEW_SECONDS))
