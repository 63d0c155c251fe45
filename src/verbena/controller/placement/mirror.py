"""The cluster as the allocator sees it, kept up with the API server's objects."""

from typing import NamedTuple

from msgspec.structs import replace

from verbena.allocator import Cluster, Placer, parse
from verbena.allocator.cluster import Object
from verbena.allocator.objects import Claim
from verbena.allocator.pods import Pod
from verbena.allocator.reading.membership import PLACEMENT, TEMPLATES
from verbena.controller.placement.claims import NarrowedClaim, narrowed_claim
from verbena.controller.placement.members import Member
from verbena.findings import InputError
from verbena.kube.objects import Json
from verbena.logs import log


class Template(NamedTuple):
    spec: Json
    problem: str | None  # Why the allocator cannot read it


class Mirror:
    """Not for use from several threads."""

    def __init__(self) -> None:
        self.cluster = Cluster(discreet=True)
        self.jobs: dict[str, dict[str, Member]] = {}  # By name, and then by the pod's key
        self.narrowed: dict[str, NarrowedClaim] = {}
        self.templates: dict[str, Template] = {}
        self.openings = 0  # Grows with each change that could make room for a job.
        self._objects: dict[tuple[str, str], Object] = {}  # By kind and key
        self._placed: dict[str, Pod] = {}
        self._job_of: dict[str, str] = {}

    def placer(self, budget: float) -> Placer:
        """It counts the pods that are on nodes."""
        placer = Placer(self.cluster, budget)
        for pod in self._placed.values():
            placer.note(pod)
        return placer

    def set(self, kind: str, key: str, document: Json | None) -> None:
        if kind == "Pod":
            self._set_pod(key, document)
            return
        if kind == "ResourceClaim":
            document = self._note_claim(key, document)
        found, problem = _read(document)
        assert not isinstance(found, Pod)
        if kind == "ResourceClaimTemplate":
            self.templates.pop(key, None)
            self.templates |= {key: Template(document["spec"], problem)} if document else {}
        old = self._objects.pop((kind, key), None)
        if found:
            self._objects[kind, key] = found
        if found == old:
            return
        if found:
            self.cluster.add(found)
        elif old:
            self.cluster.remove(old)
        is_own_and_new = old is None and key in self.narrowed
        is_taking = isinstance(found, Claim) and (found.allocation or is_own_and_new)
        self.openings += not is_taking

    def _note_claim(self, key: str, document: Json | None) -> Json | None:
        """It is returned without a spec that is never solved, whose selectors are costly."""
        self.narrowed.pop(key, None)
        if document and (own := narrowed_claim(document)):
            self.narrowed[key] = own
        if document and (key in self.narrowed or document["status"].get("allocation")):
            return document | {"spec": {}}
        return document

    def _set_pod(self, key: str, document: Json | None) -> None:
        was_placed = self._placed.pop(key, None)
        if job := self._job_of.pop(key, None):
            del self.jobs[job][key]
            if not self.jobs[job]:
                del self.jobs[job]
        if document:
            self._add_pod(key, document)
        self.openings += bool(was_placed) and key not in self._placed

    def _add_pod(self, key: str, document: Json) -> None:
        metadata, phase = document["metadata"], document["status"].get("phase")
        is_leaving = bool(metadata.get("deletionTimestamp"))
        of_job = PLACEMENT in metadata["labels"] or TEMPLATES in metadata["annotations"]
        if phase == "Failed" or (phase == "Succeeded" and not of_job):
            return
        # The allocator reads no pod that has ended.
        pod, problem = _read(document | {"status": document["status"] | {"phase": "Running"}})
        if not isinstance(pod, Pod):
            is_bound = bool(document["spec"].get("nodeName"))
            pod = Pod(namespace=metadata["namespace"], name=metadata["name"], placed=is_bound)
        if pod.placed and phase != "Succeeded":
            self._placed[key] = replace(pod, membership=None) if is_leaving else pod
        if of_job and not is_leaving:
            member = Member.of(document, pod, problem)
            self._job_of[key] = member.job
            self.jobs.setdefault(member.job, {})[key] = member


def _read(document: Json | None) -> tuple[Object | Pod | None, str | None]:
    """The object, or why it cannot be read."""
    try:
        found = parse(document) if document else []
    except InputError as error:
        problem = " ".join(f"{f.subject}: {f.message} {f.fix}" for f in error.findings)
        log.warning("ignored for placement", error=problem)
        return None, problem
    return next(iter(found), None), None
