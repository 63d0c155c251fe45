"""Placement on the real scheduler, with nodes that have no kubelet."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Self

from lab import jobs, scheduler
from lab.client import Refused
from lab.controller import Controllers
from lab.instance import Instance
from lab.manifests import Object
from lab.processes import Process
from lab.scheduler import CLAIMS, JOBS, PODS
from lab.waiting import wait_for

_DRA = "/apis/resource.k8s.io/v1"
_EVENTS = "/api/v1/namespaces/default/events"
_NOW = {"gracePeriodSeconds": 0}


class Placement(Controllers):
    """The controller runs without GUIDs."""

    def __init__(self, cluster: Instance) -> None:
        super().__init__(cluster, values={"placement": True})
        self._nodes: list[str] = []

    def __enter__(self) -> Self:
        super().__enter__()
        self._stack.callback(self.clear)
        return self

    def run(self, replica: int = 0, *, wait: bool = True) -> Process:
        return self.start("--placement", "--no-guids", replica=replica, wait=wait)

    def leader(self) -> int | None:
        metrics = {replica: self.endpoint("metrics", replica) for replica in self.replicas}
        return next((n for n, text in metrics.items() if "\nverbena_leader 1.0" in text), None)

    def create(self, objects: Iterable[Object]) -> None:
        objects = list(objects)
        self._nodes += [each["metadata"]["name"] for each in objects if each["kind"] == "Node"]
        scheduler.create(self.api, objects)

    def clear(self) -> None:
        """Remove what `create` and the controller have made."""
        self.api("DELETE", JOBS, {"propagationPolicy": "Background"})
        for pod in self.api("GET", PODS)["items"]:
            if pod["metadata"].get("finalizers"):
                self._unprotect(f"{PODS}/{pod['metadata']['name']}")
        self.api("DELETE", PODS, _NOW)
        for claim in self.api("GET", CLAIMS)["items"]:
            if claim["metadata"].get("finalizers"):
                self._unprotect(f"{CLAIMS}/{claim['metadata']['name']}")
        templates = f"{_DRA}/namespaces/default/resourceclaimtemplates"
        for path in (CLAIMS, templates, f"{_DRA}/resourceslices", f"{_DRA}/deviceclasses"):
            self.api("DELETE", path)
        self.api("DELETE", _EVENTS)
        while self._nodes:
            self.api.http.delete(f"/api/v1/nodes/{self._nodes.pop()}")

    def _unprotect(self, path: str) -> None:
        try:
            self.api("PATCH", path, {"metadata": {"finalizers": None}})
        except Refused as refusal:
            if refusal.status != 404:
                raise

    def pods(self, prefix: str = "") -> list[Object]:
        listed = self.api("GET", PODS)["items"]
        living = (pod for pod in listed if "deletionTimestamp" not in pod["metadata"])
        return [pod for pod in living if pod["metadata"]["name"].startswith(prefix)]

    def wait_bound(self, prefix: str, count: int, seconds: float = 30) -> list[Object]:
        def bound() -> list[Object]:
            found = [pod for pod in self.pods(prefix) if pod["spec"].get("nodeName")]
            assert len(found) == count, f"{len(found)} are bound: {self.events()}"
            return found

        return wait_for(bound, seconds, f"{count} pods of {prefix} to be bound", interval=0.05)

    def events(self) -> list[tuple[str, str]]:
        """The pods' own, each once, without those of a binding."""
        selector = "involvedObject.kind=Pod,reason!=Scheduled"
        listed = self.api("GET", _EVENTS, fieldSelector=selector)["items"]
        listed.sort(key=lambda event: event["metadata"]["name"].rpartition(".")[2])
        return list(dict.fromkeys((each["reason"], each["message"]) for each in listed))

    def wait_told(self, reason: str, start: str) -> str:
        def told() -> str:
            events = self.events()
            found = [text for why, text in events if why == reason and text.startswith(start)]
            assert found, events
            return found[-1]

        return wait_for(told, 30, f"an Event {reason}", interval=0.1)

    def allocated(self) -> dict[str, list[Object]]:
        """By the name of the pod that has them. No device may be allocated twice."""
        found: dict[str, list[Object]] = {}
        every: Counter[tuple[str, str, str]] = Counter()
        for claim in self.api("GET", CLAIMS)["items"]:
            results = claim["status"].get("allocation", {}).get("devices", {}).get("results", [])
            every.update((each["driver"], each["pool"], each["device"]) for each in results)
            for user in claim["status"].get("reservedFor", ()):
                found.setdefault(user["name"], []).extend(results)
        assert max(every.values(), default=0) <= 1, every.most_common(3)
        return found

    def rails(self, prefix: str) -> set[tuple[tuple[str, str], ...]]:
        """The different ways in which these pods' requests have been given a `server`'s rails."""
        return {
            tuple((r["request"], r["device"][3]) for r in results if r["driver"] == jobs.NIC)
            for name, results in self.allocated().items()
            if name.startswith(prefix)
        }

    def settle(self) -> None:
        """For the scheduler's and the controller's caches."""
        time.sleep(0.7)
