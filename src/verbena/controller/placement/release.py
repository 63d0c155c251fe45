"""Letting waiting pods go with their claims as they were written, once placement is off."""

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus

import msgspec

from verbena.allocator.reading.membership import GATE, TEMPLATES, original_templates
from verbena.controller.placement.claims import from_template, narrowed_claim
from verbena.controller.placement.writer import lift_gate, nominate
from verbena.documents.source import Source
from verbena.findings import Finding, InputError
from verbena.kube.api import Api, ApiError, decode
from verbena.kube.objects import POD, Json, Kind, Object
from verbena.kube.resources import claim_kind, resource_kind, served_version
from verbena.resourceapi import VERSIONS

_TRIES, _PAUSE_SECONDS = 20, 0.25


class _NoTemplateError(Exception):
    pass


async def release_pods(api: Api, *, dry_run: bool) -> tuple[list[str], list[Finding]]:
    """The pods that it lets go, and a finding for each that it cannot. Raises ApiError."""
    version = await served_version(api) or VERSIONS[0]
    templates = resource_kind(version, "ResourceClaimTemplate", "resourceclaimtemplates")
    released, findings = [], []
    for document in [each async for each in _waiting(api)]:
        pod = msgspec.convert(document, Object)
        try:
            if not dry_run:
                await _release(api, claim_kind(version), templates, pod, document)
            released.append(pod.key)
        except (ApiError, InputError, _NoTemplateError) as error:
            fix = "Mend that and run this command again, or delete the pod."
            message = f"It still waits: {str(error).rstrip('.')}."
            findings.append(Finding("placement-pending", "error", pod.key, message, fix))
    return released, findings


async def _waiting(api: Api) -> AsyncIterator[Json]:
    """Not by their label, which may have been taken off."""
    async for page in api.pages(POD.path(), {"fieldSelector": "spec.nodeName="}):
        for pod in (decode(item, Json) for item in page.items or ()):
            metadata = pod["metadata"]
            if TEMPLATES in metadata.get("annotations", {}) and "deletionTimestamp" not in metadata:
                yield pod


async def _release(api: Api, claims: Kind, templates: Kind, pod: Object, document: Json) -> None:
    spec, namespace = document["spec"], pod.metadata.namespace
    originals = original_templates(Source(document, []))
    if document["status"].get("nominatedNodeName"):
        await nominate(api, pod, None)
    for use in spec.get("resourceClaims", ()):
        if (template := originals.get(use["name"])) and (name := use.get("resourceClaimName")):
            if not (found := await api.get(templates.path(namespace, template), Json)):
                raise _NoTemplateError(f"its claim template {template} does not exist")
            written = from_template(claims, name, pod, use["name"], found["spec"])
            await _replace(api, claims, pod, written)
    gates = [gate["name"] for gate in spec.get("schedulingGates", ())]
    if GATE in gates:
        await lift_gate(api, pod, gates.index(GATE))


async def _replace(api: Api, kind: Kind, pod: Object, written: Json) -> None:
    """A claim stays if it is allocated, or is not one that the controller made for this pod."""
    path = kind.path(pod.metadata.namespace, written["metadata"]["name"])
    for _ in range(_TRIES):
        try:
            if not (found := await api.get(path, Json)):
                await api.create(kind, pod.metadata.namespace, written)
                return
            own = narrowed_claim(found)
            if not own or own.allocated or own.pod_uid != pod.metadata.uid:
                return
            await api.delete(path, own.version)
            await asyncio.sleep(_PAUSE_SECONDS if own.leaving else 0)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
    raise ApiError(HTTPStatus.CONFLICT, f"its claim {written['metadata']['name']} does not go away")
