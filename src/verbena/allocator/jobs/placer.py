"""A job's verdict: every pod on a node, or the reasons why not."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence, Set

import msgspec
from msgspec.structs import replace

from verbena.allocator.cel.selector import DEADLINE
from verbena.allocator.errors import (
    AllocationError,
    MissingError,
    OutOfTimeError,
    Verdict,
    verdict_of,
)
from verbena.allocator.explain import listing
from verbena.allocator.jobs import refusal
from verbena.allocator.jobs.agreements import Agreements, Proposal
from verbena.allocator.jobs.devices import Devices
from verbena.allocator.jobs.packing import Packer, Packing
from verbena.allocator.jobs.preferences import Preferences
from verbena.allocator.jobs.same import Agreement
from verbena.allocator.jobs.seating import Seat, Seating
from verbena.allocator.jobs.settled import held_values
from verbena.allocator.jobs.shapes import Member, Shape, shapes_of
from verbena.allocator.placement import Outcome, Placer
from verbena.allocator.pods import Pod
from verbena.allocator.reading.membership import SAME, TOPOLOGY
from verbena.findings import Finding
from verbena.wording import counted

_EXPLAINING_SECONDS = 2.0
# A job that fits looks for better values only on a cluster this small, and for so many solutions.
_FEW_NODES, _MOST_SOLVED = 256, 1000


class JobOutcome(msgspec.Struct, kw_only=True):
    name: str
    size: int
    verdict: Verdict = "no-fit"
    fitting: int = 0  # How many of its pods were found to fit together
    attribute: str | None = None
    values: dict[str, list[str]] = {}  # Theirs, by `claim/request`
    switches: list[str] = []
    reasons: list[str] = []
    seconds: float = 0.0


def place_job(
    placer: Placer, pods: Sequence[Pod], avoided: Set[str] = frozenset()
) -> tuple[JobOutcome, list[Outcome]]:
    """All of the pods keep their devices, or none. They use none of the `avoided` nodes."""
    started = time.perf_counter()
    name = pods[0].membership.job if pods[0].membership else pods[0].name
    job, seats = JobOutcome(name=name, size=len(pods)), []
    earlier = DEADLINE.set(time.monotonic() + placer.budget + 2 * _EXPLAINING_SECONDS)
    try:
        seats = _Search(placer, pods, avoided, job).run()
    except (MissingError, AllocationError, OutOfTimeError) as error:
        late = f"the search ran out of its {placer.budget:g} s; `fit --budget` gives it longer"
        job.verdict, job.reasons = verdict_of(error, late)
    finally:
        DEADLINE.reset(earlier)
    by_pod = {id(seat.member.pod): seat for seat in seats}
    outcomes = [_outcome(placer, pod, job, by_pod.get(id(pod))) for pod in pods]
    job.seconds = round(time.perf_counter() - started, 6)
    return job, [replace(each, seconds=round(job.seconds / len(pods), 6)) for each in outcomes]


def in_turns(pods: Iterable[Pod]) -> list[list[Pod]]:
    """A job's pods go together, at the turn of its first. Every other pod goes alone."""
    turns: dict[object, list[Pod]] = {}
    for number, pod in enumerate(pods):
        turns.setdefault(pod.membership.job if pod.membership else number, []).append(pod)
    return list(turns.values())


def _outcome(placer: Placer, pod: Pod, job: JobOutcome, seat: Seat | None) -> Outcome:
    outcome = Outcome(name=pod.name, namespace=pod.namespace, workload=pod.workload)
    outcome.verdict, outcome.reasons = job.verdict, job.reasons
    if seat:
        allocations = {c.name: placer.cluster.allocation(c.key) for c in seat.claims}
        outcome.allocations = {name: each.result for name, each in allocations.items() if each}
        outcome.node = seat.node
        own = {use: claim.name for use, claim in seat.member.claims.items()}
        uses = tuple(replace(use, claim=own.get(use.name, use.claim)) for use in pod.claims)
        placer.keep(replace(pod, claims=uses), seat.node, [*seat.claims, *seat.member.shared])
    return outcome


