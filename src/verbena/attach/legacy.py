"""The old plugins' cache files, so that a node can switch either way with its pods running."""

import contextlib
import os
import re
from pathlib import Path

import msgspec

from verbena.attach import handover
from verbena.attach.kernel import Kernel
from verbena.attach.record import Attachment, Original, Owner
from verbena.attach.survey import NO_GUID
from verbena.cnierror import CniError
from verbena.linux import files
from verbena.linux.host import Host
from verbena.linux.vfs import ETH_P_8021Q, LINK_STATES, VfSettings, Vlan
from verbena.logs import log
from verbena.networks.config import IFNAME, is_unset
from verbena.networks.keys import Keys
from verbena.networks.plan import Plan

_FOLDER = "/var/lib/cni"
_DEVICE = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|\w+\.sf\.\d+"
_MAC = r"[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}"
_GUID = r"[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){7}"
_MOST = 2**32 - 1


class OldPlugins:
    def __init__(self, host: Host, kernel: Kernel) -> None:
        self._host = host
        self._kernel = kernel

    def holder(self, device: str) -> str | None:
        """The path of the live sandbox that sriov-cni gave this VF to."""
        try:
            with open(self._marker(device), errors="replace") as marker:
                path = marker.read().strip()
        except OSError:
            return None
        return path if self._kernel.identity_at(path) else None

    def cached(self, owner: Owner, plugin: str, network: str) -> tuple[Plan, Original] | None:
        path = self._cache(owner, plugin, network)
        try:
            cache = Keys(msgspec.json.decode(path.read_bytes(), type=dict[str, object]))
            device = cache.required("deviceID", _DEVICE, "a device")
            plan = Plan(plugin=plugin, network=network, device=device)
            if plugin == "sriov":
                return plan, _sriov(cache)
            if plugin == "rdma":
                return plan, Original(rdma=cache.text("containerRdmaDevName"))
            function = self._kernel.function(device)
            return plan, _ib_sriov(cache, function.driver if function else None)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError, msgspec.DecodeError, CniError) as error:
            log.warning("an old plugin's cache file is unusable", file=str(path), error=error)
            return None

    def hand_over(self, record: Attachment) -> None:
        """Write what the old plugin's ADD would have. Raises OSError and CniError."""
        plan = record.plan
        if cache := handover.cache_of(self._kernel, record):
            path = self._cache(record.owner, plan.plugin, plan.network)
            files.replace(path, msgspec.json.encode(cache), mode=0o600, durable=True)
        if plan.plugin == "sriov" and plan.device:
            marker = Path(self._marker(plan.device))
            files.replace(marker, record.sandbox.path.encode(), mode=0o600, durable=True)

    def forget(self, owner: Owner, plan: Plan, sandbox_path: str) -> None:
        with contextlib.suppress(OSError):
            self._cache(owner, plan.plugin, plan.network).unlink()
            device = plan.device or ""
            if plan.plugin == "sriov" and self.holder(device) in (None, sandbox_path):
                os.unlink(self._marker(device))

    def _cache(self, owner: Owner, plugin: str, network: str) -> Path:
        name = f"{owner.container_id}-{owner.ifname}"
        return self._host.path(f"{_FOLDER}/{plugin}") / (
            f"{network}-{name}" if plugin == "rdma" else name
        )

    def _marker(self, device: str) -> str:
        return self._host.quick_path(f"{_FOLDER}/sriov/pci/{device}")


def _sriov(cache: Keys) -> Original:
    state = cache.section("OrigVfState")

    def number(key: str, most: int = _MOST) -> int:
        return state.number(key, 0, most) or 0

    def configured(*keys: str) -> bool:
        return any(cache.get(key) is not None for key in keys)

    vlan = Vlan(number("Vlan"), number("VlanQoS"), number("VlanProto", 0xFFFF) or ETH_P_8021Q)
    rates = number("MinTxRate"), number("MaxTxRate")
    settings = VfSettings(
        vlan=vlan if configured("vlan") else None,
        mac=_lower(state.text("AdminMAC", _MAC)),
        rates=rates if configured("min_tx_rate", "max_tx_rate") else None,
        spoofchk=state.flag("SpoofChk") if configured("spoofchk") else None,
        trust=state.flag("Trust") if configured("trust") else None,
        link_state=LINK_STATES[number("LinkState", 2)] if configured("link_state") else None,
    )
    return Original(
        vf=settings,
        netdev=state.text("HostIFName", IFNAME),  # Empty for DPDK
        mac=_lower(state.text("EffectiveMAC", _MAC)),
        mtu=number("MTU") or None,
    )


def _ib_sriov(cache: Keys, driver: str | None) -> Original:
    written = cache.text("HostIFGUID")
    guid = written.lower() if written and re.fullmatch(_GUID, written) else None
    guid = NO_GUID if guid and is_unset(guid) else guid
    netdev = None if "vfio" in (driver or "") else cache.text("HostIFNames", IFNAME)
    touched = cache.get("link_state")
    return Original(
        driver=driver if guid and netdev else None,
        vf=VfSettings(link_state="auto" if touched else None, node_guid=guid, port_guid=guid),
        netdev=netdev,
        rdma=cache.section("RdmaNetState").text("containerRdmaDevName"),
    )


def _lower(text: str | None) -> str | None:
    return text and text.lower()
