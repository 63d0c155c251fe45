"""Requests to the API server. Replies are decoded straight into the caller's narrow types."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping
from http import HTTPStatus
from typing import Self, TypeVar

import httpx2
import msgspec
from lightkube import ConfigError

from verbena.kube.objects import Fields, Kind

T = TypeVar("T")

WATCH_SECONDS = 60
_PAGE = 500
_AT_ONCE = 16
_TIMEOUT = httpx2.Timeout(10, read=30)


class ApiError(Exception):
    """`status` is the HTTP status, or 0 if there was no usable answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Status(Fields):
    code: int = 0
    message: str = ""


class _ListMetadata(Fields):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(Fields):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class Change(Fields):
    type: str
    object: msgspec.Raw


class Api:
    """Every call raises ApiError. `namespace` is that of the kubeconfig's context."""

    def __init__(self, client: httpx2.AsyncClient, namespace: str) -> None:
        self.namespace = namespace
        self._client = client
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def get(self, path: str, shape: type[T]) -> T | None:
        try:
            return decode(await self._call("GET", path), shape)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def read(self, path: str) -> bytes:
        return await self._call("GET", path)

    async def create(
        self, kind: Kind, namespace: str | None, body: object, *, dry_run: bool = False
    ) -> bytes:
        params = {"dryRun": "All"} if dry_run else None
        return await self._call("POST", kind.path(namespace), body, params=params)

    async def replace(self, path: str, body: object) -> bytes:
        return await self._call("PUT", path, body)

    async def patch(self, path: str, body: list[dict[str, object]] | dict[str, object]) -> bytes:
        """A list is a JSON patch, and a mapping a merge patch."""
        form = "json-patch" if isinstance(body, list) else "merge-patch"
        return await self._call("PATCH", path, body, content_type=f"application/{form}+json")

    async def apply(self, path: str, body: object, manager: str) -> bytes:
        """Server-side, which leaves other managers' entries of a list alone."""
        params, form = {"fieldManager": manager, "force": "true"}, "application/apply-patch+yaml"
        return await self._call("PATCH", path, body, params=params, content_type=form)

    async def delete(self, path: str, resource_version: str | None = None) -> None:
        only = {"resourceVersion": resource_version} if resource_version else {}
        try:
            await self._call("DELETE", path, {"preconditions": only})
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def pages(self, path: str, query: Mapping[str, str] | None = None) -> AsyncIterator[Page]:
        params = {**(query or {}), "limit": str(_PAGE)}
        while True:
            page = decode(await self._call("GET", path, params=params), Page)
            yield page
            if not page.metadata.next_page:
                return
            params["continue"] = page.metadata.next_page

    async def list(
        self, path: str, shape: type[T], query: Mapping[str, str] | None = None
    ) -> list[T]:
        return [
            decode(i, shape) async for page in self.pages(path, query) for i in page.items or ()
        ]

    @contextlib.asynccontextmanager
    async def watch(
        self, path: str, query: Mapping[str, str], since: str
    ) -> AsyncIterator[AsyncIterator[Change]]:
        """It ends after `WATCH_SECONDS`, so a dead connection cannot pass for a quiet one."""
        params = {**query, "watch": "true", "resourceVersion": since}
        params |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        timeout = httpx2.Timeout(10, read=WATCH_SECONDS + 10)
        with self._reaching():
            async with self._client.stream("GET", path, params=params, timeout=timeout) as reply:
                if not reply.is_success:
                    raise _refusal(reply.status_code, await reply.aread())
                yield _changes(reply)

    async def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type}
        async with self._turns:
            with self._reaching():
                reply = await self._client.request(
                    method, path, content=content, params=params, headers=headers, timeout=_TIMEOUT
                )
        if not reply.is_success:
            raise _refusal(reply.status_code, reply.content)
        return reply.content

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, httpx2.InvalidURL, ConfigError, OSError) as error:
            cause = str(error) or type(error).__name__
            message = f"cannot reach the API server at {self._client.base_url}: {cause}"
            raise ApiError(0, message) from error


def decode(document: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(document, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ApiError(0, f"the API server's answer is unusable: {error}") from error


async def _changes(reply: httpx2.Response) -> AsyncIterator[Change]:
    rest = b""
    async for chunk in reply.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            change = decode(line, Change)
            if change.type == "ERROR":
                status = decode(change.object, _Status)
                raise ApiError(status.code, status.message)
            yield change


def _refusal(status: int, body: bytes) -> ApiError:
    try:
        message = decode(body, _Status).message
    except ApiError:
        message = body[:200].decode(errors="replace").strip()
    return ApiError(status, message or f"the API server answered {status}")
