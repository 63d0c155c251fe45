"""What the API server says of one pod of a job."""

import msgspec

from verbena.allocator.pods import Membership, Pod
from verbena.allocator.reading.membership import GATE, TEMPLATES
from verbena.kube.objects import Json, Metadata, Object


class Member(msgspec.Struct, frozen=True, kw_only=True):
    pod: Pod
    job: str
    uid: str
    created: str
    owners: list[Json]
    gates: tuple[str, ...]
    held: bool  # The webhook has seen it.
    succeeded: bool
    nominated: bool
    unschedulable: bool  # So the scheduler said at its last try.
    named: frozenset[tuple[str, str]]  # The claims' requests that containers name
    problem: str | None = None  # Why it cannot be read. `pod` then has only its name.

    @classmethod
    def of(cls, document: Json, pod: Pod, problem: str | None = None) -> "Member":
        metadata, spec, status = document["metadata"], document["spec"], document["status"]
        # Its label may have been taken off since it was gated.
        membership = pod.membership or Membership(job=f"Pod {pod.namespace}/{pod.name}")
        reasons = {c.get("reason") for c in status.get("conditions") or ()}
        containers = (*spec.get("initContainers", ()), *spec["containers"])
        uses = (use for each in containers for use in each.get("resources", {}).get("claims", ()))
        return cls(
            pod=msgspec.structs.replace(pod, membership=membership),
            job=membership.job,
            uid=metadata["uid"],
            created=metadata.get("creationTimestamp") or "",
            owners=metadata.get("ownerReferences") or [],
            gates=tuple(gate["name"] for gate in spec.get("schedulingGates") or ()),
            held=TEMPLATES in (metadata.get("annotations") or {}),
            succeeded=status.get("phase") == "Succeeded",
            nominated=bool(status.get("nominatedNodeName")),
            unschedulable=bool(reasons & {"Unschedulable", "SchedulerError"}),
            named=frozenset((use["name"], use["request"]) for use in uses if "request" in use),
            problem=problem,
        )

    @property
    def is_waiting(self) -> bool:
        return self.held and not (self.pod.placed or self.succeeded)

    @property
    def is_gated(self) -> bool:
        return GATE in self.gates

    @property
    def claim_keys(self) -> list[str]:
        """Of those that the controller makes."""
        uses = (use for use in self.pod.claims if use.template)
        return [f"{self.pod.namespace}/{use.claim}" for use in uses]

    @property
    def reference(self) -> Object:
        return Object(Metadata(name=self.pod.name, namespace=self.pod.namespace, uid=self.uid))
