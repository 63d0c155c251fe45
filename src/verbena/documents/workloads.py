"""The pod templates in a workload of any kind."""

import re
from collections.abc import Iterator
from typing import Any

from verbena.documents.source import Source, Step

# The labels that name a pod's workload
JOB = "batch.kubernetes.io/job-name"
JOB_SET = "jobset.sigs.k8s.io/jobset-name"
KUBEFLOW_JOB = "training.kubeflow.org/job-name"
LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name"
# Those that name its part of the workload
JOB_SET_PART = "jobset.sigs.k8s.io/replicatedjob-name"
KUBEFLOW_PARTS = "training.kubeflow.org/replica-type", "training.kubeflow.org/job-role"

_COUNTS = ("replicas", "parallelism", "count")  # The last is of a Kueue Workload's pod set.
# By group or kind, the labels that a controller gives pods: for the workload's name, and its part's
_LABELS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "batch": ((JOB, "job-name"), ()),
    "batch.volcano.sh": (("volcano.sh/job-name",), ("volcano.sh/task-spec",)),
    "kubeflow.org": ((KUBEFLOW_JOB,), KUBEFLOW_PARTS),
    "JobSet": ((JOB_SET,), (JOB_SET_PART,)),
    "TrainJob": ((JOB_SET,), (JOB_SET_PART,)),
    "LeaderWorkerSet": ((LEADER_WORKER_SET,), ()),
    "RayCluster": (("ray.io/cluster",), ()),
}


def pod_templates(source: Source) -> list[tuple[tuple[Step, ...], int]]:
    """Where each is, and how many pods it makes."""
    return list(_templates(source.data, (), 1))


def controller_labels(source: Source, path: tuple[Step, ...]) -> dict[str, str]:
    """Those that the workload's controller adds to the template at `path`, for affinity to use."""
    of_name, of_part = _LABELS.get(source.kind) or _LABELS.get(source.group, ((), ()))
    value: Any = source.data
    part = ""
    for before, step in zip(("", *path), path, strict=False):
        value = value[step]
        if str(before).endswith("ReplicaSpecs"):
            part = str(step).lower()
        elif isinstance(step, int) and isinstance(value, dict):
            part = str(value.get("name", ""))
    return dict.fromkeys(of_name, source.name) | dict.fromkeys(of_part, part)


def _templates(
    value: Any, path: tuple[Step, ...], count: int
) -> Iterator[tuple[tuple[Step, ...], int]]:
    """Counts multiply, since a JobSet has replicas of jobs that have parallel pods."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _templates(item, (*path, index), count)
    elif isinstance(value, dict):
        if path and isinstance(spec := value.get("spec"), dict) and "containers" in spec:
            yield path, count
            return
        own = next((n for key in _COUNTS if (n := _number(value.get(key))) is not None), 1)
        if (completions := _number(value.get("completions"))) is not None:
            own = min(own, completions)
        for key, item in value.items():
            # A LeaderWorkerSet's size includes its leader, if that has a template of its own.
            workers = _number(value.get("size")) if key == "workerTemplate" else None
            times = own if workers is None else workers - ("leaderTemplate" in value)
            if key not in ("status", "metadata"):
                yield from _templates(item, (*path, key), count * times)


def _number(value: object) -> int | None:
    """A template that quotes every value leaves a count as text."""
    if isinstance(value, str) and re.fullmatch("[0-9]{1,9}", value):
        return int(value)
    return value if type(value) is int else None
