"""Hand-made host trees, laid out as the kernel does, for tests to bend."""

import os

from verbena.inventory.scan import scan
from verbena.linux.host import Host

PF = "0000:18:00.0"
VF = "0000:18:00.2"
BRIDGES = "pci0000:10/0000:10:02.0/0000:11:00.0"


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")
    return folder


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


class Tree:
    def __init__(self, root):
        self.root = root
        self.sys = write(root / "sys")
        self.virtual = self.sys / "devices/virtual"

    def scan(self, **options):
        return scan(Host(self.root), **options)

    def device(self, id):
        return self.scan().devices[id]

    def function(self, address=PF, driver="mlx5_core", under=BRIDGES, **files):
        defaults = {"class": "0x020000", "vendor": "0x15b3", "device": "0x101d", "numa_node": 0}
        folder = write(self.sys / "devices" / under / address, **defaults | files)
        link(self.sys / "bus/pci/devices" / address, folder)
        if driver:
            link(folder / "driver", self.sys / "bus/pci/drivers" / driver)
        return folder

    def vf(self, pf, index=0, address=VF, **options):
        folder = self.function(address, device="0x101e", **options)
        link(folder / "physfn", pf)
        link(pf / f"virtfn{index}", folder)
        return folder

    def netdev(self, holder, name, lowers=(), **files):
        defaults = {"type": 1, "flags": "0x1003", "carrier": 1, "operstate": "up", "mtu": 1500}
        folder = write(holder / "net" / name, **defaults | files)
        link(self.sys / "class/net" / name, folder)
        for lower in lowers:
            link(folder / f"lower_{lower}", self.sys / "class/net" / lower)
        return folder

    def rdma(self, holder, name, uverbs, umads=(), link_layer="InfiniBand", **files):
        """`umads` holds the number of each port's umad and issm nodes."""
        folder = write(holder / "infiniband" / name, node_guid="0002:c903:00f9:bfa0", **files)
        link(self.sys / "class/infiniband" / name, folder)
        self._node(holder, "infiniband_verbs", f"uverbs{uverbs}", ibdev=name)
        for port, number in enumerate(umads, 1):
            states = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "link_layer": link_layer}
            write(folder / f"ports/{port}", **states)
            write(folder / f"ports/{port}/pkeys", **{"0": "0x8001"})
            for kind in ("umad", "issm"):
                self._node(holder, "infiniband_mad", f"{kind}{number}", ibdev=name, port=port)
        return folder

    def _node(self, holder, kind, name, **files):
        link(self.sys / "class" / kind / name, write(holder / kind / name, **files))
        write(self.root / "dev/infiniband", **{name: ""})

    def default_route(self, name, flags="0003", mask="00000000"):
        header = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT"
        row = f"{name}\t00000000\t010200C0\t{flags}\t0\t0\t0\t{mask}\t0\t0\t0"
        write(self.root / "proc/net", route=f"{header}\n{row}")

    def default_route6(self, name, flags="00000003", length="00"):
        zero = "0" * 32
        row = f"{zero} {length} {zero} 00 {zero} 00000400 00000001 00000000 {flags} {name:>8}"
        write(self.root / "proc/net", ipv6_route=row)
