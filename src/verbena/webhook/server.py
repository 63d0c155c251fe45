"""AdmissionReview over HTTPS."""

import base64
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol

import msgspec
from aiohttp import web

from verbena.fabric.admission import RefusalError, UnavailableError
from verbena.fabric.ports import GUARDED, annotation_path
from verbena.findings import Finding, InputError
from verbena.kube.objects import Fields, Json, Pod
from verbena.logs import log
from verbena.supervision import Supervisor

_MOST_BYTES = 4 << 20  # The API server takes objects of up to 3 MiB.


class Verdict(msgspec.Struct):
    patch: Sequence[dict[str, object]] = ()
    warnings: Sequence[str] = ()


class Reviewer(Protocol):
    """Calls raise RefusalError."""

    async def admit(self, pod: Pod, dry_run: bool) -> Verdict:
        """Mutate a new pod."""

    async def verify(self, pod: Pod, dry_run: bool) -> Verdict:
        """Validate a new pod, which nobody can mutate any more."""

    async def update(self, old: Pod, new: Pod) -> Verdict:
        """Mutate an update."""


class _Request(Fields):
    uid: str
    operation: str
    namespace: str = ""
    sub_resource: str = ""
    dry_run: bool = False
    object: Pod | None = None
    old_object: Pod | None = None


class _Review(Fields):
    request: _Request


_Decide = Callable[[_Request, Pod], Awaitable[Verdict]]


@contextlib.asynccontextmanager
async def serving(
    address: tuple[str, int],
    tls: ssl.SSLContext,
    reviewer: Reviewer | None,
    supervisor: Supervisor,
    hold: Callable[[Json], Verdict] | None = None,
) -> AsyncIterator[None]:
    """`hold` mutates a new pod that has opted in to placement, and raises RefusalError."""
    application = web.Application(client_max_size=_MOST_BYTES)
    for path, decide in _of_guids(reviewer).items() if reviewer else ():
        application.router.add_post(path, partial(_answer, decide, supervisor))
    if hold:
        application.router.add_post("/place", partial(_answer_whole, hold, supervisor))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        await _listen(runner, address, tls)
        yield
    finally:
        await runner.cleanup()


def _of_guids(reviewer: Reviewer) -> dict[str, _Decide]:
    async def mutate(request: _Request, pod: Pod) -> Verdict:
        if request.sub_resource:
            return Verdict()
        if request.operation == "CREATE":
            return await reviewer.admit(pod, request.dry_run)
        if request.operation == "UPDATE" and request.old_object:
            return await reviewer.update(request.old_object, pod)
        return Verdict()

    async def validate(request: _Request, pod: Pod) -> Verdict:
        if request.operation == "CREATE" and not request.sub_resource:
            return await reviewer.verify(pod, request.dry_run)
        return Verdict()

    async def bind(request: _Request, binding: Pod) -> Verdict:
        """A Binding's annotations are copied to its pod, and Volcano sends all of the pod's."""
        carried = (name for name in GUARDED if name in binding.metadata.annotations)
        return Verdict([{"op": "remove", "path": annotation_path(name)} for name in carried])

    return {"/mutate": mutate, "/validate": validate, "/bind": bind}


async def _answer(decide: _Decide, supervisor: Supervisor, http: web.Request) -> web.Response:
    try:
        request = msgspec.json.decode(await http.read(), type=_Review).request
    except (msgspec.DecodeError, ValueError, RecursionError, ConnectionError) as error:
        return web.Response(status=400, text=f"not an AdmissionReview of a pod: {error}\n")
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    response = {"uid": request.uid} | await _response(request, decide, supervisor)
    body = msgspec.json.encode(review | {"response": response})
    return web.Response(body=body, content_type="application/json")


async def _answer_whole(
    hold: Callable[[Json], Verdict], supervisor: Supervisor, http: web.Request
) -> web.Response:
    """`Pod` has only the fields that GUIDs need."""

    async def decide(request: _Request, _: Pod) -> Verdict:
        if request.operation != "CREATE" or request.sub_resource:
            return Verdict()
        pod = msgspec.json.decode(await http.read())["request"]["object"]
        return hold(pod | {"apiVersion": "v1", "kind": "Pod"})

    return await _answer(decide, supervisor, http)


async def _listen(runner: web.AppRunner, address: tuple[str, int], tls: ssl.SSLContext) -> None:
    host, port = address
    try:
        await web.TCPSite(runner, host or None, port, ssl_context=tls, backlog=1024).start()
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error.strerror}."
        fix = "Choose a free port and an address of this machine."
        raise InputError(Finding("usage", "error", "--webhook-address", message, fix)) from error


async def _response(
    request: _Request, decide: _Decide, supervisor: Supervisor
) -> dict[str, object]:
    if request.object is None:
        return {"allowed": True}
    pod = request.object
    pod.metadata.namespace = request.namespace
    try:
        verdict = await decide(request, pod)
    except UnavailableError as error:
        log.warning("pod put off", pod=pod.key, reason=error)
        status = {"code": 503, "reason": "ServiceUnavailable", "message": str(error)}
        return {"allowed": False, "status": status | {"details": {"retryAfterSeconds": 1}}}
    except RefusalError as error:
        log.info("pod refused", pod=pod.key, reason=error)
        return {"allowed": False, "status": {"code": 403, "message": str(error)}}
    except Exception as error:
        supervisor.report("admission", error, pod=pod.key)
        message = "Verbena's controller met an internal error; see its log, and try again"
        return {"allowed": False, "status": {"code": 500, "message": message}}
    response: dict[str, object] = {"allowed": True, "warnings": verdict.warnings}
    if verdict.patch:
        patch = base64.b64encode(msgspec.json.encode(verdict.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    return response
