import asyncio

from verbena.kubelet import rpc
from verbena.kubelet.proto import deviceplugin_pb2 as pb
from verbena.kubelet.registration import DEVICE_PLUGINS, AsDevicePlugin, Registration
from verbena.linux import sockets
from verbena.linux.host import Host


def test_kubelet_is_not_sent_to_a_socket_that_it_removed_as_it_started(tmp_path, monkeypatch):
    host = Host(tmp_path)
    folder = host.path(DEVICE_PLUGINS)
    folder.mkdir(parents=True)
    connect = sockets.connect

    def connect_as_kubelet_starts(path):
        if path.name == "kubelet.sock":
            monkeypatch.setattr(sockets, "connect", connect)
            (folder / "vf.sock").unlink()
        return connect(path)

    async def first_request_finds_its_socket():
        found = asyncio.Queue()

        async def register(request):
            found.put_nowait((folder / request.endpoint).is_socket())
            return pb.Empty()

        method = rpc.unary(pb.RegisterRequest, pb.Empty, register)
        kubelet = rpc.Server({"/v1beta1.Registration/Register": method})
        await kubelet.start(sockets.Listener(folder / "kubelet.sock").socket)
        monkeypatch.setattr(sockets, "connect", connect_as_kubelet_starts)
        role = AsDevicePlugin(pb.DevicePluginOptions(), lambda: None, direct=True)
        plugin = asyncio.create_task(Registration(host, "a.com/vf", "vf.sock", {}, role).run())
        try:
            return await asyncio.wait_for(found.get(), 30)
        finally:
            plugin.cancel()
            await asyncio.gather(plugin, return_exceptions=True)
            await kubelet.close()

    assert asyncio.run(first_request_finds_its_socket())
    assert sockets.connect is connect
