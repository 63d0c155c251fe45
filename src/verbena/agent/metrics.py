"""The agent's Prometheus metrics. They are per pool, since per-VF series are costly to render."""

from collections.abc import Callable, Iterator, Mapping
from ipaddress import ip_network
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from verbena.addresses.node import Addresses
from verbena.agent.counts import Counts
from verbena.attach.store import AttachmentStore
from verbena.dra.claims import Claims
from verbena.grants.snapshot import Published
from verbena.kubelet.registration import Registration

if TYPE_CHECKING:
    from verbena.reconciler.adapters import AdapterManager


class Metrics(Counts):
    """What is counted as it happens."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._allocations = Counter(
            "verbena_allocations", "Allocate calls.", ["resource", "result"], registry=registry
        )
        self._scans = Histogram("verbena_scan_seconds", "Time to scan the host.", registry=registry)
        self._config_valid = Gauge(
            "verbena_config_valid", "0 while an older config stays in force.", registry=registry
        )
        self._config_valid.set(1)
        self._cni_calls = Counter(
            "verbena_cni_calls", "CNI calls.", ["command", "result"], registry=registry
        )
        self._dra_calls = Counter(
            "verbena_dra_calls", "Claims in DRA calls.", ["call", "result"], registry=registry
        )
        ProcessCollector(registry=registry)

    def allocated(self, resource: str, result: str) -> None:
        self._allocations.labels(resource, result).inc()

    def cni_called(self, command: str, result: str) -> None:
        if command in ("ADD", "DEL", "CHECK", "GC", "STATUS"):
            self._cni_calls.labels(command, result).inc()

    def dra_called(self, call: str, result: str) -> None:
        self._dra_calls.labels(call, result).inc()

    def scanned(self, seconds: float) -> None:
        self._scans.observe(seconds)

    def config_judged(self, is_valid: bool) -> None:
        self._config_valid.set(is_valid)


class StateCollector:
    """What is read from the agent's state at each scrape, in the scrape's thread."""

    def __init__(
        self,
        published: Published,
        attachments: AttachmentStore,
        claims: Claims,
        nri_connected: Callable[[], bool],
        registrations: Callable[[], Mapping[str, Registration]],
    ) -> None:
        self._published = published
        self._attachments = attachments
        self._claims = claims
        self._nri_connected = nri_connected
        self._registrations = registrations

    def collect(self) -> Iterator[Metric]:
        attachments, claims = len(self._attachments.all()), len(self._claims.prepared)
        yield GaugeMetricFamily("verbena_attachments", "Attachments in the journal.", attachments)
        yield GaugeMetricFamily("verbena_claims", "Prepared DRA claims.", claims)
        yield GaugeMetricFamily(
            "verbena_nri_connected",
            "1 while the runtime consults the agent.",
            self._nri_connected(),
        )
        snapshot = self._published.current
        held_pools = [*snapshot.holders.sharing, *(h.resource for h in snapshot.holders.holds)]
        devices = GaugeMetricFamily(
            "verbena_pool_devices", "Devices or slots offered.", labels=["resource", "health"]
        )
        held = GaugeMetricFamily(
            "verbena_pool_held", "Devices or slots that pods hold.", labels=["resource"]
        )
        for pool in snapshot.offers.values():
            problems = list(pool.problems().values())
            healthy = problems.count(None)
            devices.add_metric([pool.resource, "healthy"], healthy)
            devices.add_metric([pool.resource, "unhealthy"], len(problems) - healthy)
            held.add_metric([pool.resource], held_pools.count(pool.resource))
        registered = GaugeMetricFamily(
            "verbena_pool_registered", "1 while kubelet has the pool.", labels=["resource"]
        )
        registrations = CounterMetricFamily(
            "verbena_pool_registrations", "Registrations with kubelet.", labels=["resource"]
        )
        for resource, registration in self._registrations().items():
            registered.add_metric([resource], registration.registered)
            registrations.add_metric([resource], registration.registrations)
        yield from (devices, held, registered, registrations)


class AddressCollector:
    def __init__(self, addresses: Addresses, store: AttachmentStore) -> None:
        self._addresses = addresses
        self._store = store

    def collect(self) -> Iterator[Metric]:
        labels = ["subnet"]
        blocks = GaugeMetricFamily("verbena_address_blocks", "Blocks held.", labels=labels)
        used = GaugeMetricFamily("verbena_addresses_used", "Addresses of pods.", labels=labels)
        refused = CounterMetricFamily(
            "verbena_addresses_exhausted", "Refusals for want of an address.", labels=labels
        )
        held, refusals = self._addresses.blocks.by_subnet(), dict(self._addresses.refusals)
        recorded = self._store.addresses()
        for subnet in sorted({*held, *refusals}):
            blocks.add_metric([subnet], held.get(subnet, 0))
            used.add_metric([subnet], sum(map(ip_network(subnet).__contains__, recorded)))
            refused.add_metric([subnet], refusals.get(subnet, 0))
        yield from (blocks, used, refused)


class AdapterCollector:
    def __init__(self, manager: "AdapterManager") -> None:
        self._manager = manager

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(
            "verbena_adapter_as_declared", "1 while a PF is as declared.", labels=["adapter"]
        )
        for address, is_so in self._manager.as_declared.items():
            family.add_metric([address], is_so)
        yield family
