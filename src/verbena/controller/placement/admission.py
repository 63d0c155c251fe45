"""What the webhook does to a pod that opts in. It reads nothing but that pod."""

import secrets

import msgspec

from verbena.allocator import parse
from verbena.allocator.pods import Pod
from verbena.allocator.reading.membership import GATE, TEMPLATES, TEMPLATES_VERSION, Templates
from verbena.fabric.admission import RefusalError
from verbena.fabric.ports import annotation_path
from verbena.findings import InputError
from verbena.kube.objects import Json
from verbena.webhook.server import Verdict
from verbena.wording import listing

_LONGEST_PREFIX = 54  # With the random end, a claim's name is then also a valid label value.


def hold(document: Json) -> Verdict:
    """Gate it, and have it name claims that do not exist yet in place of its templates.

    Raises RefusalError.
    """
    pod = _read(document)
    if pod is None or pod.membership is None:
        return Verdict()
    if pod.placing.node:
        return Verdict(warnings=["This pod names its node, so Verbena does not place it."])
    metadata, spec = document["metadata"], document["spec"]
    name = metadata.get("name") or metadata.get("generateName", "").rstrip("-")
    templates = {use.name: use.template for use in pod.claims if use.template}
    patch: list[dict[str, object]] = [
        {
            "op": "replace",
            "path": f"/spec/resourceClaims/{index}",
            "value": {"name": use.name, "resourceClaimName": _claim_name(name, use.name)},
        }
        for index, use in enumerate(pod.claims)
        if use.template
    ]
    record = msgspec.json.encode(Templates(TEMPLATES_VERSION, templates)).decode()
    if metadata.get("annotations"):
        patch.append({"op": "add", "path": annotation_path(TEMPLATES), "value": record})
    else:
        patch.append({"op": "add", "path": "/metadata/annotations", "value": {TEMPLATES: record}})
    if {"name": GATE} not in (gates := spec.get("schedulingGates") or []):
        gates = [*gates, {"name": GATE}]
        patch.append({"op": "add", "path": "/spec/schedulingGates", "value": gates})
    named = listing(use.claim or "" for use in pod.claims if not use.template)
    warning = f"Verbena narrows only claims from templates; the scheduler chooses for {named}."
    return Verdict(patch, [warning] if named else [])


def _read(document: Json) -> Pod | None:
    # A copy of a pod comes with the status of the original.
    asked = {key: value for key, value in document.items() if key != "status"}
    try:
        return next((each for each in parse(asked) if isinstance(each, Pod)), None)
    except InputError as error:
        raise RefusalError(" ".join(f"{f.message} {f.fix}" for f in error.findings)) from None


def _claim_name(pod: str, use: str) -> str:
    """The pod may have no name yet, and its predecessor's claim may still be there."""
    prefix = f"{pod}-{use}"[:_LONGEST_PREFIX].rstrip(".-")
    return f"{prefix}-{secrets.token_hex(4)}"
