"""The agent's Prometheus metrics. They are per pool, since per-VF series are costly to render."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from verbena.grants.holds import Hold
from verbena.grants.offers import PoolOffer
from verbena.kubelet.registration import Registration


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.registrations: Callable[[], Mapping[str, Registration]] = dict
        self._pools: list[PoolOffer] = []
        self._held: list[str] = []
        self._allocations = Counter(
            "verbena_allocations", "Allocate calls.", ["resource", "result"], registry=registry
        )
        self.scans = Histogram("verbena_scan_seconds", "Time to scan the host.", registry=registry)
        self.config_valid = Gauge(
            "verbena_config_valid", "0 while an older config stays in force.", registry=registry
        )
        self.config_valid.set(1)
        self.nri_connected = Gauge(
            "verbena_nri_connected", "1 while the runtime consults the agent.", registry=registry
        )
        self.attachments = Gauge(
            "verbena_attachments", "Attachments in the journal.", registry=registry
        )
        self._cni_calls = Counter(
            "verbena_cni_calls", "CNI calls.", ["command", "result"], registry=registry
        )
        self.claims = Gauge("verbena_claims", "Prepared DRA claims.", registry=registry)
        self._dra_calls = Counter(
            "verbena_dra_calls", "Claims in DRA calls.", ["call", "result"], registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def allocated(self, resource: str, result: str) -> None:
        self._allocations.labels(resource, result).inc()

    def cni_called(self, command: str, result: str) -> None:
        if command in ("ADD", "DEL", "CHECK", "GC", "STATUS"):
            self._cni_calls.labels(command, result).inc()

    def dra_called(self, call: str, result: str) -> None:
        self._dra_calls.labels(call, result).inc()

    def published(self, pools: Iterable[PoolOffer], holds: Iterable[Hold]) -> None:
        self._pools, self._held = list(pools), [hold.resource for hold in holds]

    def collect(self) -> Iterator[Metric]:
        devices = GaugeMetricFamily(
            "verbena_pool_devices", "Devices or slots offered.", labels=["resource", "health"]
        )
        held = GaugeMetricFamily(
            "verbena_pool_held", "Devices or slots that pods hold.", labels=["resource"]
        )
        for pool in self._pools:
            problems = list(pool.problems().values())
            healthy = problems.count(None)
            devices.add_metric([pool.resource, "healthy"], healthy)
            devices.add_metric([pool.resource, "unhealthy"], len(problems) - healthy)
            held.add_metric([pool.resource], self._held.count(pool.resource))
        registered = GaugeMetricFamily(
            "verbena_pool_registered", "1 while kubelet has the pool.", labels=["resource"]
        )
        registrations = CounterMetricFamily(
            "verbena_pool_registrations", "Registrations with kubelet.", labels=["resource"]
        )
        for resource, registration in self.registrations().items():
            registered.add_metric([resource], registration.registered)
            registrations.add_metric([resource], registration.registrations)
        yield from (devices, held, registered, registrations)
