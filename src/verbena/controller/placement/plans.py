"""The plans that the scheduler has yet to act on. Their devices are in no other plan."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from verbena.allocator import Outcome, Placer
from verbena.allocator.jobs.narrowing import NarrowingError, narrowed
from verbena.allocator.jobs.placer import JobOutcome, place_job
from verbena.allocator.objects import Claim, ClaimSpec
from verbena.controller.placement.claims import from_template
from verbena.controller.placement.members import Member
from verbena.controller.placement.mirror import Mirror
from verbena.controller.placement.steps import Assignment
from verbena.kube.objects import Kind


class Plan(NamedTuple):
    member: Member
    node: str
    claims: list[Claim]  # The cluster assumes their allocations.


class Plans:
    def __init__(self, mirror: Mirror, claim_kind: Kind) -> None:
        self.by_pod: dict[str, Plan] = {}  # By UID
        self._mirror = mirror
        self._claim_kind = claim_kind

    def make(
        self, members: Sequence[Member], avoided: Set[str], budget: float
    ) -> tuple[JobOutcome, list[Assignment]]:
        """For all of the members, or none. The `avoided` nodes are the last resort."""
        placer, pods = self._placer(budget), [member.pod for member in members]
        job, outcomes = place_job(placer, pods, avoided)
        if avoided and job.verdict != "fits":
            job, outcomes = place_job(placer, pods)
        if job.verdict != "fits":
            return job, []
        job.reasons = [f"{each.message} {each.fix}" for each in placer.warnings]
        for member, outcome in zip(members, outcomes, strict=True):
            self.by_pod[member.uid] = _plan(member, outcome)
        try:
            return job, [self._assignment(self.by_pod[m.uid], job.attribute) for m in members]
        except BaseException as error:
            for member in members:
                self.drop(member.uid)
            if not isinstance(error, NarrowingError):
                raise
            job.verdict, job.reasons = "error", [str(error)]
            return job, []

    def drop(self, uid: str) -> None:
        if plan := self.by_pod.pop(uid, None):
            for claim in plan.claims:
                self._mirror.cluster.forget(claim)
            self._mirror.openings += 1

    def prune(self) -> None:
        """Drop those that have been carried out, and those whose pods have gone."""
        for uid, plan in list(self.by_pod.items()):
            member = self._current(plan)
            if member is None or (member.pod.placed and self._has_its_devices(member)):
                self.drop(uid)

    def _has_its_devices(self, member: Member) -> bool:
        """A pod's binding can be heard of before its claims' allocations are."""
        pod, claims = member.pod, self._mirror.cluster.claims
        stored = (claims.get(f"{pod.namespace}/{use.claim}") for use in pod.claims)
        return all(claim and claim.allocation for claim in stored)

    def _current(self, plan: Plan) -> Member | None:
        pod = plan.member.pod
        member = self._mirror.jobs.get(plan.member.job, {}).get(f"{pod.namespace}/{pod.name}")
        is_there = member and member.uid == plan.member.uid and not member.succeeded
        return member if is_there else None

    def _placer(self, budget: float) -> Placer:
        placer = self._mirror.placer(budget)
        for plan in self.by_pod.values():
            member = self._current(plan)
            if member and not member.pod.placed and plan.node in placer.cluster.nodes:
                placer.keep(member.pod, plan.node, ())
        return placer

    def _assignment(self, plan: Plan, same: str | None) -> Assignment:
        mirror, member, claims = self._mirror, plan.member, []
        devices = mirror.cluster.node_devices(plan.node)
        for use in member.pod.claims:
            key = f"{member.pod.namespace}/{use.claim}"
            if use.claim and key not in mirror.cluster.claims:
                template = mirror.templates[f"{member.pod.namespace}/{use.template}"].spec
                allocation = mirror.cluster.allocation(key)
                assert allocation
                named = {request for claim, request in member.named if claim == use.name}
                spec = narrowed(template["spec"], allocation, devices, same, named)
                pod = member.reference
                claims.append(
                    from_template(self._claim_kind, use.claim, pod, use.name, template, spec)
                )
        return Assignment(member, plan.node, claims)


def _plan(member: Member, outcome: Outcome) -> Plan:
    namespace = member.pod.namespace
    claims = [Claim(namespace=namespace, name=n, spec=ClaimSpec()) for n in outcome.allocations]
    return Plan(member, outcome.node or "", claims)