class _Search:
    def __init__(
        self, placer: Placer, pods: Sequence[Pod], avoided: Set[str], job: JobOutcome
    ) -> None:
        self._placer = placer
        self._pods = pods
        self._job = job
        siblings = placer.members_of(job.name)
        self._siblings = [pod for pod, _ in siblings]
        asked = [pod.membership for pod in (*pods, *self._siblings) if pod.membership]
        job.attribute = _only_one([each.same for each in asked], SAME)
        self._topology = _only_one([each.topology for each in asked], TOPOLOGY)
        size = max((each.size or 0 for each in asked), default=0)
        if len(pods) < size and not siblings:
            raise MissingError(f"{job.name} has {len(pods):,} of its {counted(size, 'pod')}")
        self._devices = Devices(placer, job.attribute, time.monotonic() + placer.budget)
        self._neighbours = placer.neighbours.concerning(pods)
        self._shapes = shapes_of(placer, pods, self._neighbours)
        for shape in self._shapes:
            shape.nodes = dict.fromkeys(n for n in self._open_to(shape) if n not in avoided)
        self._check_consumers()
        self._packer = Packer(placer, self._devices, self._shapes)
        self._preferences = Preferences(
            placer, self._packer, self._topology, {node for _, node in siblings}, self._domain()
        )
        self._agreements = Agreements(self._devices, self._packer, self._preferences, self._shapes)
        self._settled = self._values_so_far()

    def run(self) -> list[Seat]:
        """Nothing unless the job fits."""
        devices, deadline = self._devices, self._devices.deadline
        specs = (claim.spec for each in self._shapes for claim in each.members[0].claims.values())
        requests = (request for spec in specs for request in getattr(spec, "requests", ()))
        if any(len(request.alternatives) > 1 for request in requests):
            devices.first_choices, devices.deadline = True, (time.monotonic() + deadline) / 2
            with contextlib.suppress(OutOfTimeError):
                if seats := self._seats():
                    return seats
            devices.first_choices, devices.deadline, devices.doubts = False, deadline, {}
        if not (seats := self._seats()):
            self._refuse()
        return seats

    def _open_to(self, shape: Shape) -> Iterator[str]:
        """The nodes that would take a pod if it were the job's only one, devices apart."""
        placer, member = self._placer, shape.members[0]
        pod, nodes = member.pod, placer.cluster.nodes
        # What it seeks among the job's own pods is not there yet.
        seeks = (t for t in pod.attracted if not self._neighbours.selects_any(t, pod, self._pods))
        admitted = [nodes[name] for name in placer.admitted(pod.placing)]
        barred = self._neighbours.objections(replace(pod, attracted=tuple(seeks)), admitted)
        allocations = (placer.cluster.allocation(claim.key) for claim in member.shared)
        limits = [each.nodes for each in allocations if each and each.nodes]
        if admitted:
            limits += self._devices.ask(member, admitted[0].name).demand.node_selectors
        for node in admitted:
            if node.name not in barred and all(limit.matches(node) for limit in limits):
                yield node.name

    def _check_consumers(self) -> None:
        members = [member for shape in self._shapes for member in shape.members]
        self._placer.check_consumers(
            [claim for member in members for claim in (*member.claims.values(), *member.shared)]
        )

    def _domain(self) -> str | None:
        """The node label in which all pods must agree, since each seeks them all and no other."""
        first, selects = self._shapes[0].pod, self._neighbours.selects
        for term in first.attracted:
            by_all = all(term in s.pod.attracted for s in self._shapes)
            if by_all and all(selects(term, first, shape.pod) for shape in self._shapes):
                others = [pod for pod, _ in self._neighbours.pods]
                if not self._neighbours.selects_any(term, first, others):
                    return term.topology_key
        return None

    def _values_so_far(self) -> Agreement:
        cluster, attribute = self._placer.cluster, self._job.attribute
        if not attribute:
            return {}
        settled = dict(held_values(cluster, reversed(self._siblings), attribute))
        for name, values in held_values(cluster, self._pods, attribute):
            if settled.setdefault(name, values) != values:
                raise MissingError(
                    f"the claims `{name[0]}` of its pods are allocated already, with different "
                    f"values of {attribute}"
                )
        return settled

    def _seats(self) -> list[Seat]:
        for agreement, packing in self._proposals():
            seating = Seating(self._placer, self._devices, self._neighbours, agreement)
            is_seated = False
            try:
                is_seated = seating.complete(self._shapes, packing, self._preferences.nodes)
            finally:
                if not is_seated:
                    seating.clear()
            if is_seated:
                self._accept(agreement, seating.seats)
                return seating.seats
            self._doubt_refusal()
        return []

    def _proposals(self) -> Iterator[Proposal]:
        """Each has room for all pods. The best comes first."""

        def is_whole(packing: Packing) -> bool:
            return packing.placed == self._packer.total

        if not self._job.attribute:
            packing = self._preferences.pack({})
            yield from [({}, packing)] if is_whole(packing) else []
            return
        if is_whole((guess := self._agreements.guess(self._settled))[1]):
            yield self._improved(guess)
        for number, found in enumerate(self._agreements.search(self._settled, is_whole)):
            if number == 0 and not is_whole(guess[1]):
                yield self._improved(found)
            yield found

    def _improved(self, best: Proposal) -> Proposal:
        cost, limit = self._preferences.cost, self._devices.solved + _MOST_SOLVED

        def is_better(packing: Packing) -> bool:
            return self._devices.solved < limit and cost(packing) < cost(best[1])

        if len(self._preferences.nodes) <= _FEW_NODES:
            deadline = self._devices.deadline
            self._devices.deadline = (time.monotonic() + deadline) / 2
            with contextlib.suppress(OutOfTimeError):
                for found in self._agreements.search(self._settled, is_better):
                    best = found
            self._devices.deadline = deadline
        return best

    def _doubt_refusal(self) -> None:
        """Seating tries every node for each pod, but neither every device nor every order."""
        if self._placer.cluster.has_pools_across_nodes:
            self._devices.doubts["devices that several nodes share were not all tried"] = None
        if len(self._shapes) > 1 and any(shape.pod.attracted for shape in self._shapes):
            self._devices.doubts["pods that seek each other were not tried in every order"] = None

    def _accept(self, agreement: Agreement, seats: list[Seat]) -> None:
        job, nodes = self._job, self._placer.cluster.nodes
        job.verdict, job.fitting, job.values = "fits", job.size, refusal.shown(agreement)
        labels = (nodes[seat.node].labels.get(self._topology or "") for seat in seats)
        job.switches = sorted(set(filter(None, labels)))
        if job.attribute and not job.values:
            self._warn(f"None of its devices has the attribute {job.attribute}.", SAME)
        if self._topology and not job.switches:
            self._warn(f"None of its nodes has the label {self._topology}.", TOPOLOGY)

    def _warn(self, message: str, annotation: str) -> None:
        fix = f"Check the annotation {annotation}, which has had no effect."
        self._placer.warnings.append(Finding("no-effect", "warning", self._job.name, message, fix))

    def _refuse(self) -> None:
        job, doubts = self._job, list(self._devices.doubts)
        self._devices.deadline = time.monotonic() + _EXPLAINING_SECONDS
        (agreement, packing), is_most = self._fullest()
        self._devices.deadline = time.monotonic() + _EXPLAINING_SECONDS
        seating = Seating(self._placer, self._devices, self._neighbours, agreement)
        obstacles: list[str] = []
        try:
            with contextlib.suppress(OutOfTimeError):
                left_out = seating.partial(self._shapes, packing)
                obstacles += self._obstacles(left_out[0], seating, agreement) if left_out else []
            job.fitting, job.values = len(seating.seats), refusal.shown(agreement)
        finally:
            seating.clear()
        is_exact = is_most and job.fitting == packing.placed
        amount = f"{job.fitting:,}" if is_exact else f"at least {job.fitting:,}"
        summary = (
            f"{job.name} is placed whole or not at all, and {amount} of its "
            f"{counted(job.size, 'pod')} would fit{refusal.with_values(job.attribute, job.values)}"
            f"{', as its other pods have' if self._settled and job.values else ''}."
        )
        job.reasons = [summary, *obstacles]
        if doubts:
            job.verdict = "unknown"
            job.reasons.append(f"It may fit after all: {listing(doubts)}.")

    def _fullest(self) -> tuple[Proposal, bool]:
        """And whether no other has more pods."""
        best: Proposal = self._settled, Packing()

        def has_more(packing: Packing) -> bool:
            return packing.placed > best[1].placed

        with contextlib.suppress(OutOfTimeError):
            if not self._job.attribute:
                return ({}, self._preferences.pack({})), True
            best = self._agreements.guess(self._settled)
            for found in self._agreements.search(self._settled, has_more):
                best = found
            return best, True
        return best, False

    def _obstacles(self, member: Member, seating: Seating, agreement: Agreement) -> list[str]:
        shape = next(shape for shape in self._shapes if member in shape.members)
        nodes = [node for node in self._preferences.nodes if node in shape.nodes]
        placer = self._placer.copy(_EXPLAINING_SECONDS)
        for seat in seating.seats:
            placer.keep(seat.member.pod, seat.node, seat.claims)
        roomy = [node for node in nodes if not placer.out_of_room(member.pod, [node])]
        lacking = refusal.lacking_values(placer, self._devices, member, roomy, agreement)
        return list(lacking) or refusal.of_next_pod(placer, member.pod)


def _only_one(given: Sequence[str | None], annotation: str) -> str | None:
    values = sorted(set(filter(None, given)))
    if len(values) > 1:
        raise AllocationError(f"its pods differ in {annotation}: {listing(values)}; give them one")
    return next(iter(values), None)
