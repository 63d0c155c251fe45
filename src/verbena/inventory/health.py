"""Whether a device can carry traffic: its own driver, and the link of its PF."""

from collections.abc import Iterable

from verbena.inventory.model import Device, Inventory, Netdev, Port


def problem(device: Device, inventory: Inventory, *, in_place: bool = False) -> str | None:
    """Why `device` is unhealthy, if it is.

    A VF's own link says nothing: it is down while idle, and on InfiniBand until it has a GUID.
    A whole PF may idle switched off too, unless pods use it `in_place`, on the host.
    """
    if device.driver is None and "driver" not in device.unreadable:
        return "no driver is bound to it"
    if device.kind in ("pf", "soft"):
        return _link_problem(device, may_be_off=device.kind == "pf" and not in_place)
    parent = inventory.parent_of(device)
    if parent is None:
        return None
    reason = _link_problem(parent, may_be_off=False)
    return reason and f"its PF {parent.id}: {reason}"


def problems(devices: Iterable[Device], inventory: Inventory) -> dict[str, str]:
    """Before an agent runs. Not `in_place`: it raises a shared pool's links before it judges."""
    return {device.id: why for device in devices if (why := problem(device, inventory))}


def _link_problem(device: Device, *, may_be_off: bool) -> str | None:
    ports = [(rdma.name, port) for rdma in device.rdma_devices for port in rdma.ports]
    # InfiniBand verbs work whatever the IPoIB interface does, so there the port decides.
    if device.netdevs and not any(port.link_layer == "InfiniBand" for _, port in ports):
        problems = [_netdev_problem(netdev, may_be_off) for netdev in device.netdevs]
    else:
        problems = [_port_problem(name, port) for name, port in ports]
    return problems[0] if problems and all(problems) else None


def _netdev_problem(netdev: Netdev, may_be_off: bool) -> str | None:
    if netdev.up is False:
        return None if may_be_off else f"{netdev.name} is switched off (not UP)"
    if netdev.carrier is False or netdev.operstate in ("down", "lowerlayerdown"):
        return f"{netdev.name} has no carrier"
    return None


def _port_problem(name: str, port: Port) -> str | None:
    if port.state in (None, "ACTIVE"):
        return None
    if port.phys_state == "LinkUp" and port.link_layer == "InfiniBand":
        hint = "the link is up, but no subnet manager has activated it"
    else:
        hint = f"physical state {port.phys_state or 'unknown'}"
    return f"{name} port {port.number} is {port.state} ({hint})"
