"""What the planner asks to have done. A job has one step under way at a time."""

from typing import NamedTuple

from verbena.controller.placement.claims import NarrowedClaim
from verbena.controller.placement.members import Member
from verbena.kube.objects import Json, Kind


class ReadWorkload(NamedTuple):
    kind: Kind
    namespace: str
    name: str


class Assignment(NamedTuple):
    member: Member
    node: str
    claims: list[Json]


class Assign(NamedTuple):
    pods: list[Assignment]
    summary: str


class Withdraw(NamedTuple):
    """A pod whose claim is gone cannot be scheduled, just as if it were gated."""

    claims: list[NarrowedClaim]
    nominated: list[Member]


class Tell(NamedTuple):
    members: list[Member]
    reason: str
    message: str


Step = ReadWorkload | Assign | Withdraw | Tell


class Done(NamedTuple):
    job: str
    step: Step
    workload: Json | None = None
    error: str | None = None
