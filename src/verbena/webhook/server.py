"""AdmissionReview over HTTPS."""

import base64
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import msgspec
from aiohttp import web

from verbena.fabric.admission import RefusalError
from verbena.findings import Finding, InputError
from verbena.kube.objects import Fields, Pod
from verbena.logs import log

_MOST_BYTES = 4 << 20  # The API server takes objects of up to 3 MiB.


class Verdict(msgspec.Struct):
    patch: Sequence[dict[str, object]] = ()
    warnings: Sequence[str] = ()


# Is given the pod and whether this is a dry run. Raises RefusalError.
Admit = Callable[[Pod, bool], Awaitable[Verdict]]


class _Request(Fields):
    uid: str
    operation: str
    namespace: str = ""
    sub_resource: str = ""
    dry_run: bool = False
    object: Pod | None = None


class _Review(Fields):
    request: _Request


@contextlib.asynccontextmanager
async def serving(
    address: tuple[str, int], tls: ssl.SSLContext, admit: Admit
) -> AsyncIterator[None]:
    async def mutate(http: web.Request) -> web.Response:
        try:
            request = msgspec.json.decode(await http.read(), type=_Review).request
        except (msgspec.DecodeError, ValueError, RecursionError, ConnectionError) as error:
            return web.Response(status=400, text=f"not an AdmissionReview of a pod: {error}\n")
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        response = {"uid": request.uid} | await _response(request, admit)
        body = msgspec.json.encode(review | {"response": response})
        return web.Response(body=body, content_type="application/json")

    application = web.Application(client_max_size=_MOST_BYTES)
    application.router.add_post("/mutate", mutate)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        await _listen(runner, address, tls)
        yield
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, address: tuple[str, int], tls: ssl.SSLContext) -> None:
    host, port = address
    try:
        await web.TCPSite(runner, host or None, port, ssl_context=tls, backlog=1024).start()
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error.strerror}."
        fix = "Choose a free port and an address of this machine."
        raise InputError(Finding("usage", "error", "--webhook-address", message, fix)) from error


async def _response(request: _Request, admit: Admit) -> dict[str, object]:
    if request.operation != "CREATE" or request.sub_resource or request.object is None:
        return {"allowed": True}
    pod = request.object
    pod.metadata.namespace = request.namespace
    try:
        verdict = await admit(pod, request.dry_run)
    except RefusalError as error:
        log.info("pod refused", pod=pod.key, reason=error)
        return {"allowed": False, "status": {"code": 403, "message": str(error)}}
    response: dict[str, object] = {"allowed": True, "warnings": verdict.warnings}
    if verdict.patch:
        patch = base64.b64encode(msgspec.json.encode(verdict.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    return response
