"""Container images, built without a registry or a daemon."""

import hashlib
import io
import json
import platform
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from lab import cache, commands, debian

BUSYBOX = "localhost/busybox:lab"
# PID 1 ignores SIGTERM unless it has a handler, and would hold up every deletion.
IDLE = ("/bin/sh", "-c", "trap 'exit 0' TERM; while :; do sleep 3600 & wait; done")

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def write_archive(root: Path, tag: str, command: Sequence[str], archive: Path) -> None:
    """Pack the folder `root` as a one-layer image in the format of `docker save`."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        tar.add(root, ".", filter=_owned_by_root)
    digest = hashlib.sha256(layer.getbuffer()).hexdigest()
    config = {
        "os": "linux",
        "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "config": {"Cmd": list(command), "Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"RepoTags": [tag], "Config": "config.json", "Layers": ["layer.tar"]}]
    members = {
        "manifest.json": json.dumps(manifest).encode(),
        "config.json": json.dumps(config).encode(),
        "layer.tar": layer.getvalue(),
    }
    with tarfile.open(archive, "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def busybox() -> Path:
    """Return the archive of an image that idles, and so also serves as the sandbox image."""

    def build(target: Path) -> None:
        program = debian.unpacked("busybox-static", "trixie") / "usr/bin/busybox"
        root = target / "root"
        for name, mode in {".": 0o755, "bin": 0o755, "etc": 0o755, "tmp": 0o1777}.items():
            (root / name).mkdir(parents=True)
            (root / name).chmod(mode)
        shutil.copy(program, root / "bin")
        for applet in set(commands.run(program, "--list").stdout.split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        write_archive(root, BUSYBOX, IDLE, target / "image.tar")
        shutil.rmtree(root)

    return cache.entry("busybox-image", build) / "image.tar"


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member
