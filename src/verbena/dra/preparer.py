"""Prepare and unprepare. Each may be repeated, and may be cut short at any point."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import NoReturn

from verbena.cnierror import CniError
from verbena.dra import ClaimError
from verbena.dra.claims import Claims
from verbena.dra.reading import Reader
from verbena.dra.record import Prepared
from verbena.kube.api import ApiError
from verbena.linux.host import Host
from verbena.linux.processes import pod_is_running
from verbena.logs import log

_TIDY_SECONDS = 60.0

# Detaches a claim's devices, then calls back, all in a thread.
Release = Callable[[Prepared, Callable[[], None]], None]


class Preparer:
    """Calls raise ClaimError."""

    def __init__(
        self,
        host: Host,
        claims: Claims,
        reader: Reader,
        release: Release,
        user: Callable[[str], str | None],
    ) -> None:
        """`user` names the pod whose sandbox has a device, if any."""
        self._host = host
        self._claims = claims
        self._reader = reader
        self._release = release
        self._user = user
        self._busy: set[str] = set()

    async def prepare(self, namespace: str, name: str, uid: str) -> Prepared:
        if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9-]{0,50}", uid) or "/" in namespace + name:
            raise ClaimError("that is not the name and UID of a claim")
        with self._working_on(uid):
            claim = self._claims.prepared.get(uid) or await self._first_time(namespace, name, uid)
            self._claims.write_specs(near=claim)
            return claim

    async def unprepare(self, uid: str) -> None:
        with self._working_on(uid):
            for name in [name for name in self._claims.unreadable if name.startswith(f"{uid}_")]:
                self._claims.files.remove(name)
                self._claims.unreadable.remove(name)
            if claim := self._claims.prepared.get(uid):
                loop = asyncio.get_running_loop()

                async def forget() -> None:
                    self._claims.files.remove(claim.file)
                    self._claims.drop(uid)

                await asyncio.to_thread(
                    self._release,
                    claim,
                    lambda: asyncio.run_coroutine_threadsafe(forget(), loop).result(30),
                )
                log.info("unprepared", claim=f"{claim.namespace}/{claim.name}")
            self._claims.remove_spec(uid)

    async def keep_tidy(self) -> NoReturn:
        """For what kubelet will never ask about again."""
        while True:
            for name in list(self._claims.unreadable):
                with contextlib.suppress(ClaimError, ApiError, ValueError):
                    uid, namespace, claim = name.split("_")
                    gone = await self._reader.fetch(namespace, claim, uid) is None
                    await (self.unprepare(uid) if gone else self.prepare(namespace, claim, uid))
            for each in list(self._claims.prepared.values()):
                with contextlib.suppress(ClaimError, ApiError):
                    await self._drop_if_abandoned(each)
            await asyncio.sleep(1 if self._claims.unreadable else _TIDY_SECONDS)

    async def _first_time(self, namespace: str, name: str, uid: str) -> Prepared:
        claim = await self._reader.read(namespace, name, uid)
        if rival := self._claims.rival(claim):
            await self._drop_if_abandoned(rival[1])
        recovering = claim.file in self._claims.unreadable
        for item in claim.items if not recovering and not self._claims.rival(claim) else ():
            if item.exclusive and (user := self._user(item.device)):
                raise ClaimError(f"{item.device} is still with {user}")
        self._claims.take(claim)
        try:
            # Not in a thread: a call that kubelet gives up on must not leave a hold with no record.
            self._claims.files.create(claim.file, claim)
        except OSError:
            self._claims.drop(uid)
            raise
        if recovering:
            self._claims.unreadable.remove(claim.file)
        log.info("prepared", claim=f"{namespace}/{name}", devices=[i.device for i in claim.items])
        return claim

    async def _drop_if_abandoned(self, claim: Prepared) -> None:
        """A force-deleted pod runs on after its claim is gone, so both must have ended."""
        for pod in claim.pods:
            if await asyncio.to_thread(pod_is_running, self._host, pod):
                return
        if await self._reader.fetch(claim.namespace, claim.name, claim.uid) is None:
            await self.unprepare(claim.uid)

    @contextlib.contextmanager
    def _working_on(self, uid: str) -> Iterator[None]:
        if uid in self._busy:
            raise ClaimError("an earlier call for it is still under way")
        self._busy.add(uid)
        try:
            yield
        except (ApiError, CniError) as error:
            raise ClaimError(str(error)) from error
        except OSError as error:
            raise ClaimError(f"the agent cannot write its files: {error}") from error
        finally:
            self._busy.discard(uid)
