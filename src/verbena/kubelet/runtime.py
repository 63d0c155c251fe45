"""Whether kubelet's container runtime has CDI off. It then ignores CDI names without an error."""

import contextlib
import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import msgspec

from verbena import threads
from verbena.kubelet import rpc
from verbena.kubelet.proto import runtime_pb2 as pb
from verbena.linux import containerd, files
from verbena.linux.host import Host
from verbena.linux.processes import first_named, flag
from verbena.ticks import next_tick

_DEFAULT_ENDPOINT = "/run/containerd/containerd.sock"
# In YAML or in JSON
_ENDPOINT_KEY = re.compile(r"""(?m)^[^#\n]*containerRuntimeEndpoint["']?\s*:\s*["']?([^\s"',}]+)""")
_SOON_SECONDS, _RARELY_SECONDS = 1.0, 30.0


class _Config(msgspec.Struct):
    enable_cdi: bool | None = msgspec.field(default=None, name="enableCDI")


class _Answer(NamedTuple):
    endpoint: str
    identity: object  # Of the socket, which a restart replaces
    cdi_enabled: bool | None


class Runtime:
    """The runtime's own answer counts. Without one, containerd's config files do."""

    def __init__(self, host: Host, changed: Callable[[], None]) -> None:
        self.cdi_off = False
        self._host = host
        self._changed = changed
        self._answer: _Answer | None = None

    async def follow(self) -> NoReturn:
        while True:
            # Without an answer, each look goes through all of the node's processes.
            costly = self._host.live and not self._answer
            await next_tick(_RARELY_SECONDS if costly else _SOON_SECONDS)
            await self.refresh()

    async def refresh(self) -> None:
        if self.cdi_off != (off := await self._cdi_enabled() is False):
            self.cdi_off = off
            self._changed()

    async def _cdi_enabled(self) -> bool | None:
        last = self._answer
        if last and last.identity == files.identity(self._host.path(last.endpoint)):
            return last.cdi_enabled
        endpoint, configured = await threads.run(self._look)
        # While the runtime restarts, what it last said still stands.
        self._answer = (endpoint and await self._ask(endpoint)) or last
        return self._answer.cdi_enabled if self._answer else configured

    def _look(self) -> tuple[str | None, bool | None]:
        """Kubelet's endpoint, and the setting in the files of the containerd that it leads to."""
        pids = first_named(self._host, ("kubelet", "containerd", "crio"))
        endpoint = self._endpoint(pids["kubelet"]) if "kubelet" in pids else None
        is_containerd = "containerd" in endpoint if endpoint else "crio" not in pids
        if is_containerd and "containerd" in pids:
            return endpoint, containerd.cdi_setting(self._host, pids["containerd"])
        return endpoint, None

    def _endpoint(self, kubelet: int) -> str | None:
        host = self._host
        given = flag(host, kubelet, "--container-runtime-endpoint")
        if given is None:
            paths = [host.path(main)] if (main := flag(host, kubelet, "--config")) else []
            if folder := flag(host, kubelet, "--config-dir"):
                paths += sorted(host.path(folder).rglob("*.conf"))
            try:
                text = "\n".join(path.read_text(errors="replace") for path in paths)
            except OSError:
                return None
            given = [_DEFAULT_ENDPOINT, *_ENDPOINT_KEY.findall(text)][-1]
        return given.removeprefix("unix://")

    async def _ask(self, endpoint: str) -> _Answer | None:
        path = self._host.path(endpoint)
        identity, request = files.identity(path), pb.StatusRequest(verbose=True)
        try:
            async with rpc.Client(path) as client:
                method = "/runtime.v1.RuntimeService/Status"
                status = await client.call(method, request, pb.StatusResponse, timeout=2)
        except rpc.RpcError:
            return None
        config = _Config()
        with contextlib.suppress(msgspec.DecodeError):  # Its form is each runtime's own.
            config = msgspec.json.decode(status.info.get("config", ""), type=_Config)
        return _Answer(endpoint, identity, config.enable_cdi)
