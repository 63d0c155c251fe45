"""A simulated host on disk, and the events that change it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from verbena.demo.simulation.description import Name, mistake
from verbena.demo.simulation.kernel import Kernel
from verbena.demo.simulation.loading import load, locate
from verbena.demo.simulation.render import render
from verbena.demo.simulation.state import Function, Rdma
from verbena.demo.simulation.tree import Writer
from verbena.findings import InputError, suggest


class SimulatedHost:
    """Each method rewrites only the files that its event changes.

    An `address` is a PCI address or a subfunction's auxiliary name.
    """

    def __init__(self, kernel: Kernel, root: Path) -> None:
        self.root = root
        self._kernel = kernel
        self._writer = Writer(root)
        self._write()

    def set_link(self, netdev: str, up: bool) -> None:
        """Take the carrier away, or give it back and raise the netdev. VFs follow their PF."""
        netdevs = {each.name: each for each in self._kernel.netdevs()}
        if netdev not in netdevs:
            fix = suggest(netdev, netdevs, "Name one in sys/class/net.")
            raise mistake(netdev, "The host has no such netdev.", fix)
        netdevs[netdev].carrier = up
        netdevs[netdev].up |= up
        self._write()

    def set_vfs(self, address: str, count: int) -> None:
        """Add or remove VFs at the end. The others stay as they are."""
        pf = self._function(address)
        limit = pf.adapter.vf_limit if pf.kind == "pf" else 0
        if not 0 <= count <= limit:
            message = f"The function can have 0 to {limit} VFs, not {count}."
            raise mistake(address, message, "Name a PF whose totalVfs is large enough.")
        self._kernel.set_vfs(pf, count)
        self._write()

    def answer_writes(self) -> None:
        """Create or remove VFs where another program has written to `sriov_numvfs`."""
        for pf in list(self._kernel.functions.values()):
            if pf.kind == "pf" and pf.adapter.vf_limit:
                text = (self.root / pf.path / "sriov_numvfs").read_text().strip()
                if text.isdecimal() and int(text) != len(pf.vfs):
                    # Its writer may go on as soon as the VFs are there, so the file is left alone.
                    self._writer.accept(f"{pf.path}/sriov_numvfs", f"{int(text)}\n")
                    self.set_vfs(pf.id, int(text))

    def bind(self, address: str, driver: str | None) -> None:
        """Unbind, then bind to `driver`, if any. What it registers gets the lowest free numbers."""
        try:
            msgspec.convert(driver, Name | None)
        except msgspec.ValidationError:
            fix = "Use letters, digits, '_', '-' and '.'."
            raise mistake(address, f"{driver!r} is not a driver's name.", fix) from None
        self._kernel.bind(self._function(address), driver)
        self._write()

    def set_failed(self, address: str, failed: bool) -> None:
        """As after a fatal firmware error: its devices go, and its driver stays. Or it recovers."""
        function = self._function(address)
        if not function.driver or function.driver != function.own_driver:
            raise mistake(address, "The function is not on its own driver.", "Bind it first.")
        self._kernel.set_failed(function, failed)
        self._write()

    def move_into_pod(self, address: str, rdma: bool = False) -> None:
        """Move the netdev, and with `rdma` the RDMA device, out of the host's namespace."""
        function = self._function(address)
        function.netdev_away = True
        function.rdma_away |= rdma
        self._write()

    def return_from_pod(self, address: str) -> None:
        function = self._function(address)
        function.netdev_away = function.rdma_away = False
        self._write()

    def swap_uverbs(self, address_a: str, address_b: str) -> None:
        """Exchange uverbs, umad and issm numbers, as rebinding in the other order does."""
        a, b = self._rdma(address_a), self._rdma(address_b)
        a.uverbs, b.uverbs = b.uverbs, a.uverbs
        ports = min(len(a.umads), len(b.umads))
        a.umads[:ports], b.umads[:ports] = b.umads[:ports], a.umads[:ports]
        self._write()

    def _function(self, address: str) -> Function:
        if address not in self._kernel.functions:
            fix = "Name a PCI address or a subfunction of this host."
            raise mistake(address, "The host has no such function.", fix)
        return self._kernel.functions[address]

    def _rdma(self, address: str) -> Rdma:
        if rdma := self._function(address).rdma:
            return rdma
        raise mistake(address, "The function has no RDMA device.", "Name one that has.")

    def _write(self) -> None:
        self._writer.apply(render(self._kernel))


def simulate(
    description: Mapping[str, Any] | str | os.PathLike[str], root: str | os.PathLike[str]
) -> SimulatedHost:
    """Write a host under `root`, from a mapping, a shipped host's name or a YAML file."""
    source = description if isinstance(description, Mapping) else locate(description)
    try:
        kernel = Kernel(load(source))
    except InputError as error:
        file = str(source) if isinstance(source, Path) else None
        findings = (msgspec.structs.replace(finding, file=file) for finding in error.findings)
        raise InputError(*findings) from None
    return SimulatedHost(kernel, Path(root).absolute())
