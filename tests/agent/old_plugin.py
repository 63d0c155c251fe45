"""A stand-in for an old device plugin, which may also run as a program in the lab."""

import contextlib
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from verbena.kubelet.proto import deviceplugin_pb2 as pb
from verbena.kubelet.proto import registration_pb2 as registration


class OldPlugin(contextlib.AbstractContextManager):
    """`socket` is below kubelet's `folder`. Outside plugins_registry, it registers itself."""

    def __init__(self, folder, socket, resource, ids):
        self.streams = 0
        self._resource, self._ids = resource, ids
        self._descriptor = os.open(folder, os.O_PATH)
        short = f"/proc/self/fd/{self._descriptor}"
        self._endpoint = f"/var/lib/kubelet/{socket}"
        self._stopping = threading.Event()
        self._server = grpc.server(ThreadPoolExecutor(4), [self])
        self._server.add_insecure_port(f"unix:{short}/{socket}")
        self._server.start()
        if socket.startswith("device-plugins/"):
            request = pb.RegisterRequest(
                version="v1beta1", endpoint=Path(socket).name, resource_name=resource
            )
            options = [("grpc.default_authority", "localhost")]
            with grpc.insecure_channel(f"unix:{short}/device-plugins/kubelet.sock", options) as to:
                to.unary_unary("/v1beta1.Registration/Register")(request.SerializeToString())

    def __exit__(self, *_):
        self._stopping.set()
        self._server.stop(0).wait()
        os.close(self._descriptor)

    def service(self, call):
        name = call.method.rpartition("/")[2]
        if name == "ListAndWatch":
            return grpc.unary_stream_rpc_method_handler(self._list_and_watch)
        replies = {
            "GetInfo": registration.PluginInfo(
                type="DevicePlugin",
                name=self._resource,
                endpoint=self._endpoint,
                supported_versions=["v1beta1"],
            ),
            "Allocate": pb.AllocateResponse(container_responses=[{"envs": {"SERVED_BY": "old"}}]),
        }
        reply = replies.get(name, pb.Empty()).SerializeToString()
        return grpc.unary_unary_rpc_method_handler(lambda *_: reply)

    def _list_and_watch(self, request, context):
        self.streams += 1
        devices = [{"ID": name, "health": "Healthy"} for name in self._ids]
        yield pb.ListAndWatchResponse(devices=devices).SerializeToString()
        self._stopping.wait()


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    with OldPlugin("/var/lib/kubelet", sys.argv[1], sys.argv[2], sys.argv[3:]):
        signal.sigwait([signal.SIGTERM])
