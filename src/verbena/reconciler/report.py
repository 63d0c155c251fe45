"""Logs what changed from one publication to the next, and nothing twice."""

import logging
from collections.abc import Mapping, Sequence

from verbena.findings import Finding
from verbena.grants.offers import PoolOffer
from verbena.grants.snapshot import Snapshot
from verbena.logs import log, log_finding
from verbena.pools.explain import explain
from verbena.pools.selection import Pool

_CDI_OFF = Finding(
    "cdi-off",
    "error",
    "containerd",
    "CDI is off, so pods would start without their devices. Pools that use CDI offer none.",
    "Set `enable_cdi = true` in containerd's config and restart it, or run the agent without CDI.",
)


class Reporter:
    def __init__(self) -> None:
        self._offers: Mapping[str, PoolOffer] = {}
        self._findings: set[Finding] = set()

    def report(self, pools: Sequence[Pool], snapshot: Snapshot) -> None:
        offers, selections = snapshot.offers, {pool.spec.key: pool for pool in pools}
        for resource in self._offers.keys() - offers.keys():
            log.info("pool removed", resource=resource)
        for resource, offer in offers.items():
            before = self._offers.get(resource)
            if not before or _members(before) != _members(offer):
                _log_members(offer, selections.get(resource))
            _log_health(offer, before)
        self._offers = dict(offers)
        if not snapshot.holders.rebinding:  # Otherwise a scan may have met a device half made.
            self._log_findings(pools, snapshot)

    def _log_findings(self, pools: Sequence[Pool], snapshot: Snapshot) -> None:
        if snapshot.not_ready:  # An empty pool may only be waiting for its VFs.
            pools = [pool for pool in pools if pool.members]
        findings = explain(pools, snapshot.inventory) + ([_CDI_OFF] if snapshot.cdi_off else [])
        for finding in findings:
            if finding not in self._findings:
                log_finding(finding)
        self._findings = set(findings)


def _members(offer: PoolOffer) -> tuple[list[str], tuple[str, ...]]:
    return list(offer.devices), offer.slots


def _log_members(offer: PoolOffer, selection: Pool | None) -> None:
    resource = offer.resource
    log.info("pool", resource=resource, capacity=len(offer.problems()), devices=list(offer.devices))
    if selection is None or not log.is_enabled_for(logging.DEBUG):
        return
    for entry in selection.left_out:
        reasons = [reason.message for reason in entry.reasons]
        log.debug("left out", resource=resource, device=entry.device.id, reasons=reasons)


def _log_health(pool: PoolOffer, before: PoolOffer | None) -> None:
    for name, offer in pool.devices.items():
        earlier = before.devices.get(name) if before else None
        if offer.problem == (earlier.problem if earlier else None):
            continue
        if offer.problem:
            log.warning("unhealthy", resource=pool.resource, device=name, reason=offer.problem)
        else:
            log.info("healthy again", resource=pool.resource, device=name)
