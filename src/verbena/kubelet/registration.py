"""Keeping one plugin socket registered with kubelet, through restarts of either side."""

import asyncio
import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NoReturn

from verbena.kubelet import rpc
from verbena.kubelet.proto import deviceplugin_pb2, registration_pb2
from verbena.linux import files, sockets
from verbena.linux.host import Host
from verbena.logs import log
from verbena.ticks import until_next

REGISTRY = "/var/lib/kubelet/plugins_registry"
DEVICE_PLUGINS = "/var/lib/kubelet/device-plugins"

_CHECK_SECONDS = 1.0
_RETRY_SECONDS = 0.2
_PATIENCE_SECONDS = 10.0  # For kubelet to notice a socket and open its stream


class AsDevicePlugin(NamedTuple):
    options: deviceplugin_pb2.DevicePluginOptions
    # The socket of another program that serves the resource, which is then left to it
    other_plugin: Callable[[], str | None]
    direct: bool = False  # Through kubelet's own socket, even where it has a registry


class AsDraDriver(NamedTuple):
    services: Sequence[str]


class Registration:
    """Serves a plugin's `methods`, and registers whichever way this kubelet offers."""

    def __init__(
        self,
        host: Host,
        resource: str,
        socket_name: str,
        methods: rpc.Methods,
        role: AsDevicePlugin | AsDraDriver,
    ) -> None:
        self._role = role
        self._dra_services = role.services if isinstance(role, AsDraDriver) else ()
        self.socket_name = socket_name
        self._spare_name = f"verbena.{hashlib.sha256(socket_name.encode()).hexdigest()[:16]}.2.sock"
        self._current_name = socket_name
        self._asked = False  # Kubelet has called since the socket last appeared.
        self.registered = False
        self.registrations = 0
        self._host = host
        self._registry = host.of_kubelet(REGISTRY)
        self._resource = resource
        self._log = log.bind(resource=resource)
        self._streams = 0
        self._due = 0.0  # When to tell kubelet again, if no stream is open by then
        self._reappeared = float("-inf")
        self._wake = asyncio.Event()
        self._obstacle: str | None = None
        pb = registration_pb2
        self._methods = {
            **methods,
            "/pluginregistration.Registration/GetInfo": rpc.unary(
                pb.InfoRequest, pb.PluginInfo, self._get_info
            ),
            "/pluginregistration.Registration/NotifyRegistrationStatus": rpc.unary(
                pb.RegistrationStatus, pb.RegistrationStatusResponse, self._notify
            ),
        }

    @contextlib.contextmanager
    def stream(self) -> Iterator[None]:
        """Wraps ListAndWatch. Kubelet never reopens a stream: it must be asked to."""
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1
            if not self._streams:
                # A kubelet that saw the socket reappear in mid-registration starts over by itself,
                # and would do so for ever if it reappeared each time.
                recent = time.monotonic() - self._reappeared < 3 * _PATIENCE_SECONDS
                pause = _PATIENCE_SECONDS / 2 if recent else _RETRY_SECONDS
                self._lost("kubelet's stream ended", retry_in=pause)

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._serve(self._folder())
            except OSError as error:
                self._report(error.strerror or str(error))
                await asyncio.sleep(_RETRY_SECONDS)

    def _other_plugin(self) -> str | None:
        return self._role.other_plugin() if isinstance(self._role, AsDevicePlugin) else None

    def _folder(self) -> str:
        if isinstance(self._role, AsDevicePlugin) and self._role.direct:
            return DEVICE_PLUGINS
        if self._dra_services or os.path.isdir(self._host.quick_path(self._registry)):
            return self._registry
        return DEVICE_PLUGINS

    async def _serve(self, folder: str) -> None:
        """Serve on one socket, until someone removes it."""
        if not self._host.path(folder).is_dir():
            raise FileNotFoundError(f"neither {self._registry} nor {DEVICE_PLUGINS} exists")
        if other := self._other_plugin():
            raise sockets.SocketInUseError(_taken(other))
        spare = self._host.path(folder) / self._spare_name
        if spare.is_socket() and not sockets.is_served(spare):
            spare.unlink()
        listener = sockets.Listener(self._host.path(folder) / self.socket_name)
        self._current_name, self._asked = self.socket_name, False
        server = rpc.Server(self._methods)
        try:
            await server.start(listener.socket)
            await self._keep_registered(listener, direct=folder == DEVICE_PLUGINS)
            self._lost("its socket was removed")
        finally:
            self.registered = False
            listener.unlink()
            await server.close()

    async def _keep_registered(self, listener: sockets.Listener, *, direct: bool) -> None:
        kubelet_socket = self._host.path(DEVICE_PLUGINS) / "kubelet.sock"
        kubelet = files.identity(kubelet_socket)
        self._due = 0.0 if direct else time.monotonic() + _PATIENCE_SECONDS
        while listener.in_place():
            if kubelet != (kubelet := files.identity(kubelet_socket)):
                if direct:
                    self._lost("kubelet restarted")
                else:
                    # It is about to find the socket, and would drop it if it reappeared meanwhile.
                    self._due = time.monotonic() + _PATIENCE_SECONDS
            served = self.registered and (self._streams or self._dra_services)
            if other := self._other_plugin():
                # Closing our stream would make kubelet drop the other, which never registers again.
                self._lost(_taken(other))
            elif not served and time.monotonic() >= self._due:
                self._due = time.monotonic() + _PATIENCE_SECONDS
                if direct:
                    await self._register(listener)
                else:
                    self._reappear(listener, kubelet_is_up=sockets.is_served(kubelet_socket))
            self._wake.clear()
            pause = until_next(_CHECK_SECONDS) if self.registered else _RETRY_SECONDS
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._wake.wait()
            if direct and not self.registered and self._folder() == self._registry:
                return

    def _reappear(self, listener: sockets.Listener, *, kubelet_is_up: bool) -> None:
        """Kubelet backs off for up to two minutes from a path that has failed, but from no other.

        A killed agent's socket does that. So if kubelet has not called, the name changes.
        """
        if kubelet_is_up and not self._asked:
            usual = self._current_name == self.socket_name
            self._current_name = self._spare_name if usual else self.socket_name
            self._log.warning("kubelet does not call; changing sockets", socket=self._current_name)
        listener.reappear(self._current_name)
        self._reappeared, self._asked = time.monotonic(), False

    async def _register(self, listener: sockets.Listener) -> None:
        assert isinstance(self._role, AsDevicePlugin)  # A DRA driver always uses the registry.
        request = deviceplugin_pb2.RegisterRequest(
            version="v1beta1",
            endpoint=self.socket_name,
            resource_name=self._resource,
            options=self._role.options,
        )
        try:
            async with rpc.Client(self._host.path(DEVICE_PLUGINS) / "kubelet.sock") as client:
                await client.connect()
                # A starting kubelet removes every socket before it listens. Sent to one that is
                # gone, it would dial for 10 s, and then forget the registration that came next.
                if not listener.in_place():
                    return
                await client.call("/v1beta1.Registration/Register", request, deviceplugin_pb2.Empty)
        except rpc.RpcError as error:
            self._lost(str(error), retry_in=_RETRY_SECONDS)
        else:
            self._accepted()

    async def _get_info(self, _: registration_pb2.InfoRequest) -> registration_pb2.PluginInfo:
        if other := self._other_plugin():  # A kubelet that has restarted asks every socket.
            raise rpc.RpcError(_taken(other))
        self._due = time.monotonic() + _PATIENCE_SECONDS  # Kubelet is at it.
        self._asked = True
        return registration_pb2.PluginInfo(
            type="DRAPlugin" if self._dra_services else "DevicePlugin",
            name=self._resource,
            endpoint=f"{self._registry}/{self._current_name}",
            supported_versions=self._dra_services or ["v1alpha1", "v1beta1"],
        )

    async def _notify(
        self, status: registration_pb2.RegistrationStatus
    ) -> registration_pb2.RegistrationStatusResponse:
        if status.plugin_registered:
            self._accepted()
        else:
            self._lost(f"kubelet refused it: {status.error}", retry_in=2.0)
        return registration_pb2.RegistrationStatusResponse()

    def _accepted(self) -> None:
        self.registered = True
        self.registrations += 1
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._obstacle = None
        self._log.info("pool registered")

    def _lost(self, reason: str, retry_in: float = 0.0) -> None:
        self.registered = False
        self._due = time.monotonic() + retry_in
        self._wake.set()
        self._report(reason)

    def _report(self, reason: str) -> None:
        if reason != self._obstacle:
            self._obstacle = reason
            self._log.warning("pool not registered", reason=reason)


def _taken(socket: str) -> str:
    return f"another program is using {socket.rpartition('/')[2]} to serve it"
