"""Keeps this node's ResourceSlices as its offers are. While they agree, it writes nothing."""

import asyncio
from collections import defaultdict
from typing import NoReturn

from verbena.backoff import next_pause
from verbena.dra import DRIVER, names, slices
from verbena.dra.attributes import Descriptions
from verbena.dra.slices import Features
from verbena.grants.snapshot import Published
from verbena.kube.api import Api, ApiError, decode
from verbena.kube.informer import Informer
from verbena.kube.objects import NODE, Json, Object
from verbena.kube.resources import slice_kind
from verbena.logs import log
from verbena.notifier import listening
from verbena.supervision import Supervisor

_LONGEST_PAUSE = 10.0


class Publisher:
    def __init__(
        self,
        api: Api,
        node: str,
        version: str,
        published: Published,
        descriptions: Descriptions,
        supervisor: Supervisor,
        *,
        binding_conditions: bool = False,
    ) -> None:
        self.problem: str | None = "ResourceSlices are not published yet"
        self._api = api
        self._node = node
        self._kind = slice_kind(version)
        self._features = Features(version)
        self._binding_conditions = binding_conditions
        self._query = {"fieldSelector": f"spec.nodeName={node},spec.driver={DRIVER}"}
        self._published = published
        self._descriptions = descriptions
        self._supervisor = supervisor
        self._probed = False
        self._basis: object = None  # The slices that were wanted when the offers last changed
        self._generations: defaultdict[str, int] = defaultdict(int)
        self._stale = asyncio.Event()

    async def run(self) -> NoReturn:
        # Only to hear of changes: just after a write, its copy would be behind.
        informer = Informer(
            self._api, self._kind, Object, query=self._query, supervisor=self._supervisor
        )
        informer.listeners.append(lambda _: self._stale.set())
        informer.list_listeners.append(self._stale.set)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(informer.run())
            tasks.create_task(self._follow_offers())
            pause = 0.0
            while True:
                await self._stale.wait()
                self._stale.clear()
                try:
                    await self._reconcile()
                    self.problem, pause = None, 0.0
                except ApiError as error:
                    self.problem = f"cannot publish ResourceSlices: {error}"
                    log.warning("cannot publish ResourceSlices", error=error)
                    self._stale.set()
                    pause = next_pause(pause, _LONGEST_PAUSE)
                await asyncio.sleep(pause or 0.1)
        raise AssertionError

    async def _follow_offers(self) -> NoReturn:
        with listening(self._published.changes) as changes:
            while True:
                await changes.wait()
                self._compare()

    def _compare(self) -> None:
        if (wanted := self._wanted()) != self._basis:
            self._basis = wanted
            self._stale.set()

    async def _reconcile(self) -> None:
        listed = await self._api.list(self._kind.path(), Json, self._query)
        stored = {each["metadata"]["name"]: each for each in listed}
        for each in listed:
            pool = each["spec"]["pool"]
            self._generations[pool["name"]] = max(
                self._generations[pool["name"]], pool["generation"]
            )
        # Slices that need no optional feature may still have to gain binding conditions.
        unprobed = self._binding_conditions and not self._probed
        if unprobed or self._outdated(stored) or stored.keys() - self._wanted().keys():
            owner = await self._owner()
            await self._probe(owner)
            wanted = self._wanted()
            refused: dict[str, ApiError] = {}  # One such pool must not hold up the others.
            for pool in self._outdated(stored):
                try:
                    await self._write(pool, wanted, stored, owner)
                except ApiError as error:
                    refused[pool] = error
            for name in stored.keys() - wanted.keys():
                if stored[name]["spec"]["pool"]["name"] not in refused:
                    await self._api.delete(self._kind.path(None, name))
            if refused:
                raise refused[min(refused)]

    def _wanted(self) -> dict[str, Json]:
        return {
            names.slice_name(spec["pool"]["name"], index): spec
            for pool, attributes in self._descriptions.current().values()
            for index, spec in enumerate(slices.specs(self._node, pool, attributes, self._features))
        }

    def _outdated(self, stored: dict[str, Json]) -> set[str]:
        """Pools, since all of a pool's slices change generation together."""
        outdated = set()
        for name, spec in self._wanted().items():
            pool = spec["pool"]["name"]
            if (
                name not in stored
                or slices.comparable(stored[name]["spec"]) != spec
                or stored[name]["spec"]["pool"]["generation"] != self._generations[pool]
            ):
                outdated.add(pool)
        return outdated

    async def _write(
        self, pool: str, wanted: dict[str, Json], stored: dict[str, Json], owner: Json
    ) -> None:
        self._generations[pool] += 1
        for name, spec in wanted.items():
            if spec["pool"]["name"] == pool:
                version = stored[name]["metadata"]["resourceVersion"] if name in stored else None
                body = self._kind.new(name, ownerReferences=[owner], resourceVersion=version)
                body["spec"] = spec | {
                    "pool": spec["pool"] | {"generation": self._generations[pool]}
                }
                if version:
                    await self._api.replace(self._kind.path(None, name), body)
                else:
                    await self._api.create(self._kind, None, body)
        log.info("slices published", pool=pool, generation=self._generations[pool])

    async def _owner(self) -> Json:
        """So that the slices go when the node does."""
        node = await self._api.get(NODE.path(None, self._node), Object)
        if node is None:
            raise ApiError(404, f"there is no node {self._node}; set --node-name")
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "name": self._node,
            "uid": node.metadata.uid,
            "controller": True,
        }

    async def _probe(self, owner: Json) -> None:
        """Before each change, since an upgrade of the cluster may have turned a feature on."""
        version = self._features.version
        body = self._kind.new(names.slice_name(self._node, 0), ownerReferences=[owner])
        body["spec"] = slices.probe(
            self._node, version, binding_conditions=self._binding_conditions
        )
        probed = decode(await self._api.create(self._kind, None, body, dry_run=True), Json)
        self._features, self._probed = slices.features_of(probed["spec"], version), True
        # The next offers must be compared with these as the new features render them.
        self._compare()
