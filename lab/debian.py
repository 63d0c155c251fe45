"""Debian packages, unpacked into the cache and never installed."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from lab import cache, commands
from lab.errors import Unavailable

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


class Archive:
    """An apt of its own, in `scratch`, for which nothing is installed. Leaving removes it."""

    def __init__(self, scratch: Path, *suites: str) -> None:
        commands.require("apt-get", "apt")
        self._scratch = scratch
        self._options = ["-qq", "-c", str(_configure_apt(scratch, suites))]
        commands.run("apt-get", *self._options, "update", "--error-on=any")

    def field(self, package: str, name: str) -> str:
        """A field of the control file. `package` may end in /SUITE or =VERSION."""
        record = commands.run("apt-cache", *self._options[1:], "show", package).stdout
        return record.partition(f"\n{name}: ")[2].partition("\n")[0]

    def unpack(self, target: Path, *packages: str, dependencies: bool = False) -> None:
        """No maintainer script runs."""
        debs = self._scratch / "archives"
        (debs / "partial").mkdir(parents=True)
        closure = ["install", "--download-only", "--no-install-recommends"]
        verb = closure if dependencies else ["download"]
        commands.run("apt-get", *self._options, *verb, *packages, cwd=debs)
        target.mkdir(parents=True, exist_ok=True)
        for deb in sorted(debs.glob("*.deb")):
            commands.run("dpkg-deb", "--extract", deb, target)
        shutil.rmtree(debs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._scratch)


def unpacked(package: str, suite: str) -> Path:
    """Return a folder with the files of `package`, without its dependencies."""

    def unpack(target: Path) -> None:
        with Archive(target / ".apt", suite) as archive:
            archive.unpack(target, package)

    return cache.entry(f"{package}-{suite}", unpack)


def mirror() -> str:
    """The Debian archive that this machine's apt uses."""
    if chosen := os.environ.get("VERBENA_LAB_MIRROR"):
        return chosen
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
    if labelled := commands.run(*query, "Label: Debian").stdout.split():
        return labelled[0]
    # Labels are unknown until the first `apt-get update`.
    for address in commands.run(*query, "--no-release-info").stdout.split():
        if address.rstrip("/").endswith("/debian"):
            return address
    raise Unavailable("apt has no Debian source: set VERBENA_LAB_MIRROR to a Debian mirror")


def _configure_apt(scratch: Path, suites: Sequence[str]) -> Path:
    """Give apt its own sources and state, while it keeps the machine's proxy settings."""
    if not KEYRING.exists():
        raise Unavailable(f"the lab needs {KEYRING}: install debian-archive-keyring")
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "status").touch()
    source = f"deb [signed-by={KEYRING}] {mirror()}"
    (scratch / "sources.list").write_text("".join(f"{source} {each} main\n" for each in suites))
    settings = {
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": scratch / "lists",
        "Dir::State::Status": scratch / "status",
        "Dir::Cache": scratch,
        "Dir::Cache::Archives": scratch / "archives",
        "Acquire::Languages": "none",
        "Acquire::Retries": "3",
    }
    lines = [f'{key} "{value}";' for key, value in settings.items()]
    # The machine's update hooks would act on the machine's own package cache.
    lines.append("#clear APT::Update;")
    config = scratch / "apt.conf"
    config.write_text("\n".join(lines) + "\n")
    return config
