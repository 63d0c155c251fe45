"""What `verbena addresses` shows, and the two ways in which blocks return. Calls raise ApiError."""

from collections import Counter
from ipaddress import ip_network
from typing import NoReturn

import msgspec

from verbena.addresses import usage
from verbena.addresses.ledger import Block, Ledger
from verbena.addresses.ranges import Layout, Subnet
from verbena.findings import Finding, InputError, suggest
from verbena.kube.api import Api
from verbena.kube.objects import NODE, Object
from verbena.wording import counted, listing


class SubnetRow(msgspec.Struct, rename="camel"):
    subnet: str
    layout: Layout
    blocks: int  # With those that a config excludes, which only the config tells
    taken: int


class BlockRow(msgspec.Struct, rename="camel"):
    block: str
    subnet: str
    node: str
    node_exists: bool


class Admin:
    """Calls also raise CniError, and InputError for what they refuse to do."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._ledger = Ledger(api, namespace)

    async def survey(self) -> tuple[list[SubnetRow], list[BlockRow], list[Finding]]:
        layouts, blocks = (await self._ledger.subnets()).layouts, await self._ledger.blocks()
        nodes, taken = await self._nodes(), Counter(block.subnet for block in blocks)
        subnets = [
            SubnetRow(name, each, 1 << each.block_prefix - ip_network(name).prefixlen, taken[name])
            for name, each in sorted(layouts.items())
        ]
        rows = [
            BlockRow(str(each.block), each.subnet, each.node, each.node in nodes)
            for each in sorted(blocks, key=lambda b: (b.subnet, int(b.block.network_address)))
        ]
        message = "All of its blocks are taken, so a new node, or a full one, gets no address."
        fix = "Free the blocks of nodes that are gone, or move to a larger subnet."
        findings = [
            Finding("addresses-exhausted", "warning", row.subnet, message, fix)
            for row in subnets
            if row.taken >= row.blocks
        ]
        if gone := [row.node for row in rows if not row.node_exists]:
            held = counted(len(gone), "block")
            message = f"The cluster no longer has {listing(gone)}, which held {held}."
            fix = "If a machine is off for good, run `verbena addresses --release NODE` for it."
            findings.append(Finding("blocks-orphaned", "warning", "blocks", message, fix))
        return subnets, rows, findings

    async def release(self, node: str) -> list[Block]:
        blocks = await self._ledger.blocks(node=node)
        if node in await self._nodes():
            fix = "Switch the machine off and delete its Node first."
            _refuse("addresses-held", node, "It is still a node, and may give out addresses.", fix)
        if not blocks:
            known = {block.node for block in await self._ledger.blocks()}
            fix = suggest(node, known, "See `verbena addresses`.")
            _refuse("no-node", node, "No block belongs to a node of this name.", fix)
        await self._delete_unused(node, [block.block for block in blocks], blocks)
        return blocks

    async def forget(self, subnet: Subnet) -> list[Block]:
        name = str(subnet)
        blocks = await self._ledger.blocks(subnet=name)
        if not blocks and name not in (await self._ledger.subnets()).layouts:
            _refuse("bad-value", name, "No such subnet is in use.", "See `verbena addresses`.")
        await self._delete_unused(name, [subnet], blocks)
        await self._ledger.unregister(name)
        return blocks

    async def _delete_unused(self, subject: str, within: list[Subnet], blocks: list[Block]) -> None:
        known = await usage.users(self._api)
        if users := [user for ip, user in known.items() if any(ip in each for each in within)]:
            message = f"Its addresses are in use by {listing(users)}."
            _refuse("addresses-held", subject, message, "Delete those pods first.")
        for block in blocks:
            await self._ledger.delete(block)

    async def _nodes(self) -> set[str]:
        return {node.metadata.name for node in await self._api.list(NODE.path(), Object)}


def _refuse(code: str, subject: str, message: str, fix: str) -> NoReturn:
    raise InputError(Finding(code, "error", subject, message, fix))
