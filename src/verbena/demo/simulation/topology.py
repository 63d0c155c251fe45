"""Where each function sits: its bridges, and the addresses of its VFs."""

import itertools
from collections.abc import Sequence

from verbena.demo.simulation.description import Adapter, mistake


def routing_id(address: str) -> int:
    """Domain, bus, device and function as one number, in which VFs count up."""
    domain, bus, device, function = (int(part, 16) for part in address.replace(".", ":").split(":"))
    return domain << 16 | bus << 8 | device << 3 | function


def address_of(rid: int) -> str:
    return f"{rid >> 16:04x}:{rid >> 8 & 0xFF:02x}:{rid >> 3 & 0x1F:02x}.{rid & 7}"


class Topology:
    def __init__(self, adapters: Sequence[Adapter]) -> None:
        self.bridges: dict[str, tuple[str, int]] = {}  # Address to sysfs folder and NUMA node
        self.above: dict[str, str] = {}  # PF's address to the folder that holds it and its VFs
        self.first_vf: dict[str, int] = {}
        self._taken = {routing_id(a) for x in adapters for a in (x.address, *(x.bridges or ()))}
        self._root_ports: dict[int, str] = {}

        next_vf: dict[int, int] = {}
        for rid in sorted(routing_id(adapter.address) for adapter in adapters):
            next_vf[rid >> 3] = max(rid + 1, rid & ~7 | 2)
        for adapter in sorted(adapters, key=lambda adapter: routing_id(adapter.address)):
            self._place(adapter)
            if adapter.first_vf:
                self.first_vf[adapter.address] = routing_id(adapter.first_vf)
            else:
                card = routing_id(adapter.address) >> 3
                self.first_vf[adapter.address] = next_vf[card]
                next_vf[card] += adapter.vf_limit

    def _place(self, adapter: Adapter) -> None:
        bridges = self._root_port(adapter) if adapter.bridges is None else adapter.bridges
        top_bus = (bridges[0] if bridges else adapter.address).rpartition(":")[0]
        folder = f"sys/devices/{adapter.pcie_root or f'pci{top_bus}'}"
        for bridge in bridges:
            folder += f"/{bridge}"
            if self.bridges.setdefault(bridge, (folder, adapter.numa))[0] != folder:
                fix = "Give it the same pcieRoot and the same bridges above it everywhere."
                raise mistake(bridge, "The bridge is in two places.", fix)
        self.above[adapter.address] = folder

    def _root_port(self, adapter: Adapter) -> list[str]:
        """Make up one root port for each bus that is not a root bus itself."""
        bus = routing_id(adapter.address) >> 8
        root = routing_id(f"{adapter.pcie_root[3:]}:00.0") >> 8 if adapter.pcie_root else bus & ~255
        if bus == root:
            return []
        if bus not in self._root_ports:
            rid = next(rid for rid in itertools.count(root << 8 | 8) if rid not in self._taken)
            self._taken.add(rid)
            self._root_ports[bus] = address_of(rid)
        return [self._root_ports[bus]]
