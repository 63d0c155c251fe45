"""The claims that Verbena makes for a pod, in place of those that Kubernetes would."""

from typing import NamedTuple

from verbena.kube.objects import Json, Kind, Object

NARROWED = "verbena.dev/narrowed"  # A label. The controller may write no claim without it.

_USE = "resource.kubernetes.io/pod-claim-name"


class NarrowedClaim(NamedTuple):
    namespace: str
    name: str
    pod_uid: str
    version: str
    allocated: bool
    leaving: bool


def narrowed_claim(document: Json) -> NarrowedClaim | None:
    """None for any other claim."""
    metadata = document["metadata"]
    owners = [each["uid"] for each in metadata.get("ownerReferences", ()) if each["kind"] == "Pod"]
    if NARROWED not in metadata.get("labels", {}) or not owners:
        return None
    return NarrowedClaim(
        metadata["namespace"],
        metadata["name"],
        owners[0],
        metadata["resourceVersion"],
        allocated=bool(document.get("status", {}).get("allocation")),
        leaving=bool(metadata.get("deletionTimestamp")),
    )


def from_template(
    kind: Kind, name: str, pod: Object, use: str, template: Json, narrowed: Json | None = None
) -> Json:
    """`template` is a template's spec. The claim goes when its pod does."""
    given = template.get("metadata") or {}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.metadata.name, "uid": pod.metadata.uid}
    claim = kind.new(
        name,
        pod.metadata.namespace,
        labels=(given.get("labels") or {}) | ({} if narrowed is None else {NARROWED: "true"}),
        annotations=(given.get("annotations") or {}) | {_USE: use},
        ownerReferences=[owner | {"controller": True}],
    )
    return claim | {"spec": template["spec"] if narrowed is None else narrowed}
