"""Claims' interfaces in their pods' network-status annotation, beside Multus's entries."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import NoReturn

import msgspec

from verbena.dra import DRIVER
from verbena.dra.claims import Claims
from verbena.dra.record import Prepared
from verbena.kube.api import Api, ApiError
from verbena.kube.objects import POD, Json, Object
from verbena.logs import log
from verbena.networks.selection import NETWORK_STATUS
from verbena.notifier import listening

_RETRY_SECONDS = 2.0


class NetworkStatuses:
    """whereabouts frees, once a day, every address that is not in its pod's annotation."""

    def __init__(self, api: Api, claims: Claims) -> None:
        self._api = api
        self._claims = claims

    async def run(self) -> NoReturn:
        written: Mapping[str, Prepared] = {}
        with listening(self._claims.changes) as changes:
            while True:
                await changes.wait()
                prepared = self._claims.prepared
                # Each attaching makes a new record. Multus has then written its own anew.
                changed = (
                    claim for uid, claim in prepared.items() if written.get(uid) is not claim
                )
                failed = {claim.uid for claim in changed if not await self._write(claim)}
                written = {uid: claim for uid, claim in prepared.items() if uid not in failed}
                if failed:
                    await asyncio.sleep(_RETRY_SECONDS)
                    changes.again()

    async def _write(self, claim: Prepared) -> bool:
        """Say whether that worked."""
        entries = _entries(claim)
        try:
            for uid, name in claim.pods.items() if entries else ():
                await self._merge(POD.path(claim.namespace, name), uid, entries)
        except ApiError as error:
            log.warning("cannot write a pod's network-status", claim=str(claim), error=error)
            return False
        return True

    async def _merge(self, path: str, uid: str, entries: list[Json]) -> None:
        pod = await self._api.get(path, Object)
        if pod is None or pod.metadata.uid != uid:
            return
        stored: list[Json] = []
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            text = pod.metadata.annotations.get(NETWORK_STATUS, "")
            stored = msgspec.json.decode(text, type=list[Json])
        if all(entry in stored for entry in entries):
            return
        others = [each for each in stored if each.get("name") != entries[0]["name"]]
        annotations = {NETWORK_STATUS: msgspec.json.encode(others + entries).decode()}
        metadata = {"resourceVersion": pod.metadata.resource_version, "annotations": annotations}
        await self._api.patch(f"{path}/status", {"metadata": metadata})


def _entries(claim: Prepared) -> list[Json]:
    entries = []
    for link in filter(None, (item.link for item in claim.items)):
        entry: Json = {"name": f"{DRIVER}/{claim.name}", "interface": link.interface}
        entry["ips"] = [address.partition("/")[0] for address in link.addresses]
        entries.append(entry | ({"mac": link.mac} if link.mac else {}))
    return entries
