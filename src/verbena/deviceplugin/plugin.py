"""One pool as a device plugin."""

import functools
import hashlib
from collections.abc import AsyncGenerator, Callable, Container

from verbena.deviceplugin.allocate import AllocateHandler
from verbena.grants.offers import PoolOffer
from verbena.grants.snapshot import Published
from verbena.kubelet import rpc
from verbena.kubelet.other_plugins import usual_socket_name
from verbena.kubelet.proto import deviceplugin_pb2 as pb
from verbena.kubelet.registration import AsDevicePlugin, Registration
from verbena.linux.host import Host
from verbena.notifier import listening

SERVICE = "/v1beta1.DevicePlugin"

# Kubelet dials the full path, which must fit in sun_path.
_LONGEST_SOCKET_NAME = 70


def socket_name(pool: PoolOffer, in_use: Container[str]) -> str:
    """The old plugins' name where possible: kubelet copes only with a takeover of one path."""
    usual = usual_socket_name(pool.resource, shared=pool.shared)
    if len(usual) <= _LONGEST_SOCKET_NAME and usual not in in_use and usual != "kubelet.sock":
        return usual
    return f"verbena.{hashlib.sha256(pool.resource.encode()).hexdigest()[:16]}.sock"


class DevicePlugin:
    def __init__(
        self,
        host: Host,
        pool: PoolOffer,
        socket: str,
        published: Published,
        handler: AllocateHandler,
        other_plugin: Callable[[], str | None],
        *,
        direct: bool = False,
    ) -> None:
        """`other_plugin` gives the socket of another program that serves the resource, if any."""
        self._resource = pool.resource
        self._published = published
        self._options = pb.DevicePluginOptions(get_preferred_allocation_available=not pool.shared)
        prefer = functools.partial(handler.prefer, pool.resource)
        allocate = functools.partial(handler.allocate, pool.resource)
        methods = {
            f"{SERVICE}/GetDevicePluginOptions": rpc.unary(
                pb.Empty, pb.DevicePluginOptions, self._get_options
            ),
            f"{SERVICE}/ListAndWatch": rpc.streaming(
                pb.Empty, pb.ListAndWatchResponse, self._list_and_watch
            ),
            f"{SERVICE}/GetPreferredAllocation": rpc.unary(
                pb.PreferredAllocationRequest, pb.PreferredAllocationResponse, prefer
            ),
            f"{SERVICE}/Allocate": rpc.unary(pb.AllocateRequest, pb.AllocateResponse, allocate),
            f"{SERVICE}/PreStartContainer": rpc.unary(pb.Empty, pb.Empty, self._pre_start),
        }
        role = AsDevicePlugin(self._options, other_plugin, direct)
        self.registration = Registration(host, pool.resource, socket, methods, role)

    async def _get_options(self, _: pb.Empty) -> pb.DevicePluginOptions:
        return self._options

    async def _pre_start(self, request: pb.Empty) -> pb.Empty:
        return pb.Empty()

    async def _list_and_watch(self) -> AsyncGenerator[pb.ListAndWatchResponse, None]:
        sent = None
        with self.registration.stream(), listening(self._published.changes) as changes:
            while True:
                await changes.wait()
                pool = self._published.current.offers.get(self._resource)
                if pool and (listing := _listing(pool)) != sent:
                    sent = listing
                    yield listing


def _listing(pool: PoolOffer) -> pb.ListAndWatchResponse:
    listing = pb.ListAndWatchResponse()
    for name, problem in pool.problems().items():
        device = listing.devices.add(ID=name, health="Unhealthy" if problem else "Healthy")
        if not pool.shared and (numa_node := pool.devices[name].numa_node) is not None:
            device.topology.nodes.add(ID=numa_node)
    return listing
