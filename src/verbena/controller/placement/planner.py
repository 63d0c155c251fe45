"""Decides each job's next step. It calls nothing, and needs nothing from an earlier leader."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from verbena.allocator.jobs.placer import JobOutcome
from verbena.allocator.jobs.refusal import with_values
from verbena.allocator.reading.membership import GATE, NOT_PLACED, PLACED, WAITING
from verbena.controller.placement import sizes
from verbena.controller.placement.members import Member
from verbena.controller.placement.mirror import Mirror
from verbena.controller.placement.plans import Plans
from verbena.controller.placement.steps import Assign, Done, ReadWorkload, Step, Tell, Withdraw
from verbena.kube.objects import Kind
from verbena.wording import counted, listing, sentence

_FIRST_PATIENCE, _LONGEST_PATIENCE = 1.0, 60.0
_INHERITED_SECONDS = 10.0  # For the scheduler to bind what an earlier leader has planned
_WITHDRAWN_SECONDS = 0.3  # For a binding that was under way to find its claim gone
_FIRST_BUDGET, _LONGEST_BUDGET = 2.0, 16.0  # Other jobs wait meanwhile.
_SIZE_SECONDS = 5.0
_RETRY_SECONDS = 60.0  # Even if nothing seems to have made room
_REST = 5  # A job that does not fit rests so many times as long as its search took.
_QUIET_SECONDS = 2.0  # A shorter wait for pods is not worth an Event.
_CHANGE_SECONDS, _REPEAT_SECONDS = 10.0, 1800.0  # Events expire after an hour.
_MOST_TOLD = 8


@dataclass
class _Job:
    since: float
    busy: bool = False
    not_before: float = 0.0
    patience: float = _FIRST_PATIENCE  # With a plan that the scheduler has refused
    budget: float = _FIRST_BUDGET
    assigned_at: float = 0.0
    withdrawn_at: float = -math.inf
    avoided: set[str] = field(default_factory=set)
    size: sizes.Size | None = None
    size_read_at: float = -math.inf
    refused: object = None  # What it did not fit with
    refused_at: float = 0.0
    news: tuple[str, str] | None = None  # An Event's reason and message
    told: tuple[str, str] = ("", "")
    told_at: float = -math.inf


class Planner:
    """Not for use from several threads."""

    def __init__(
        self,
        claim_kind: Kind,
        solved: Callable[[JobOutcome], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.mirror = Mirror()
        self._plans = Plans(self.mirror, claim_kind)
        self._solved = solved
        self._clock = clock
        self._jobs: dict[str, _Job] = {}
        self._inherited: set[str] | None = None  # Pods that an earlier leader has let go
        self._inherited_until = 0.0

    def waiting_jobs(self) -> list[str]:
        """The oldest first, after those that hold devices already."""
        self._plans.prune()
        ranks = {
            name: (not any(m.pod.placed for m in pods.values()), min(waiting), name)
            for name, pods in self.mirror.jobs.items()
            if (waiting := [member.created for member in pods.values() if member.is_waiting])
        }
        self._jobs = {n: job for n, job in self._jobs.items() if n in ranks or job.busy}
        self._note_inherited(list(ranks))
        return sorted(ranks, key=ranks.__getitem__)

    def next_step(self, name: str) -> Step | None:
        """After a step, the job gets no other until `done` is called."""
        job = self._jobs.setdefault(name, _Job(self._clock()))
        members = sorted(self.mirror.jobs.get(name, {}).values(), key=lambda m: m.pod.name)
        waiting = [member for member in members if member.is_waiting]
        if job.busy or not waiting:
            return None
        self._drop_lost_plans(job, waiting)
        unplanned = [member for member in waiting if member.uid not in self._plans.by_pod]
        step: Step | None = None
        if unplanned and not self._inherited:
            step = self._withdrawal(job, unplanned) or self._advance(name, job, unplanned, members)
        step = step or self._event(job, waiting)
        job.busy = step is not None
        return step

    def done(self, done: Done) -> None:
        job, step, now = self._jobs[done.job], done.step, self._clock()
        job.busy = False
        if isinstance(step, Assign):
            job.assigned_at = now
            for each in step.pods if done.error else ():
                self._plans.drop(each.member.uid)
        elif isinstance(step, Withdraw):
            job.withdrawn_at = now + (job.patience if done.error else 0)
            job.not_before = max(job.not_before, now + _WITHDRAWN_SECONDS)
        elif isinstance(step, ReadWorkload):
            job.size_read_at = now
            job.size = sizes.size_of(done.workload) if done.workload else None
            job.news = None if job.size else (NOT_PLACED, _without_size(step, done.error))
        if done.error and isinstance(step, Assign | Withdraw):
            job.news = NOT_PLACED, f"The API server refused its plan: {sentence(done.error)}"
            job.not_before = now + job.patience
            job.patience = min(2 * job.patience, _LONGEST_PATIENCE)

    def failed(self, name: str, message: str) -> None:
        """A bug has met this job."""
        job = self._jobs.setdefault(name, _Job(self._clock()))
        job.news, job.not_before = (NOT_PLACED, message), self._clock() + _RETRY_SECONDS

    def _note_inherited(self, jobs: Sequence[str]) -> None:
        """Their devices are not known, so nothing is planned until they are bound or refused."""
        if self._inherited is not None and not self._inherited:
            return
        members = (member for name in jobs for member in self.mirror.jobs[name].values())
        let_go = {m.uid for m in members if m.is_waiting and not m.gates and not m.unschedulable}
        if self._inherited is None:
            self._inherited, self._inherited_until = let_go, self._clock() + _INHERITED_SECONDS
        self._inherited &= let_go if self._clock() < self._inherited_until else set()

    def _drop_lost_plans(self, job: _Job, waiting: Sequence[Member]) -> None:
        if self._clock() < job.assigned_at + job.patience:
            return
        claims = self.mirror.cluster.claims
        lost = [
            plan
            for member in waiting
            if (plan := self._plans.by_pod.get(member.uid))
            if member.unschedulable
            or member.is_gated
            or any(key not in claims for key in member.claim_keys)
        ]
        for plan in lost:
            job.avoided.add(plan.node)
            self._plans.drop(plan.member.uid)
        if lost:
            job.patience = min(2 * job.patience, _LONGEST_PATIENCE)

    def _withdrawal(self, job: _Job, unplanned: Sequence[Member]) -> Withdraw | None:
        """Of what is left of a plan that failed, or of an earlier leader's."""
        claims = [
            claim
            for member in unplanned
            for claim in map(self.mirror.narrowed.get, member.claim_keys)
            if claim and claim.pod_uid == member.uid and not (claim.allocated or claim.leaving)
        ]
        nominated = [member for member in unplanned if member.nominated and member.is_gated]
        is_due = self._clock() >= job.withdrawn_at + _WITHDRAWN_SECONDS
        return Withdraw(claims, nominated) if (claims or nominated) and is_due else None

    def _advance(
        self, name: str, job: _Job, unplanned: list[Member], members: list[Member]
    ) -> ReadWorkload | Assign | None:
        now, first = self._clock(), unplanned[0]
        own = (self.mirror.narrowed.get(key) for m in unplanned for key in m.claim_keys)
        if now < job.not_before or any(claim and not claim.allocated for claim in own):
            return None
        if problem := self._unreadable(unplanned):
            job.news = NOT_PLACED, problem
            return None
        workload = sizes.workload_of(first)
        size = job.size if workload else sizes.own_size(first)
        ready = self._ready(name, job, size, unplanned, members) if size else []
        if workload and not ready and now > job.size_read_at + _SIZE_SECONDS:
            return ReadWorkload(workload[0], first.pod.namespace, workload[1])
        question = self.mirror.openings, [member.pod for member in ready]
        if not ready or (question == job.refused and now < job.refused_at + _RETRY_SECONDS):
            return None
        return self._plan(job, ready)

    def _plan(self, job: _Job, members: list[Member]) -> Assign | None:
        started = self._clock()
        outcome, assignments = self._plans.make(members, job.avoided, job.budget)
        self._solved(outcome)
        if assignments:
            job.news, job.told = None, (PLACED, "")
            return Assign(assignments, _summary(outcome))
        job.news = NOT_PLACED, " ".join(map(sentence, outcome.reasons))
        job.refused_at = self._clock()
        job.not_before = job.refused_at + _REST * (job.refused_at - started)
        if outcome.verdict == "unknown" and job.budget < _LONGEST_BUDGET:
            job.budget *= 2
        else:
            job.refused = self.mirror.openings, [member.pod for member in members]
        return None

    def _unreadable(self, members: Sequence[Member]) -> str | None:
        for member in members:
            keys = (f"{member.pod.namespace}/{use.template}" for use in member.pod.claims)
            templates = filter(None, map(self.mirror.templates.get, keys))
            if problem := member.problem or next((t.problem for t in templates if t.problem), None):
                return problem
        return None

    def _ready(
        self, name: str, job: _Job, size: sizes.Size, unplanned: list[Member], members: list[Member]
    ) -> list[Member]:
        """Those that wait neither for other pods nor for another's gate, such as Kueue's."""
        ready = []
        for stage in size.stages(unplanned):
            gates = [gate for member in stage for gate in member.gates if gate != GATE]
            if missing := size.missing(stage[0], members):
                message = f"{name} has {missing[0]:,} of its {counted(missing[1], 'pod')}."
                job.news = WAITING, f"{message} None is placed until all of them exist."
            elif gates:
                job.news = WAITING, f"{name} is placed once the gate {listing(gates)} is lifted."
            else:
                ready += stage
        return ready

    def _event(self, job: _Job, waiting: list[Member]) -> Tell | None:
        if not job.news:
            return None
        (reason, message), now = job.news, self._clock()
        if reason == WAITING and now < job.since + _QUIET_SECONDS:
            return None
        pause = _REPEAT_SECONDS if job.news == job.told else _CHANGE_SECONDS
        if reason == job.told[0] and now < job.told_at + pause:
            return None
        job.told, job.told_at = job.news, now
        return Tell(waiting[:_MOST_TOLD], reason, message)


def _summary(outcome: JobOutcome) -> str:
    values = with_values(outcome.attribute, outcome.values)
    under = f" under {listing(outcome.switches)}" if outcome.switches else ""
    placed = f"{outcome.name} has a plan for {counted(outcome.size, 'pod')}{values}{under}."
    return " ".join([placed, *outcome.reasons])


def _without_size(step: ReadWorkload, error: str | None) -> str:
    return (
        f"The {step.kind.kind} {step.name} says how many pods to wait for, but "
        f"{f'it cannot be read: {error}' if error else 'it does not exist'}."
    )
