"""Why a pod has no node: from what it lacks, back to a dead link or an agent that is down."""

from verbena.allocator import parse
from verbena.allocator.placement import Outcome
from verbena.allocator.pods import Pod
from verbena.allocator.quantity import ONE
from verbena.allocator.resources import class_for, is_extended
from verbena.doctor.check.links import similar
from verbena.doctor.check.pods import served_by_dra
from verbena.doctor.why.unhealthy import because, look_at_node
from verbena.doctor.why.view import Scheduling, View
from verbena.dra import DRIVER
from verbena.findings import Finding
from verbena.kube.objects import Json
from verbena.pools.spec import class_name
from verbena.wording import counted, listing, sentence

_MOST_AGENTS_ASKED = 64
_DESCRIBE = "See `kubectl describe pod`."
# The scheduler's conditions have no code, so only its words tell whether it blames the claims.
_BLAMES_CLAIMS = ("claims", "allocate devices", "DynamicResources")


class Unscheduled:
    def __init__(self, view: View, pod: Json, subject: str) -> None:
        self._view = view
        self._document = pod
        self._subject = subject
        conditions = pod["status"].get("conditions", ())
        said = (each.get("message", "") for each in conditions if each["type"] == "PodScheduled")
        self._said = str(next(said, ""))

    async def causes(self) -> list[Finding]:
        if not (scheduling := await self._view.scheduling()):
            message = f"It has no node. The scheduler says: {sentence(self._said or 'nothing yet')}"
            fix = "For the cause behind that, have an administrator run this command."
            return [self._found("unschedulable", message, fix)]
        (pod,) = parse(self._document)
        assert isinstance(pod, Pod)
        cluster, known = scheduling.scenario.cluster, len(scheduling.placer.warnings)
        extended = {name: n for name, n in pod.requests if is_extended(name)}
        outcome = scheduling.placer.place(pod)
        claims = bool(pod.claims or any(class_for(name, cluster.classes) for name in extended))
        if outcome.verdict == "fits":
            return [self._fitting(outcome, claims, scheduling.placer.warnings[known:])]
        nodes = [name for name, node in cluster.nodes.items() if not pod.placing.objection(node)]
        for resource, wanted in extended.items() if nodes else ():
            if not class_for(resource, cluster.classes) and (
                found := await self._lacking(scheduling, resource, wanted, nodes)
            ):
                return found
        reasons = " ".join(map(sentence, outcome.reasons))
        if claims and nodes and not scheduling.placer.out_of_room(pod, nodes):
            return await self._claims(scheduling, pod, nodes, reasons)
        message = f"No node suits it. {reasons}"
        return [self._found("unschedulable", message, "Change the pod, or wait for others to end.")]

    def _found(self, code: str, message: str, fix: str) -> Finding:
        return Finding(code, "error", self._subject, message, fix)

    def _fitting(self, outcome: Outcome, claims: bool, slow: list[Finding]) -> Finding:
        said = sentence(self._said or "nothing yet")
        if slow:
            return self._found("slow-claim", slow[0].message, slow[0].fix)
        if claims and (not self._said or any(word in said for word in _BLAMES_CLAIMS)):
            message = (
                f"Its claims fit on {outcome.node}, so suspect the scheduler, which says: {said}"
            )
            fix = (
                "Check that its scheduler runs with the DRA features on; a "
                "restart clears a stale cache."
            )
            return self._found("scheduler-suspect", message, fix)
        message = f"Its devices are not what holds it up. The scheduler says: {said}"
        return self._found("unschedulable", message, _DESCRIBE)

    async def _lacking(
        self, scheduling: Scheduling, resource: str, wanted: int, nodes: list[str]
    ) -> list[Finding]:
        """Nothing if some node has enough of a device plugin's resource free."""
        placer, cluster = scheduling.placer, scheduling.scenario.cluster
        healthy = {node: cluster.nodes[node].allocatable.get(resource, 0) for node in nodes}
        free = {node: healthy[node] - placer.used(node, resource) for node in nodes}
        best = max(nodes, key=lambda node: (free[node], healthy[node]))
        if free[best] >= wanted:
            return []
        needs = f"It needs {wanted // ONE} of {resource}."
        total = {node: scheduling.capacity[node].get(resource, 0) for node in nodes}
        # Those that would have enough, if all their devices were healthy
        ailing = [node for node in nodes if free[node] + total[node] - healthy[node] >= wanted]
        known = any(resource in each for each in scheduling.capacity.values())
        # Kubelet sets a resource to 0 when its plugin has been gone for five minutes.
        silent = {
            n for n in nodes if not total[n] and (resource in scheduling.capacity[n] or not known)
        }
        down = self._view.components.agents_down({*ailing, *silent})
        if down and "gpu" not in resource:
            message = f"{needs} An agent that is down offers none of its pools."
            fix = "If this is one of those pools, mend the agent."
            return [*down, self._found("no-capacity", message, fix)]
        if ailing:
            node = ailing[0]
            bad, have = (total[node] - healthy[node]) // ONE, total[node] // ONE
            health = (await self._view.health([node])).get(node)
            pools = [p for p in health.pools if p.resource == resource] if health else []
            why = because([text for pool in pools for text in pool.unhealthy.values()])
            message = (
                f"{needs} Node {node} has {have}, {'all' if bad == have else bad} unhealthy{why}."
            )
            message += f" Devices are unhealthy on {listing(ailing[1:])} too." if ailing[1:] else ""
            return [self._found("no-capacity", message, look_at_node(node))]
        if not any(healthy.values()):
            return [await self._unoffered(scheduling, resource, nodes)]
        message = (
            f"{needs} The most that a node has free is {max(free[best], 0) // ONE}, of "
            f"{healthy[best] // ONE} on {best}."
        )
        return [
            self._found("no-capacity", message, "Ask for fewer, or wait for other pods to end.")
        ]

    async def _unoffered(self, scheduling: Scheduling, resource: str, nodes: list[str]) -> Finding:
        cluster = scheduling.scenario.cluster
        if class_name(resource) in cluster.classes:
            return self._found("no-capacity", *served_by_dra(resource))
        if others := [
            name for name, node in cluster.nodes.items() if node.allocatable.get(resource)
        ]:
            message = (
                f"It asks for {resource}, which only {listing(others)} can offer, and its node "
                "selector, affinity or tolerations keep it from there."
            )
            return self._found("no-capacity", message, "Let the pod run on one of those nodes.")
        listed = {name for each in scheduling.capacity.values() for name in each}
        fix = look_at_node(nodes[0])
        if resource not in listed and (guess := similar(resource, listed)):
            fix = f"Did you mean {guess}?"
        return self._found("no-capacity", f"It asks for {resource}, which no node offers.", fix)

    async def _claims(
        self, scheduling: Scheduling, pod: Pod, nodes: list[str], reasons: str
    ) -> list[Finding]:
        cluster, causes = scheduling.scenario.cluster, []
        classes = scheduling.placer.classes_of(pod)
        ours = {
            name
            for name in classes & cluster.classes.keys()
            if any(DRIVER in each.expression for each in cluster.classes[name].selectors)
        }
        if ours:
            causes += self._view.components.agents_down(set(nodes))
            # An agent withdraws an unhealthy device, so the nodes with the fewest are asked first.
            fewest = sorted(nodes, key=lambda node: len(cluster.node_devices(node).devices))
            for node, health in (await self._view.health(fewest[:_MOST_AGENTS_ASKED])).items():
                served = [pool for pool in health.pools if pool.dra]
                named = [pool for pool in served if class_name(pool.resource) in ours]
                for pool in (pool for pool in named or served if pool.unhealthy):
                    why = because(pool.unhealthy.values())
                    message = (
                        f"Node {node} has {counted(pool.devices, 'device')} of {pool.resource}, "
                        f"{len(pool.unhealthy)} of them unhealthy{why}."
                    )
                    causes.append(
                        Finding("device-unhealthy", "error", node, message, look_at_node(node))
                    )
        fix = (
            "Change the claim, or create or free what it needs. "
            "`verbena fit --live FILE` tries a change."
        )
        if causes:
            fix = "Mend the cause above, if those are the devices that it needs."
        return [*causes, self._found("claim-pending", reasons, fix)]
