"""What a network asks to have done for one pod."""

import msgspec

from verbena.linux.vfs import VfSettings


class Plan(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The journal stores these values, so fields only get added."""

    plugin: str  # sriov, ib-sriov, rdma or ipoib
    network: str
    device: str | None = None  # A PCI address; for rdma, also an auxiliary name
    master: str | None = None  # ipoib's
    vf: VfSettings = VfSettings()
    mtu: int | None = None
    move_rdma: bool = False
    require_vfio: bool = False
    source_routing: bool = False
    any_function: bool = False  # A subfunction or a whole adapter will do, as well as a VF.
