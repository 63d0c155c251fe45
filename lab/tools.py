"""The programs that a lab runs, and their versions."""

import os
from dataclasses import dataclass
from pathlib import Path

from lab import conda, debian, images
from lab.errors import LabError

KUBERNETES = "1.34.3"
CONTAINERD_SUITES = ("trixie", "sid")


@dataclass(frozen=True)
class Tools:
    programs: tuple[Path, ...]
    cni_plugins: Path
    busybox_image: Path


def fetch() -> Tools:
    """Download whatever the cache lacks."""
    suite = os.environ.get("VERBENA_LAB_CONTAINERD") or "trixie"
    if suite not in CONTAINERD_SUITES:
        raise LabError(f"VERBENA_LAB_CONTAINERD is {suite!r}: use trixie (1.7) or sid (2.x)")
    kubernetes = [f"kubernetes-{part}={KUBERNETES}" for part in ("server", "node", "client")]
    prefix = conda.environment("kubernetes", [*kubernetes, "etcd", "runc", "cni-plugins"])
    return Tools(
        programs=(debian.unpacked("containerd", suite) / "usr/bin", prefix / "bin"),
        cni_plugins=prefix / "lib/cni",
        busybox_image=images.busybox(),
    )
