"""Raises memlock, sets variables and mounts the file of interfaces, as containers are created."""

import asyncio
from collections.abc import Callable, Container, Iterable
from typing import NoReturn

from google.protobuf.message import DecodeError

from verbena import threads
from verbena.attach import interfaces
from verbena.attach.interfaces import RdmaInterface
from verbena.grants import adjustments
from verbena.grants.offers import Offer
from verbena.grants.snapshot import Published
from verbena.linux import processes, sockets
from verbena.linux.host import Host
from verbena.logs import log
from verbena.nri.connection import Connection
from verbena.nri.interfaces import PodInterfaces
from verbena.nri.proto import nri_pb2 as pb
from verbena.supervision import Supervisor

SOCKET = "/var/run/nri/nri.sock"

_CREATE_CONTAINER = 1 << 3  # In the mask of events
_MEMLOCK = "RLIMIT_MEMLOCK"
_RETRY_SECONDS = 0.2  # Containers created meanwhile go without.
_INTERFACES_SECONDS = 1.2  # The runtime drops a plugin that has not answered in 2 s.


class NriPlugin:
    """Connects once a pool wants it, and again whenever the runtime restarts."""

    def __init__(
        self,
        host: Host,
        published: Published,
        claimed: Callable[[Container[str]], Iterable[Offer]],
        supervisor: Supervisor,
        pod_interfaces: PodInterfaces | None = None,
    ) -> None:
        """`claimed` gives the DRA devices of a container, from its variables' names."""
        self.connected = False
        self._host = host
        self._published = published
        self._claimed = claimed
        self._supervisor = supervisor
        self._pod_interfaces = pod_interfaces
        self._memlock: int | None = None
        self._warned: object = None

    @property
    def _wanted(self) -> tuple[str, ...]:
        return self._published.current.nri_keys

    async def run(self) -> NoReturn:
        while True:
            await self._published.until(lambda: self._wanted)
            try:
                await self._serve()
            except (OSError, EOFError, DecodeError) as error:
                self._warn(error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _serve(self) -> NoReturn:
        socket = sockets.connect(self._host.path(SOCKET))
        reader, writer = await asyncio.open_unix_connection(sock=socket)
        try:
            self._memlock = processes.grantable_memlock(sockets.peer(socket).pid)
            greeting = pb.RegisterPluginRequest(plugin_name="verbena", plugin_idx="50")
            service = "nri.pkg.api.v1alpha1.Runtime"
            await Connection(reader, writer).serve(service, "RegisterPlugin", greeting, self._reply)
        finally:
            self.connected = False
            writer.close()

    def _warn(self, error: Exception) -> None:
        if self._warned != self._wanted:
            self._warned = self._wanted
            log.warning(
                f"without NRI, new containers get their devices but no {' or '.join(self._wanted)}",
                reason="the runtime hung up" if isinstance(error, EOFError) else str(error),
                fix=f"Turn NRI on in the container runtime, and give the agent {SOCKET}.",
            )

    async def _reply(self, method: str, payload: bytes) -> bytes:
        if method == "Configure":
            return pb.ConfigureResponse(events=_CREATE_CONTAINER).SerializeToString()
        if method == "Synchronize":
            more = pb.SynchronizeRequest.FromString(payload).more
            if not more:
                self._synchronized()
            return pb.SynchronizeResponse(more=more).SerializeToString()
        if method == "CreateContainer":
            request, adjustment = pb.CreateContainerRequest.FromString(payload), None
            with self._supervisor.isolated("nri"):  # The container starts in any case.
                adjustment = await self._adjustment(request)
            return pb.CreateContainerResponse(adjust=adjustment).SerializeToString()
        return b""  # An empty message suits every other method.

    def _synchronized(self) -> None:
        self.connected, self._warned = True, None
        unlimited = self._memlock == processes.UNLIMITED
        log.info("NRI connected", memlock="unlimited" if unlimited else self._memlock)
        if "memlock" not in self._wanted or unlimited:
            return
        if self._memlock is None:
            fix = "Run the agent in the host's process namespace (hostPID)."
            log.warning("memlock is off: what the runtime can grant is unknown", fix=fix)
        else:
            fix = "Set LimitMEMLOCK=infinity in the runtime's systemd unit."
            log.warning(f"the runtime can grant only {self._memlock} bytes of memlock", fix=fix)

    async def _adjustment(self, request: pb.CreateContainerRequest) -> pb.ContainerAdjustment:
        container = request.container
        # A runtime can be told to copy a pod's annotations, which anyone may write, to containers.
        own = {k: v for k, v in container.annotations.items() if k not in request.pod.annotations}
        offers = list(adjustments.annotated(self._published.current.offers.values(), own))
        adjustment = pb.ContainerAdjustment()
        already_set = {entry.partition(b"=")[0] for entry in container.env}
        names = {name.decode(errors="replace") for name in already_set}
        offers += self._claimed(names)
        if variables := adjustments.variables(offers):
            adapters = {name for offer in offers for name in offer.grant.rdma_ports}
            found = await self._interfaces(request, names, adapters, adjustment)
            variables |= interfaces.variables(adapters, found)
        for name, value in variables.items():
            if name.encode() not in already_set:
                adjustment.env.add(key=name, value=value)
        # Asking for more than the runtime can grant would fail the container.
        limit = self._memlock if any(offer.terms.memlock for offer in offers) else None
        if limit and not any(r.type == _MEMLOCK and r.soft >= limit for r in container.rlimits):
            adjustment.rlimits.add(type=_MEMLOCK, hard=limit, soft=limit)
        return adjustment

    async def _interfaces(
        self,
        request: pb.CreateContainerRequest,
        variables: set[str],
        adapters: set[str],
        adjustment: pb.ContainerAdjustment,
    ) -> list[RdmaInterface]:
        """It also mounts their file, unless a claim has done so through CDI."""
        pod, container, pods = request.pod, request.container, self._pod_interfaces
        path = next((each.path for each in pod.linux.namespaces if each.type == "network"), None)
        if not (path and pods and self._host.live):
            return []
        try:
            if not any(mount.destination == interfaces.MOUNT_POINT for mount in container.mounts):
                adjustment.mounts.add(
                    source=pods.folder(path, container.name),
                    destination=interfaces.MOUNT_POINT,
                    type="bind",
                    options=interfaces.MOUNT_OPTIONS,
                )
            async with asyncio.timeout(_INTERFACES_SECONDS):
                return await threads.run(pods.find, path, container.name, variables, adapters)
        except OSError as error:  # TimeoutError is one.
            cause = str(error) or "its interfaces were not ready in time"
            log.warning("a container is not told its GID index", pod=pod.name, cause=cause)
            return []
