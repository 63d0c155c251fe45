"""Whether a running pod's devices still work."""

import json
from collections.abc import Iterable

from verbena.doctor.why.view import View, amounts
from verbena.dra import DRIVER, names
from verbena.dra.objects import Result, served_version
from verbena.dra.slices import UNHEALTHY
from verbena.escaping import command
from verbena.findings import Finding, Severity
from verbena.kube.objects import NODE, Json
from verbena.kube.resources import slice_kind
from verbena.networks.selection import NETWORK_STATUS
from verbena.reconciler.health import NodeHealth
from verbena.wording import listing


def because(problems: Iterable[str]) -> str:
    """The agent's reasons, in parentheses. It is empty if the agent could not be asked."""
    said = listing(problems, 2, last="; ")
    return f" ({said})" if said else ""


def look_at_node(node: str) -> str:
    return f"Run {command('verbena', 'doctor', 'node', node)}, which names the fault and its fix."


class Running:
    def __init__(self, view: View, pod: Json, subject: str) -> None:
        self._view = view
        self._pod = pod
        self._subject = subject
        self._node: str = pod["spec"]["nodeName"]
        limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"])
        self._resources = {name for each in limits for name in each if "/" in name}

    async def faults(self) -> list[Finding]:
        results = [each for claim in await self._view.claims(self._pod) for each in claim.results]
        if not (results or self._resources):
            return []
        if health := (await self._view.health([self._node])).get(self._node):
            return self._by_the_agent(health, results) or self._by_kubelet()
        if down := self._view.components.agents_down({self._node}):
            message = "It runs on, but its devices' health is unknown while the agent is down."
            return [*down, Finding("skipped", "info", self._subject, message, "Mend the agent.")]
        return self._by_kubelet() or [*await self._by_the_node(), *await self._by_slices(results)]

    def _found(self, message: str, severity: Severity = "error") -> Finding:
        fix = look_at_node(self._node)
        return Finding("device-unhealthy", severity, self._subject, message, fix)

    def _by_the_agent(self, health: NodeHealth, results: list[Result]) -> list[Finding]:
        found, claimed = [], {names.without_slot(each.device) for each in results}
        attached = self._attached()
        for pool in (pool for pool in health.pools if pool.unhealthy):
            own = {
                device: why
                for device, why in pool.unhealthy.items()
                if (names.device_name(device) in claimed if pool.dra else device in attached)
            }
            requested = not pool.dra and pool.resource in self._resources
            # A shared pool's pod has all of its adapters.
            if requested and not own and (pool.shared or len(pool.unhealthy) == pool.devices):
                own = pool.unhealthy
            if own:
                message = f"It runs, but its device of {pool.resource} is unhealthy"
                found.append(self._found(f"{message}{because(own.values())}."))
            elif requested and not attached:
                message = (
                    f"It may have one of the {len(pool.unhealthy)} devices of {pool.resource} that "
                    f"are unhealthy{because(pool.unhealthy.values())}."
                )
                found.append(self._found(message, "warning"))
        return found

    def _attached(self) -> set[str]:
        """The PCI addresses that Multus or kubelet has recorded for the pod."""
        found = {each.get("resourceID", "") for _, each in self._statuses()}
        try:
            annotations = self._pod["metadata"].get("annotations", {})
            listed = json.loads(annotations.get(NETWORK_STATUS, "[]"))
            functions = (each.get("device-info", {}).get("pci", {}) for each in listed)
            return found | {str(each["pci-address"]) for each in functions if "pci-address" in each}
        except (
            ValueError,
            TypeError,
            AttributeError,
            RecursionError,
        ):  # A pod's author can write it.
            return found

    def _statuses(self) -> list[tuple[str, Json]]:
        return [
            (resource["name"], device)
            for container in self._pod["status"].get("containerStatuses", ())
            for resource in container.get("allocatedResourcesStatus", ())
            for device in resource.get("resources", ())
        ]

    def _by_kubelet(self) -> list[Finding]:
        """Only with the feature gate ResourceHealthStatus."""
        bad = [name for name, each in self._statuses() if each.get("health") == "Unhealthy"]
        message = f"It runs, but kubelet reports its device of {listing(bad)} as unhealthy."
        return [self._found(message)] if bad else []

    async def _by_the_node(self) -> list[Finding]:
        node = None
        with self._view.optional("the pod's node"):
            node = await self._view.api.get(NODE.path(None, self._node), Json)
        total, healthy = amounts(node or {}, "capacity"), amounts(node or {}, "allocatable")
        found = []
        for name in sorted(self._resources):
            if (left := healthy.get(name, 0)) < total.get(name, 0):
                share = "some" if left else "all"
                message = f"It runs, but {share} devices of {name} on its node are unhealthy."
                found.append(self._found(message, "warning" if left else "error"))
        return found

    async def _by_slices(self, results: list[Result]) -> list[Finding]:
        """The agent taints an unhealthy device, or withdraws it where the cluster has no taints."""
        if not (results and (version := await served_version(self._view.api))):
            return []
        with self._view.optional("ResourceSlices"):
            path = slice_kind(version).path()
            query = {"fieldSelector": f"spec.nodeName={self._node},spec.driver={DRIVER}"}
            healthy = {
                device["name"]
                for each in await self._view.api.list(path, Json, query)
                for device in each["spec"].get("devices") or ()
                if all(t["key"] != UNHEALTHY for t in device.get("basic", device).get("taints", ()))
            }
            if gone := [each.device for each in results if each.device not in healthy]:
                return [self._found(f"It runs, but the agent has withdrawn its {listing(gone)}.")]
        return []
