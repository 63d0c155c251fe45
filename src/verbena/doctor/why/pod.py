"""What one pod waits for, stage by stage from its gates to its containers."""

import contextlib

from verbena.doctor import remedies
from verbena.doctor.why import placement
from verbena.doctor.why.unhealthy import Running, look_at_node
from verbena.doctor.why.unscheduled import Unscheduled
from verbena.doctor.why.view import View
from verbena.dra import DRIVER
from verbena.dra.guids import READY, Answer
from verbena.dra.objects import Claim
from verbena.fabric.ports import GATE
from verbena.findings import Finding
from verbena.kube.objects import NETWORK, Json
from verbena.networks.selection import NETWORKS, SelectionError
from verbena.networks.selection import parse as selections
from verbena.wording import listing, sentence

# What the agent's absence on the pod's node would explain
_OF_THE_AGENT = ("not-admitted", "attach-failed", "cni-failed", "prepare-failed", "starting")
_GATE_REASONS = ("WaitingForInfiniBand", "FailedInfiniBand")  # Of the controller's events
_CHECK_CONTROLLER = (
    "Check that `verbena controller` and the subnet manager run; `verbena guids` shows the state."
)
_SUBNET_CHANGED = (
    "Put the network's ipam back as `verbena addresses` shows it, or use another subnet."
)
# What a plugin's error says, and what to do about it
_CNI_FIXES = {
    "has no free address": (
        "Run `verbena addresses`; free the blocks of nodes that are gone, or use a larger subnet."
    ),
    "needs the API server for a block": (
        "Set ipam.enabled in the chart, and see that the agent reaches the API server."
    ),
    "which is in use": _SUBNET_CHANGED,
    "is in use with": _SUBNET_CHANGED,
    "GUID is not valid": remedies.ZERO_GUID,
    "mellanox.infiniband.app": (
        "Check that `verbena controller` or ib-kubernetes runs, or drop ibKubernetesEnabled."
    ),
    "does not answer": "Start the Verbena agent on that node.",
    "no IP addresses available": "Widen the network's range, or release leaked addresses.",
    "failed to find plugin": (
        "Install that plugin on the node; for Verbena's, run `verbena install-cni`."
    ),
}


