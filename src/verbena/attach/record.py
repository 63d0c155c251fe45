"""What the journal stores for an attachment. Fields only get added."""

import hashlib

import msgspec

from verbena.ipam import Delegate
from verbena.linux.vfs import VfSettings
from verbena.networks.plan import Plan


class Owner(msgspec.Struct, frozen=True, omit_defaults=True):
    container_id: str
    ifname: str
    pod: str | None = None  # namespace/name

    def __str__(self) -> str:
        return f"pod {self.pod}" if self.pod else f"container {self.container_id}"

    def key(self, plugin: str) -> str:
        """Names one attachment. It is a digest, so it is safe in a file's or a link's name."""
        text = "\0".join((plugin, self.container_id, self.ifname))
        return hashlib.sha256(text.encode()).hexdigest()[:24]


class Sandbox(msgspec.Struct, frozen=True):
    path: str
    identity: tuple[int, int]
    # The agent could open `path` itself. If not, a missing path says nothing about the sandbox.
    visible: bool


class Original(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What to put back. None is what the attachment does not touch."""

    driver: str | None = None  # Only if it is rebound
    vf: VfSettings = VfSettings()
    netdev: str | None = None
    mac: str | None = None
    mtu: int | None = None
    up: bool = False
    rdma: str | None = None


class Attachment(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    owner: Owner
    plan: Plan
    sandbox: Sandbox
    boot_id: str
    original: Original
    ipam: Delegate | None = None

    @property
    def key(self) -> str:
        return self.owner.key(self.plan.plugin)

    @property
    def name(self) -> str:
        """Its file's. It starts with the device, to quarantine that if the file is unreadable."""
        return f"{self.plan.device or self.plan.plugin}--{self.key}"

    @property
    def temporary_name(self) -> str:
        """For a link on the host, on its way to or from the sandbox."""
        return f"vb{self.key[:13]}"
