"""How many pods a job has, from the workload that makes them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from verbena.allocator.reading import membership
from verbena.controller.placement.members import Member
from verbena.documents import workloads
from verbena.documents.source import Source
from verbena.kube.objects import Json, Kind

_JOB = Kind("batch/v1", "Job", "jobs")
_MPI_JOB = Kind("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
_KINDS = {
    workloads.JOB: _JOB,
    workloads.JOB_SET: Kind("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets"),
    workloads.LEADER_WORKER_SET: Kind(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets"
    ),
    workloads.KUBEFLOW_JOB: _MPI_JOB,  # Its launcher's owner is a Job.
}
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
_PARTS = (workloads.JOB_SET_PART, *workloads.KUBEFLOW_PARTS)


class Size(NamedTuple):
    pods: dict[str, int]  # Those that opt in, by the workload's part
    in_stages: bool = False  # A part's pods are made only once another's run.
    counts_ended: bool = True  # Pods that have succeeded are among them.

    def stages(self, members: Sequence[Member]) -> list[list[Member]]:
        by_part: dict[str, list[Member]] = {}
        for member in members:
            part = _part(member.pod.labels) if self.in_stages else ""
            by_part.setdefault(part, []).append(member)
        return list(by_part.values())

    def missing(self, waiting: Member, members: Sequence[Member]) -> tuple[int, int] | None:
        """How many pods its stage has and should have, unless it need not wait for more."""
        total = sum(self.pods.values())
        if self.in_stages:
            part = _part(waiting.pod.labels)
            members = [each for each in members if _part(each.pod.labels) == part]
            total = self.pods.get(part, 1)
        present = sum(self.counts_ended or not each.succeeded for each in members)
        is_running = any(each.pod.placed and not each.succeeded for each in members)
        return None if present >= total or is_running else (present, total)


def workload_of(member: Member) -> tuple[Kind, str] | None:
    """Its kind and name. None if the pod itself says how large its job is."""
    label = membership.naming_label(member.pod.labels)
    if label not in _KINDS:
        return None
    kind = _KINDS[label]
    for owner in member.owners if label == workloads.KUBEFLOW_JOB else ():
        if re.fullmatch(r"kubeflow\.org/\w+", owner["apiVersion"]):
            kind = Kind(owner["apiVersion"], owner["kind"], f"{owner['kind'].lower()}s")
    return kind, member.pod.labels[label]


def own_size(member: Member) -> Size:
    return Size({"": (member.pod.membership and member.pod.membership.size) or 1})


def size_of(workload: Json) -> Size:
    spec = workload.get("spec", {})
    if workload["kind"] == _JOB.kind:
        return Size({"": _still_to_run(spec, workload.get("status", {}))}, counts_ended=False)
    if workload["kind"] == "LeaderWorkerSet":
        return _of_leader_and_workers(workload)
    source, pods = Source(workload, []), Counter[str]()
    for path, count in workloads.pod_templates(source):
        if _opts_in(source.read(Json, *path)):
            pods[_part(workloads.controller_labels(source, path))] += count
    in_stages = (
        (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
        or any(each.get("dependsOn") for each in spec.get("replicatedJobs", ()))
        or spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
    )
    return Size(dict(pods), in_stages)


def _still_to_run(spec: Json, status: Json) -> int:
    parallelism: int = spec.get("parallelism", 1)
    if "completions" not in spec:
        return parallelism
    ranges = re.findall(r"(\d+)(?:-(\d+))?", status.get("failedIndexes") or "")
    given_up = sum(int(last or first) - int(first) + 1 for first, last in ranges)
    left: int = spec["completions"] - status.get("succeeded", 0) - given_up
    return min(parallelism, left)


def _of_leader_and_workers(workload: Json) -> Size:
    templates = workload["spec"]["leaderWorkerTemplate"]
    workers = templates["workerTemplate"]
    pods = {
        "leader": int(_opts_in(templates.get("leaderTemplate") or workers)),
        "worker": (templates.get("size", 1) - 1) * _opts_in(workers),
    }
    is_exclusive = _EXCLUSIVE in workload["metadata"].get("annotations", {})
    return Size(pods, is_exclusive or workload["spec"].get("startupPolicy") == "LeaderReady")


def _opts_in(template: Json) -> bool:
    return membership.PLACEMENT in ((template.get("metadata") or {}).get("labels") or {})


def _part(labels: dict[str, str]) -> str:
    if _WORKER_INDEX in labels:
        return "leader" if labels[_WORKER_INDEX] == "0" else "worker"
    return next((labels[key] for key in _PARTS if key in labels), "")
