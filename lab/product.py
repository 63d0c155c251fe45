"""Verbena as it ships: the image of the Containerfile, and Helm to install the chart."""

import json
import os
import shutil
import ssl
from pathlib import Path
from typing import NamedTuple

import yaml

from lab import cache, commands, conda, debian, tools
from lab.manifests import Object
from lab.namespaces import SYSTEM_PATH
from verbena import __version__

CHECKOUT = Path(__file__).parents[1]
CHART = CHECKOUT / "deploy/chart"
IMAGE = f"localhost/verbena:{__version__}"

RELEASED = "0d8aea5"

_BASE = "localhost/debian:lab"


class Release(NamedTuple):
    image: Path
    chart: Path
    tag: str  # For the chart's image.tag


def helm() -> Path:
    version = os.environ.get("VERBENA_LAB_HELM") or "4.2.0"
    return conda.environment("helm", [f"kubernetes-helm={version}"]) / "bin/helm"


def rendered(values: Object, *templates: str, chart: Path = CHART) -> list[Object]:
    """The objects of these templates, or of all, as Helm makes them without a cluster."""
    only = [f"--show-only=templates/{name}" for name in templates]
    flags = "--namespace=verbena", f"--kube-version={tools.KUBERNETES}", "--values=-", *only
    output = commands.run(helm(), "template", "verbena", chart, *flags, stdin=json.dumps(values))
    return [each for each in yaml.safe_load_all(output.stdout) if each]


def promtool() -> Path:
    return debian.unpacked("promtool", "trixie") / "usr/bin/promtool"


def prometheus() -> Path:
    return debian.unpacked("prometheus", "trixie") / "usr/bin/prometheus"


def python() -> Path:
    """conda-forge's build of the Python that the image's Debian has."""
    return conda.environment("image-python", ["python=3.13"]) / "bin/python"


def image() -> Path:
    """Return the image's archive, built again if a file that goes into it has changed."""

    def build(target: Path) -> None:
        for older in target.parent.glob("verbena-image-*"):
            shutil.rmtree(older)
        target.mkdir()
        _build(CHECKOUT, IMAGE, target)

    cache.entry("buildah-storage", _bootstrap)
    tops = "Containerfile", "pyproject.toml", "requirements.lock", "hatch_build.py"
    sources = [
        path
        for path in sorted([*CHECKOUT.glob("shim/*"), *CHECKOUT.glob("src/**/*.*")])
        if path.suffix != ".pyc"
    ]
    key = cache.key("verbena-image", *(CHECKOUT / name for name in tops), *sources)
    return cache.entry(key, build) / "image.tar"


def release(commit: str) -> Release:
    """An earlier release, built from this repository's history."""
    name = f"localhost/verbena:{commit}"

    def build(target: Path) -> None:
        (source := target / "source").mkdir(parents=True)
        archive = target / "source.tar"
        commands.run("git", "-C", CHECKOUT, "archive", f"--output={archive}", commit)
        shutil.unpack_archive(archive, source, filter="data")
        _build(source, name, target)

    cache.entry("buildah-storage", _bootstrap)
    folder = cache.entry(f"verbena-release-{commit}", build)
    return Release(folder / "image.tar", folder / "source/deploy/chart", commit)


def _build(source: Path, name: str, target: Path) -> None:
    options = "--layers", "--isolation=chroot", "--pull=never", f"--build-arg=BASE={_BASE}"
    # Its default limits are above what root may set without CAP_SYS_RESOURCE.
    limits = "--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"
    _buildah("build", *options, *limits, f"--tag={name}", source)
    _buildah("push", "--quiet", name, f"docker-archive:{target}/image.tar:{name}")
    _buildah("rmi", "--prune")


def _bootstrap(storage: Path) -> None:
    """A base from Debian's packages, so that no registry is needed."""
    commands.require("mmdebstrap", "mmdebstrap", SYSTEM_PATH)
    storage.mkdir()
    # Builds use this machine's network, but buildah insists on finding netavark.
    helpers = debian.unpacked("netavark", "trixie") / "usr/lib/podman"
    (storage / "containers.conf").write_text(
        f'[engine]\nhelper_binaries_dir = ["{helpers}"]\n'
        f'[network]\nnetwork_config_dir = "{storage}/networks"\n'
    )
    archive = storage / "base.tar"
    options = [
        "--quiet",
        "--variant=apt",
        f"--keyring={debian.KEYRING}",
        "--dpkgopt=force-unsafe-io",
    ]
    options += [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale")]
    source = f"deb {debian.mirror()} trixie main"
    commands.run("mmdebstrap", *options, "trixie", archive, source, env={"PATH": SYSTEM_PATH})
    container = _buildah("from", "scratch").strip()
    _buildah("add", container, archive, "/")
    # The package index may be a proxy that only this machine's CAs vouch for.
    if trusted := ssl.get_default_verify_paths().cafile:
        _buildah("copy", container, trusted, "/usr/local/share/ca-certificates/lab.crt")
    _buildah("commit", "--rm", container, _BASE)
    archive.unlink()


def _buildah(*arguments: commands.Arg) -> str:
    prefix = conda.environment("buildah", ["buildah=1.43.0"])
    storage = cache.folder() / "downloads/buildah-storage"
    settings = f"--root={storage}/root", f"--runroot={storage}/run", "--storage-driver=overlay"
    # In a mount namespace, so that nothing stays mounted if it is killed.
    wrapper = "unshare", "--mount", "env", f"CONTAINERS_CONF={storage}/containers.conf"
    verb, *rest = arguments
    if verb in ("from", "build", "commit", "push"):
        rest.insert(0, f"--signature-policy={prefix}/etc/containers/policy.json")
    return commands.run(prefix / "bin/buildah", *settings, verb, *rest, wrapper=wrapper).stdout