class Why:
    def __init__(self, view: View, pod: Json) -> None:
        self._view = view
        self._pod = pod
        self._subject = f"{view.namespace}/{pod['metadata']['name']}"

    async def causes(self) -> list[Finding]:
        """The deepest comes first. There is none for a pod that waits for nothing."""
        node, phase = self._pod["spec"].get("nodeName"), self._pod["status"].get("phase")
        components = self._view.components
        if not (found := await self._held_up()):
            if phase == "Pending":
                return await Unscheduled(self._view, self._pod, self._subject).causes()
            running = Running(self._view, self._pod, self._subject)
            return await running.faults() if phase == "Running" else []
        if found.code == "partition-pending":
            return [*components.controller_down(), *components.writers_down(), found]
        if found.code == "placement-pending":
            return [*components.controller_down(), found]
        if found.code in _OF_THE_AGENT and await self._needs_the_agent():
            down = components.agents_down({node})
            return [*down, found] if found.code != "starting" else down or [found]
        return [found]

    async def _held_up(self) -> Finding | None:
        """What its own status, events and claims show. That leaves out the scheduler's search."""
        spec, status = self._pod["spec"], self._pod["status"]
        if status.get("reason") == "UnexpectedAdmissionError":
            fix = "Re-create the pod once the node offers the resource; kubelet never retries."
            return self._found("not-admitted", f"Kubelet refused it: {status.get('message')}", fix)
        if stopped := self._hook_failure():
            return stopped
        if status.get("phase") != "Pending":
            return None
        uid = self._pod["metadata"]["uid"]
        events = [e for e in await self._view.events() if e["involvedObject"].get("uid") == uid]
        gates = [gate["name"] for gate in spec.get("schedulingGates", ())]
        if GATE not in gates and (found := await placement.held_up(self._view, self._pod)):
            return self._found("placement-pending", *found)
        if gates:
            return self._gated(gates, events)
        for claim in await self._view.claims(self._pod):
            if awaited := _awaited_guid(claim):
                return self._found("partition-pending", awaited, _CHECK_CONTROLLER)
            if not spec.get("nodeName") and (unmet := _awaited_condition(claim)):
                return self._found("binding-pending", *unmet)
        if not spec.get("nodeName"):
            return None
        return await self._broken_link() or self._on_node(events)

    async def _needs_the_agent(self) -> bool:
        limits = (c.get("resources", {}).get("limits", {}) for c in self._pod["spec"]["containers"])
        return (
            NETWORKS in self._pod["metadata"].get("annotations", {})
            or any("/" in name and "gpu" not in name for each in limits for name in each)
            or any(claim.results for claim in await self._view.claims(self._pod))
        )

    def _found(self, code: str, message: str, fix: str) -> Finding:
        return Finding(code, "error", self._subject, " ".join(message.split()), fix)

    def _hook_failure(self) -> Finding | None:
        status = self._pod["status"]
        for container in (
            *status.get("initContainerStatuses", ()),
            *status.get("containerStatuses", ()),
        ):
            if "running" in container["state"]:
                continue
            for state in (*container["state"].values(), *container.get("lastState", {}).values()):
                message = state.get("message", "")
                if "verbena" in message.lower() or "CDI device" in message:
                    cause = message.rpartition("stderr: ")[2]
                    usual = "See the agent's log on that node, and run `verbena doctor node` there."
                    return self._found(
                        "attach-failed",
                        f"Container {container['name']} cannot start: {cause}",
                        _fix_for(cause) or usual,
                    )
        return None

    def _gated(self, gates: list[str], events: list[Json]) -> Finding:
        if GATE not in gates:
            return self._found(
                "gated",
                f"It waits behind the scheduling gate {listing(gates)}.",
                "See the controller that owns that gate.",
            )
        said = [event["message"] for event in events if event.get("reason") in _GATE_REASONS]
        message = (
            said[-1]
            if said
            else "It waits for the InfiniBand controller, which has said nothing of it."
        )
        return self._found("partition-pending", message, _CHECK_CONTROLLER)

    async def _broken_link(self) -> Finding | None:
        text = self._pod["metadata"].get("annotations", {}).get(NETWORKS, "")
        subjects = {f"Pod {self._subject}"}
        with contextlib.suppress(SelectionError):
            subjects |= {
                f"{NETWORK.kind} {each.network}"
                for each in selections(NETWORKS, text, self._view.namespace)
            }
        found = await self._view.checked(self._pod)
        return next((f for f in found if f.severity == "error" and f.subject in subjects), None)

    def _on_node(self, events: list[Json]) -> Finding:
        node = self._pod["spec"]["nodeName"]
        last = next(
            (
                event
                for event in reversed(events)
                if event.get("type") == "Warning" and event.get("reason") != "FailedScheduling"
            ),
            {},
        )
        said, reason = last.get("message", ""), last.get("reason")
        if reason == "FailedCreatePodSandBox":
            fix = _fix_for(said) or look_at_node(node)
            return self._found(
                "cni-failed", f"Its network cannot be set up on {node}: {said[-400:]}", fix
            )
        if reason == "FailedPrepareDynamicResources":
            return self._found(
                "prepare-failed",
                said,
                f"Mend that, or start the driver on {node}; kubelet retries in about a minute.",
            )
        message = (
            f"It is on {node}, and has no fault of its devices or networks. "
            f"{said or 'It is starting.'}"
        )
        return Finding("starting", "info", self._subject, message, "See `kubectl describe pod`.")


def _fix_for(error: str) -> str | None:
    return next((fix for text, fix in _CNI_FIXES.items() if text in error), None)


def _awaited_guid(claim: Claim) -> str | None:
    for result in claim.results:
        answer = Answer.of(claim.status_of(result.pool, result.device, result.share_id))
        if not answer.ready and (answer.reason or READY in (result.binding_conditions or ())):
            return f"Claim {claim.metadata.name} is not ready for {result.device}. {answer.message}"
    return None


def _awaited_condition(claim: Claim) -> tuple[str, str] | None:
    """The message and the fix, if the scheduler waits for another driver to make a device ready."""
    allocation = claim.status.allocation
    for result in allocation.devices.results if allocation else ():
        same = {"driver": result.driver, "pool": result.pool, "device": result.device}.items()
        entry = next((each for each in claim.status.devices if same <= each.items()), {})
        conditions = {each["type"]: each for each in entry.get("conditions") or ()}
        for name in result.binding_conditions or ():
            if result.driver != DRIVER and conditions.get(name, {}).get("status") != "True":
                message = (
                    f"Claim {claim.metadata.name} has the device {result.device}, and the "
                    f"scheduler waits for its condition {name}. "
                    f"{sentence(conditions.get(name, {}).get('message', ''))}"
                )
                return message, f"See the controller of the driver {result.driver}, which sets it."
    return None
