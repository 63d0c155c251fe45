"""Which job a pod belongs to, from its labels and annotations."""

import re

import msgspec

from verbena.allocator.nodes import Wire
from verbena.allocator.pods import Membership
from verbena.documents.source import Source, Step
from verbena.documents.workloads import JOB, JOB_SET, KUBEFLOW_JOB, LEADER_WORKER_SET

PLACEMENT, OPTED_IN = "verbena.dev/placement", "job"
GROUP, GROUP_SIZE = "verbena.dev/group", "verbena.dev/group-size"
SAME, TOPOLOGY = "verbena.dev/same", "verbena.dev/topology"
TEMPLATES, TEMPLATES_VERSION = "verbena.dev/claim-templates", 1
GATE = "verbena.dev/placement"
# The controller's Events: their reasons, and the annotation that names their job
WAITING, NOT_PLACED, PLACED = "WaitingForJob", "FailedPlacement", "Placed"
JOB_OF_EVENT = "verbena.dev/job"

GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"

MOST_PODS = 100_000

# The outermost workload comes first, since its pods also have the labels of those that it makes.
_KINDS = {
    GROUP: "Group",
    JOB_SET: "JobSet",
    LEADER_WORKER_SET: "LeaderWorkerSet",
    KUBEFLOW_JOB: "Kubeflow job",
    JOB: "Job",
}
_ATTRIBUTE = re.compile(r"[a-z0-9.-]{1,63}/[A-Za-z_][A-Za-z0-9_]{0,31}")
_LABEL = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


class Templates(msgspec.Struct):
    """The annotation in which the webhook keeps what a pod asked for. Fields only get added."""

    version: int
    templates: dict[str, str]  # By the claim's name in the pod


class _Metadata(Wire, frozen=True):
    annotations: dict[str, object] = {}


def naming_label(labels: dict[str, str]) -> str | None:
    """The label that names the pod's job."""
    return next((key for key in _KINDS if labels.get(key)), None)


def membership(
    source: Source, at: tuple[Step, ...], labels: dict[str, str], otherwise: str
) -> Membership | None:
    """`otherwise` is the job of a pod whose labels name none. Raises InputError."""
    path = *at, "metadata"
    annotations = source.read(_Metadata, *path).annotations
    if PLACEMENT not in labels:
        fix = f"Add the label `{PLACEMENT}: {OPTED_IN}` to the pod's template."
        for key in sorted({PLACEMENT, SAME, TOPOLOGY} & annotations.keys()):
            source.warn((*path, "annotations", key), "This has no effect.", fix, "not-opted-in")
        return None
    if labels[PLACEMENT] != OPTED_IN:
        message = f"It cannot be {labels[PLACEMENT][:40]!r}."
        source.refuse((*path, "labels", PLACEMENT), message, f"Write {OPTED_IN}, or remove it.")
    for key in sorted({SAME, TOPOLOGY} & labels.keys()):
        source.refuse((*path, "labels", key), "This is no label.", "Make it an annotation.")

    def annotated(key: str, pattern: re.Pattern[str], what: str) -> str | None:
        if key not in annotations:
            return None
        if not pattern.fullmatch(text := str(annotations[key]).strip()):
            source.refuse((*path, "annotations", key), f"It cannot be {text[:40]!r}.", what)
        return text

    label, job = naming_label(labels), otherwise
    if label:
        job = f"{_KINDS[label]} {source.namespace}/{labels[label]}"
        job += f"-{labels.get(GROUP_INDEX, 0)}" if label == LEADER_WORKER_SET else ""
    size = annotations.get(GROUP_SIZE, labels.get(GROUP_SIZE))
    if label != GROUP and size is not None:
        source.refuse(path, f"{GROUP_SIZE} needs a group.", f"Name it with the label {GROUP}.")
    return Membership(
        job=job,
        size=_size(source, path, size) if label == GROUP else None,
        same=annotated(
            SAME, _ATTRIBUTE, "Name one attribute with its domain, such as verbena.dev/rail."
        ),
        topology=annotated(
            TOPOLOGY, _LABEL, "Name one node label, such as topology.kubernetes.io/zone."
        ),
    )


def original_templates(source: Source) -> dict[str, str]:
    """Those that the webhook has replaced with claims' names. Raises InputError."""
    text = source.read(_Metadata, "metadata").annotations.get(TEMPLATES)
    if not text:
        return {}
    path = "metadata", "annotations", TEMPLATES
    fix = "Create the pod again from its own manifest."
    try:
        record = msgspec.json.decode(str(text), type=Templates)
    except (msgspec.DecodeError, RecursionError):
        source.refuse(path, "It has been changed.", fix)
    if record.version != TEMPLATES_VERSION:
        message = f"It has version {record.version}, and this release reads {TEMPLATES_VERSION}."
        source.refuse(path, message, fix)
    return record.templates


def _size(source: Source, path: tuple[Step, ...], written: object) -> int:
    text = str(written).strip()
    if not (re.fullmatch("[0-9]{1,9}", text) and 0 < int(text) <= MOST_PODS):
        message = f"A group needs {GROUP_SIZE}, a number from 1 to {MOST_PODS:,}."
        source.refuse(path, message, f'Add an annotation such as `{GROUP_SIZE}: "8"`.')
    return int(text)
