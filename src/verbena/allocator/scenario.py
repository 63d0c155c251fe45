"""A cluster and the pods to place on it, gathered from objects in any order."""

from collections import Counter
from typing import Any, NamedTuple

from msgspec.structs import replace

from verbena.allocator import reading
from verbena.allocator.cluster import Cluster
from verbena.allocator.nodes import Toleration
from verbena.allocator.objects import Claim, Template
from verbena.allocator.pods import ClaimUse, Placing, Pod
from verbena.allocator.reading import operators
from verbena.allocator.reading.workloads import owners
from verbena.allocator.resources import is_extended
from verbena.documents import Node
from verbena.documents.plain import Plain
from verbena.documents.source import NOT_AN_OBJECT, Source
from verbena.findings import Finding, InputError


class _Asked(NamedTuple):
    item: Pod | Claim | Template
    # For a workload's pod
    stored: bool = False  # The workload comes from the API server.
    owners: tuple[str, ...] = ()


class Scenario:
    def __init__(self) -> None:
        self.cluster = Cluster()
        self.warnings: list[Finding] = []
        self.placed: list[Pod] = []
        self.ignored: Counter[str] = Counter()  # By kind, objects that have no bearing on placing
        self._asked: list[_Asked] = []
        self._waiting: list[Pod] = []
        self._has_stored_pods = False
        self._runtimes: dict[str, Source] = {}
        self._given_runtimes: list[Source] = []
        self._train_jobs: list[Source] = []

    def add(self, document: Node | Plain | dict[str, Any]) -> None:
        """An object from the user. Raises InputError."""
        source = Source(document, self.warnings)
        if not source.kind:
            message, fix = "This is not a Kubernetes object, and is ignored.", NOT_AN_OBJECT
            source.warn((), message, fix, "not-an-object")
        elif self._add_runtime(source):
            self._given_runtimes.append(source)
        elif (source.group, source.kind) == (operators.TRAINER_GROUP, "TrainJob"):
            self._train_jobs.append(source)
        else:
            self._add(source)

    def _add(self, source: Source) -> None:
        stored = "uid" in source.metadata
        self._has_stored_pods |= stored and source.kind == "Pod"
        found = reading.read(source)
        if not found and source.kind != "Pod":
            self.ignored[source.kind] += 1
        for each in found:
            if isinstance(each, Pod) and each.placed:
                self.placed.append(each)
            elif isinstance(each, Pod) and each.workload:
                self._asked.append(_Asked(each, stored, _owners(source)))
            elif isinstance(each, Pod | Claim | Template):
                self._asked.append(_Asked(each))
            if not isinstance(each, Pod):
                self.cluster.add(each)

    def _add_runtime(self, source: Source) -> bool:
        if is_runtime := source.kind in operators.RUNTIMES:
            key = operators.runtime_key(source.kind, source.namespace, source.name)
            self._runtimes[key] = source
        return is_runtime

    def add_live(self, document: dict[str, Any]) -> None:
        """An object from the API server. One that cannot be read must not hide the rest."""
        try:
            source = Source(document, [])
            found = [] if self._add_runtime(source) else reading.read(source)
        except InputError as error:
            self.warnings += [replace(each, severity="warning") for each in error.findings]
            return
        for each in found:
            if not isinstance(each, Pod):
                self.cluster.add(each)
            elif each.placed:
                self.placed.append(each)
            elif each.claims or each.membership or any(is_extended(n) for n, _ in each.requests):
                self._waiting.append(each)

    def pods(self) -> list[Pod]:
        """The user's, with one for each claim that none uses; failing that, the cluster's own.

        Raises InputError.
        """
        # A runtime with no TrainJob stands for one of its default size.
        made = [operators.job_set(job, self._runtimes) for job in self._train_jobs]
        for source in made or self._given_runtimes:
            self._add(source)
        self._train_jobs, self._given_runtimes = [], []
        # A dump of a cluster has workloads, the workloads that those made, and their pods.
        workloads = {each.item.workload for each in self._asked if isinstance(each.item, Pod)}
        asked = [
            each.item
            for each in self._asked
            if not (each.stored and self._has_stored_pods) and workloads.isdisjoint(each.owners)
        ]
        listed = [each for each in asked if isinstance(each, Pod)]
        used = {
            f"{pod.namespace}/{use.claim}" for pod in (*listed, *self.placed) for use in pod.claims
        }
        found: dict[tuple[bool, str, str], Pod] = {}
        for each in asked:
            if isinstance(each, Pod):
                found[True, each.namespace, each.name] = each
            elif isinstance(each, Claim) and not each.allocation and each.key not in used:
                found[False, each.namespace, each.name] = _bare(
                    each, ClaimUse(name=each.name, claim=each.name)
                )
        templates = [each for each in asked if isinstance(each, Template)]
        bare = [_bare(each, ClaimUse(name=each.name, template=each.name)) for each in templates]
        return list(found.values()) or bare or self._waiting


def _owners(source: Source) -> tuple[str, ...]:
    return tuple(f"{each.kind} {source.namespace}/{each.name}" for each in owners(source))


def _bare(source: Claim | Template, use: ClaimUse) -> Pod:
    return Pod(namespace=source.namespace, name=source.name, claims=(use,), placing=_ANYWHERE)


# It has no pod whose tolerations could be read, and GPU nodes are often tainted.
_ANYWHERE = Placing(tolerations=(Toleration(operator="Exists"),))
