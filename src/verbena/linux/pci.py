"""Binding and unbinding PCI drivers."""

import os

from verbena.linux.host import Host


def bind(host: Host, address: str, driver: str) -> None:
    _write(host, f"/sys/bus/pci/drivers/{driver}/bind", address)


def unbind(host: Host, address: str, driver: str) -> None:
    _write(host, f"/sys/bus/pci/drivers/{driver}/unbind", address)


def _write(host: Host, path: str, text: str) -> None:
    descriptor = os.open(host.path(path), os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)
