"""What the journal stores for an attachment. Fields only get added."""

import hashlib
import re

import msgspec
from msgspec.structs import replace

from verbena.ipam import Delegate
from verbena.linux.vfs import VfSettings
from verbena.networks.plan import Plan

ALIAS_PREFIX = "verbena:"
_MOST_DATAGRAM_MTU = 4092


class Owner(msgspec.Struct, frozen=True, omit_defaults=True):
    container_id: str
    ifname: str
    pod: str | None = None  # namespace/name
    claim: str | None = None  # The UID of the DRA claim, if a claim and not CNI asked for it

    @classmethod
    def of_claim(cls, uid: str, sandbox: tuple[int, int], ifname: str, pod: str) -> "Owner":
        """A CDI hook is told no sandbox's ID, so one is made from the namespace's identity."""
        return cls(f"dra-{uid}-{sandbox[0]}-{sandbox[1]}", ifname, pod, claim=uid)

    @classmethod
    def of_guid(cls, uid: str, device: str, name: str) -> "Owner":
        """Of a claim's GUID, which comes before any sandbox."""
        return cls(f"dra-{uid}", device, name, claim=uid)

    @property
    def interface_id(self) -> str:
        """What IPAM knows an address by, whatever the kind of attachment."""
        return f"{self.container_id}/{self.ifname}"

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
    connected_mode: bool | None = None  # Of an IPoIB interface
    children: tuple[int, ...] | None = None  # The indexes of its children on the host
    tos: dict[int, int] = {}  # RDMA CM's type of service, by port
    traffic_class: int | None = None


class Attachment(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    owner: Owner
    plan: Plan
    sandbox: Sandbox
    boot_id: str
    original: Original
    ipam: Delegate | None = None
    # From verbena-ipam, which takes them as free once the record has gone
    addresses: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()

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

    @property
    def alias(self) -> str:
        """Marks a link that was made for it, whatever the pod or the kernel renames it to."""
        return ALIAS_PREFIX + self.key


def upgraded(record: Attachment) -> Attachment:
    """Fill in what an earlier release did not record, as far as the rest tells."""
    owner, original = record.owner, record.original
    if record.plan.plugin == "ib-sriov" and (original.mtu or 0) > _MOST_DATAGRAM_MTU:
        record = replace(record, original=replace(original, connected_mode=True))
    # A record without `claim` may still be a claim's, whose UID is then in the container ID.
    if owner.claim is None and (match := re.fullmatch(r"dra-(.+)-\d+-\d+", owner.container_id)):
        return replace(record, owner=replace(owner, claim=match[1]))
    return record
