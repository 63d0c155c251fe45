"""Debian packages, unpacked into the cache and never installed."""

import os
import shutil
from pathlib import Path

from lab import cache, commands
from lab.errors import Unavailable

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def unpacked(package: str, suite: str) -> Path:
    """Return a folder with the files of `package`, without its dependencies."""

    def unpack(target: Path) -> None:
        commands.require("apt-get", "apt")
        scratch = target / ".apt"
        apt = ["apt-get", "-qq", "-c", str(_configure_apt(scratch, suite))]
        commands.run(*apt, "update", "--error-on=any")
        commands.run(*apt, "download", package, cwd=scratch)
        (archive,) = scratch.glob("*.deb")
        commands.run("dpkg-deb", "--extract", archive, target)
        shutil.rmtree(scratch)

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


def _configure_apt(scratch: Path, suite: str) -> Path:
    """Give apt its own sources and state, while it keeps the machine's proxy settings."""
    if not KEYRING.exists():
        raise Unavailable(f"the lab needs {KEYRING}: install debian-archive-keyring")
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "status").touch()
    (scratch / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n")
    settings = {
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": scratch / "lists",
        "Dir::State::Status": scratch / "status",
        "Dir::Cache": scratch,
        "Acquire::Languages": "none",
        "Acquire::Retries": "3",
    }
    lines = [f'{key} "{value}";' for key, value in settings.items()]
    # The machine's update hooks would act on the machine's own package cache.
    lines.append("#clear APT::Update;")
    config = scratch / "apt.conf"
    config.write_text("\n".join(lines) + "\n")
    return config
