"""Debian's kernel, the modules that the guest needs, and those built from Debian's source."""

import lzma
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from lab import cache, commands, debian
from lab.vm import trees

# Before 7.x, soft RoCE works only in the first network namespace.
_BACKPORTS = f"{trees.SUITE}-backports"
_PATCH = Path(__file__).parent / "rxe/adapter.patch"
_RXE, _NETDEVSIM = "drivers/infiniband/sw/rxe", "drivers/net/netdevsim"
_TOOLCHAIN = """
    gcc-14 make patch bash dash coreutils diffutils findutils grep sed mawk
    libelf1t64 libdw1t64 libssl3t64
"""
_MODULES = """
    virtio_blk virtio_net ext4 9p 9pnet_virtio overlay
    igb igbvf vfio_pci vfio_iommu_type1 uio_pci_generic vhost_net
    rdma_rxe ib_uverbs ib_umad rdma_ucm ib_ipoib
    bridge veth dummy 8021q bonding macvlan ipvlan tun vrf psample
    nf_tables nft_ct nft_reject_inet
"""


@dataclass(frozen=True)
class Kernel:
    folder: Path

    @property
    def image(self) -> Path:
        return self.folder / "vmlinuz"

    @property
    def modules(self) -> Path:
        """Holds one folder, named for the release, as /usr/lib/modules does."""
        return self.folder / "modules"

    @property
    def adapter_rxe(self) -> Path:
        """Kept apart, since it has the stock module's name."""
        return self.folder / "rdma_rxe.ko"


def build() -> Kernel:
    return Kernel(cache.entry(cache.key("vm-kernel", Path(__file__), _PATCH), _fill))


def _fill(target: Path) -> None:
    kernel, work = Kernel(target), target / "work"
    release = _download(work)
    installed = work / "usr/lib/modules" / release
    _compile(work, release)
    shutil.copy(installed / "vmlinuz", kernel.image)
    shutil.copy(work / "src" / _RXE / "rdma_rxe.ko", kernel.adapter_rxe)

    chosen = kernel.modules / release
    chosen.mkdir(parents=True)
    for listing in installed.glob("modules.*"):
        shutil.copy(listing, chosen)
    files = [*installed.rglob("*.ko.xz"), work / "src" / _NETDEVSIM / "netdevsim.ko"]
    available = {path.name.partition(".")[0].replace("-", "_"): path for path in files}
    _copy_modules([*_MODULES.split(), "netdevsim"], available, chosen)
    shutil.rmtree(work)


def _download(work: Path) -> str:
    with debian.Archive(work / ".apt", trees.SUITE, _BACKPORTS) as archive:
        newest = f"linux-image-amd64/{_BACKPORTS}"
        version = archive.field(newest, "Version")
        (base,) = re.findall(r"linux-image-(\d\S+)-amd64", archive.field(newest, "Depends"))
        series = ".".join(version.split(".")[:2])
        parts = [f"{part}-{base}-amd64" for part in ("base", "binary", "modules", "headers")]
        parts += [f"headers-{base}-common", f"kbuild-{base}", f"source-{series}"]
        archive.unpack(work, *(f"linux-{part}={version}" for part in parts))
        archive.unpack(work, *_TOOLCHAIN.split(), dependencies=True)
    trees.furnish(work)
    (work / "src").mkdir()
    commands.run(
        *("tar", "-xf", work / f"usr/src/linux-source-{series}.tar.xz", "-C", work / "src"),
        *("--use-compress-program=xz -T0", "--strip-components=1"),
        *(f"linux-source-{series}/{folder}" for folder in (_RXE, _NETDEVSIM)),
    )
    return f"{base}-amd64"


def _compile(work: Path, release: str) -> None:
    for name in ("dev", "tmp"):
        (work / name).mkdir(exist_ok=True)
    (work / "dev/null").touch()
    (work / "usr/bin/awk").symlink_to("mawk")
    shutil.copy(_PATCH, work / "src")
    trees.chroot(work, "patch", "-p1", f"--directory=/src/{_RXE}", f"--input=/src/{_PATCH.name}")
    (work / "src/Kbuild").write_text(f"obj-m := {_RXE}/ {_NETDEVSIM}/\n")
    trees.chroot(
        work,
        *("make", f"-j{os.cpu_count()}", "-C", f"/usr/src/linux-headers-{release}", "M=/src"),
        # Debugging data would only slow the build and the guest.
        *("CONFIG_NETDEVSIM=m", "CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-g0", "modules"),
    )


def _copy_modules(names: Iterable[str], available: Mapping[str, Path], target: Path) -> None:
    """With what they depend on, and unpacked, because xz is slow under emulation."""
    for name in names:
        if not (copy := target / f"{name}.ko").exists():
            content = available[name].read_bytes()
            if available[name].suffix == ".xz":
                content = lzma.decompress(content)
            copy.write_bytes(content)
            needs = b",".join(re.findall(rb"\0depends=([\w,-]*)\0", content)).decode()
            _copy_modules(filter(None, needs.replace("-", "_").split(",")), available, target)
