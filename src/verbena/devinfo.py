"""Device-info files, from which Multus fills a pod's network-status."""

from collections.abc import Iterable, Mapping

import msgspec

from verbena.linux import files
from verbena.linux.host import Host

_PLUGIN_FOLDER = "/var/run/k8s.cni.cncf.io/devinfo/dp"


def file_name(resource: str, device: str) -> str:
    return f"{resource}-{device}-device.json".replace("/", "-")


def sync(host: Host, wanted: Mapping[str, object], written_before: Iterable[str]) -> None:
    """Write `wanted`, by file name. Other plugins share the folder, so remove only our own."""
    folder = host.path(_PLUGIN_FOLDER)
    for name, content in wanted.items():
        files.replace(folder / name, msgspec.json.encode(content), mode=0o444)
    for name in written_before:
        if name not in wanted:
            (folder / name).unlink(missing_ok=True)
