"""RDMA devices, their ports and their character devices."""

import re
from functools import cached_property

from verbena.inventory.model import Port, RdmaDevice
from verbena.linux.sysfs import Folder, Sysfs

_NODE = re.compile(r"(uverbs|ucm|umad|issm)\d+")
_CLASSES = ("infiniband_verbs", "infiniband_mad", "infiniband_cm")
_GID = re.compile(r"[0-9a-f]{4}(:[0-9a-f]{4}){7}")

# By RDMA device, then by kind and port: ("umad", 1) or ("uverbs", 0).
_Nodes = dict[str, dict[tuple[str, int], str]]


class RdmaReader:
    """Reads RDMA devices for one scan, and remembers which ones it has met."""

    def __init__(self, sysfs: Sysfs) -> None:
        self._sysfs = sysfs
        self._matched: set[str] = set()
        self.seen: set[str] = set()

    def under(self, holder: Folder) -> tuple[list[RdmaDevice], bool]:
        """The devices of `holder`'s `infiniband/`, and whether they are in another namespace.

        Such a device is known by its character devices, which stay in the host's sysfs.
        """
        infiniband = holder.child("infiniband")
        nodes: _Nodes = {}
        for name in _CLASSES:
            if name in holder.names():
                self._match(holder.child(name), nodes)
        here = infiniband.names("rdma_devices")
        names = sorted(here or nodes)
        return [self.read(infiniband.child(n), n, nodes.get(n)) for n in names], not here

    def read(
        self, folder: Folder, name: str, nearby: dict[tuple[str, int], str] | None = None
    ) -> RdmaDevice:
        self.seen.add(name)
        nodes = nearby or {}
        if ("uverbs", 0) not in nodes or ("umad", 1) not in nodes:
            nodes = self._elsewhere.get(name, {}) | nodes
        ports = folder.child("ports")
        numbers = {int(entry) for entry in ports.names("ports") if entry.isdecimal()}
        numbers.update(port for kind, port in nodes if kind in ("umad", "issm"))
        return RdmaDevice(
            name=name,
            sysfs_path=folder.path,
            node_guid=folder.text("node_guid", "node_guid"),
            uverbs=nodes.get(("uverbs", 0)),
            ucm=nodes.get(("ucm", 0)),
            ports=tuple(_port(ports.child(str(n)), n, nodes) for n in sorted(numbers)),
        )

    @cached_property
    def _elsewhere(self) -> _Nodes:
        """Nodes that are not beside their RDMA device, as a soft device's are not."""
        nodes: _Nodes = {}
        for name in _CLASSES:
            self._match(self._sysfs.folder(f"/sys/class/{name}"), nodes, skip=self._matched)
        return nodes

    def _match(self, folder: Folder, nodes: _Nodes, skip: set[str] | None = None) -> None:
        # Numbers say nothing: uverbs3, umad5 and mlx5_2 can all be one device.
        for name in folder.names():
            if not (match := _NODE.fullmatch(name)) or (skip and name in skip):
                continue
            kind, node = match[1], folder.child(name)
            ibdev = node.text("ibdev", kind)
            port = node.read("port", kind, int) if kind in ("umad", "issm") else 0
            if port is None and "port" not in node.names():
                port = 1
            if ibdev and port is not None:
                nodes.setdefault(ibdev, {})[kind, port] = name
                self._matched.add(name)


def _port(folder: Folder, number: int, nodes: dict[tuple[str, int], str]) -> Port:
    # Most of these reads are a firmware command on real adapters, so there are no spare ones.
    link_layer = folder.text("link_layer", "link_layer")
    pkey = guid = None
    if link_layer != "Ethernet":
        pkey = folder.child("pkeys").read("0", "pkey", _pkey)
        guid = folder.child("gids").read("0", "guid", _guid)
    return Port(
        number=number,
        state=folder.read("state", "state", _state),
        phys_state=folder.read("phys_state", "phys_state", _state),
        link_layer=link_layer,
        rate=folder.text("rate", "rate"),
        pkey=pkey,
        guid=guid,
        umad=nodes.get(("umad", number)),
        issm=nodes.get(("issm", number)),
    )


def _state(text: str) -> str:
    """The name in "4: ACTIVE"."""
    number, _, name = text.partition(": ")
    if not (number.isdecimal() and name and name.isprintable()):
        raise ValueError(text)
    return name


def _pkey(text: str) -> int:
    if not 0 <= (pkey := int(text, 16)) <= 0xFFFF:
        raise ValueError(text)
    return pkey


def _guid(gid: str) -> str:
    """The port's GUID is the lower half of its first GID."""
    if not _GID.fullmatch(gid):
        raise ValueError(gid)
    return bytes.fromhex(gid[20:].replace(":", "")).hex(":")
