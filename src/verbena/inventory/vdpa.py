"""vDPA devices, which sit in the folder of the function that manages them."""

from typing import Literal

from verbena.inventory.model import Vdpa
from verbena.linux.sysfs import Folder, Sysfs

_TYPES: dict[str | None, Literal["vhost", "virtio"]] = {
    "vhost_vdpa": "vhost",
    "virtio_vdpa": "virtio",
}


def find_vdpa(sysfs: Sysfs) -> dict[str, tuple[Vdpa, Folder]]:
    """By the function's id. The user chooses a vDPA device's name, so only the bus knows it."""
    bus = sysfs.folder("/sys/bus/vdpa/devices")
    found: dict[str, tuple[Vdpa, Folder]] = {}
    for name in sorted(bus.names()):
        folder = bus.apart(name)
        if not folder.exists():
            continue
        nodes = [entry for entry in folder.names() if entry.startswith("vhost-vdpa-")]
        if "vhost-vdpa" in folder.names():
            nodes += folder.child("vhost-vdpa").names()
        vdpa = Vdpa(
            name=name, type=_TYPES.get(folder.link("driver")), node=min(nodes, default=None)
        )
        # An auxiliary device, such as mlx5_core.vnet.0, may come between the two.
        for part in reversed(folder.path.split("/")[:-1]):
            if ":" in part or ".sf." in part:
                found.setdefault(part, (vdpa, folder))
                break
    return found
