"""Nodes, pods, and the pod templates in workloads of any kind."""

from collections.abc import Iterator
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from verbena.allocator.nodes import Node, NodeSelector, Taint, Toleration, Wire
from verbena.allocator.objects import Namespace
from verbena.allocator.pods import AffinityTerm, ClaimUse, Placing, Pod
from verbena.allocator.reading import resources
from verbena.allocator.reading.membership import GROUP_INDEX, membership, original_templates
from verbena.documents.source import Source, Step
from verbena.documents.workloads import controller_labels, pod_templates
from verbena.findings import InputError

T = TypeVar("T")

_MOST_REPLICAS = 100_000
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class _Metadata(Wire, frozen=True):
    labels: dict[str, str] = {}


class Owner(Wire, frozen=True):
    kind: str
    name: str
    controller: bool = False


class _Owned(Wire, frozen=True):
    owner_references: tuple[Owner, ...] = ()


class _Replicas(Wire, frozen=True):
    replicas: int | Annotated[str, msgspec.Meta(pattern="^[0-9]{1,9}$")] = 1


class _NodeSpec(Wire, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _Required(Wire, Generic[T], frozen=True):
    required: T | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class _Affinity(Wire, frozen=True):
    node_affinity: _Required[NodeSelector] = _Required()
    pod_affinity: _Required[tuple[AffinityTerm, ...]] = _Required()
    pod_anti_affinity: _Required[tuple[AffinityTerm, ...]] = _Required()


class _ClaimSource(Wire, frozen=True, kw_only=True):
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class _Use(_ClaimSource, frozen=True, kw_only=True):
    name: str
    source: _ClaimSource | None = None  # Until Kubernetes 1.30


class _PodSpec(Wire, frozen=True):
    node_name: str | None = None
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()
    resource_claims: tuple[_Use, ...] = ()


class _PodStatus(Wire, frozen=True):
    phase: str = ""
    resource_claim_statuses: tuple[_Use, ...] = ()


def node(source: Source) -> Node:
    spec = source.read(_NodeSpec, "spec")
    taints = (*spec.taints, _CORDON) if spec.unschedulable else spec.taints
    return Node(
        name=source.name,
        labels=source.read(_Metadata, "metadata").labels,
        taints=taints,
        allocatable=resources.allocatable(source),
    )


def namespace(source: Source) -> Namespace:
    return Namespace(name=source.name, labels=source.read(_Metadata, "metadata").labels)


def pod(source: Source) -> Pod | None:
    """None if it has ended."""
    found, status = _pod(source, ()), source.read(_PodStatus, "status")
    if status.phase in ("Succeeded", "Failed"):
        return None
    made = {each.name: each.resource_claim_name for each in status.resource_claim_statuses}
    uses = tuple(replace(use, claim=use.claim or made.get(use.name)) for use in found.claims)
    found = replace(found, claims=uses, placed=bool(found.placing.node and status.phase))
    try:
        return _in_its_job(source, found)
    except InputError:
        if not found.placed:
            raise
        return found  # What it holds counts, whatever it says of its job.


def _in_its_job(source: Source, found: Pod) -> Pod:
    owner = next((each for each in owners(source) if each.controller), Owner("Pod", found.name))
    job = membership(source, (), found.labels, f"{owner.kind} {found.namespace}/{owner.name}")
    if not (templates := original_templates(source)):
        return replace(found, membership=job)
    uses = tuple(
        replace(use, template=templates.get(use.name, use.template)) for use in found.claims
    )
    return replace(found, claims=uses, membership=job)


def owners(source: Source) -> tuple[Owner, ...]:
    return source.read(_Owned, "metadata").owner_references


def templated(source: Source) -> Iterator[Pod]:
    """One for each replica."""
    templates = pod_templates(source)
    for number, (path, count) in enumerate(templates):
        if count > _MOST_REPLICAS:
            source.refuse(
                path,
                f"It has over {_MOST_REPLICAS:,} replicas.",
                "Ask with --more how many fit.",
                "limit",
            )
        found = _pod(source, path)
        found = replace(
            found,
            labels=controller_labels(source, path) | found.labels,
            on_every_node=source.kind == "DaemonSet",
            workload=f"{source.kind} {source.namespace}/{source.name}",
        )
        prefix = f"{found.name}-{number}" if len(templates) > 1 else found.name
        # Each of a LeaderWorkerSet's replicas is a job of its own.
        is_grouped = source.kind == "LeaderWorkerSet"
        groups = int(source.read(_Replicas, "spec").replicas) if is_grouped else 1
        size = count // groups if count else 0
        for group in range(groups if count else 0):
            labels = found.labels | ({GROUP_INDEX: str(group)} if is_grouped else {})
            job = membership(source, path, labels, found.workload or "")
            for index in range(group * size, (group + 1) * size):
                name = f"{prefix}-{index}" if count > 1 else prefix
                yield replace(found, name=name, labels=labels, membership=job)


def _pod(source: Source, at: tuple[Step, ...]) -> Pod:
    spec, uses = source.read(_PodSpec, *at, "spec"), []
    for index, use in enumerate(spec.resource_claims):
        given = use.source or use
        claim, template = given.resource_claim_name, given.resource_claim_template_name
        if bool(claim) == bool(template):
            source.refuse(
                (*at, "spec", "resourceClaims", index),
                "It must name a claim or a template.",
                "Set one of resourceClaimName and resourceClaimTemplateName.",
            )
        uses.append(ClaimUse(name=use.name, claim=claim, template=template))
    return Pod(
        namespace=source.namespace,
        name=source.name,
        claims=tuple(uses),
        placing=Placing(
            node=spec.node_name or None,
            labels=tuple(spec.node_selector.items()),
            affinity=spec.affinity.node_affinity.required,
            tolerations=spec.tolerations,
        ),
        labels=source.read(_Metadata, *at, "metadata").labels,
        attracted=spec.affinity.pod_affinity.required or (),
        repelled=spec.affinity.pod_anti_affinity.required or (),
        requests=resources.requests(source, *at, "spec"),
    )
