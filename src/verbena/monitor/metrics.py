"""The rails' metrics. A scrape reads no hardware: it renders what the monitors last read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client.core import GaugeMetricFamily, Metric

from verbena.monitor.links import LinkMonitor, Poll
from verbena.monitor.uses import Use
from verbena.pools import rails

if TYPE_CHECKING:
    from verbena.monitor.counters import CounterMonitor


class RailCollector:
    def __init__(
        self, links: LinkMonitor, counters: "CounterMonitor | None", *, pods: bool
    ) -> None:
        """Only with `pods` does a label name one."""
        self._links = links
        self._counters = counters
        self._pods = pods

    def collect(self) -> Iterator[Metric]:
        if poll := self._links.last:
            yield from _rails(poll)
            if self._pods:
                yield _pods(poll)
            if self._counters:
                yield from self._ports(poll, self._counters)

    def _ports(self, poll: Poll, counters: "CounterMonitor") -> Iterator[Metric]:
        inventory = poll.snapshot.inventory
        # A shared adapter's traffic is no one pod's, nor is that of a claim that pods share.
        holders: dict[str, set[str | None]] = {}
        for use in poll.usage.uses:
            holders.setdefault(use.device, set()).add(None if use.shared else use.pod)
        families: dict[str, Metric] = {}
        saturated = GaugeMetricFamily("verbena_port_counter_saturated", "1 for a full counter.")
        unreadable = GaugeMetricFamily("verbena_port_counters_unreadable", "Counters that fail.")
        for name, reading in counters.readings.items():
            if not (device := inventory.devices.get(name)):
                continue
            adapter = poll.rails.get(rails.physical_function(device, inventory).id)
            labels = {"rail": adapter.rail if adapter else "", "device": name, "kind": device.kind}
            if self._pods:
                pod, *others = holders.get(name, [None])
                labels |= _pod_labels(None if others else pod)
            unreadable.add_sample(unreadable.name, labels, reading.unreadable)
            for port, file in reading.saturated:
                saturated.add_sample(
                    saturated.name, labels | {"port": str(port), "counter": file}, 1
                )
            for each in reading.series:
                metric = f"verbena_port_{each.metric}"
                if metric not in families:
                    text = f"{each.metric.replace('_', ' ').capitalize()}, by port."
                    families[metric] = Metric(metric, text, "counter")
                own = {**labels, "port": str(each.port), **each.labels}
                families[metric].add_sample(f"{metric}_total", own, each.value)
        yield from (*families.values(), saturated, unreadable)


def _rails(poll: Poll) -> Iterator[Metric]:
    labels = ["rail", "device"]
    up = GaugeMetricFamily("verbena_rail_up", "1 while the link is up.", labels=labels)
    rate = GaugeMetricFamily("verbena_rail_rate_bytes_per_second", "Its rate.", labels=labels)
    mtu = GaugeMetricFamily("verbena_rail_mtu_bytes", "Its interface's MTU.", labels=labels)
    pods = GaugeMetricFamily("verbena_rail_pods", "Pods that use the rail.", labels=labels)
    findings = GaugeMetricFamily(
        "verbena_rail_finding", "1 for each error or warning.", labels=[*labels, "code", "severity"]
    )
    for device, judged in poll.rails.items():
        own, link = [judged.rail, device], judged.link
        up.add_metric(own, link.fault is None)
        pods.add_metric(own, len({use.uid for use in poll.usage.by_adapter.get(device, ())}))
        if link.gbps:
            rate.add_metric(own, link.gbps * 1e9 / 8)
        if link.mtu:
            mtu.add_metric(own, link.mtu)
        for finding in judged.findings:
            if finding.severity != "info":
                findings.add_metric([*own, finding.code, finding.severity], 1)
    yield from (up, rate, mtu, pods, findings)


def _pods(poll: Poll) -> Metric:
    family = GaugeMetricFamily("verbena_rail_pod", "1 for each pod that uses the rail.")
    using: dict[tuple[str, str | None], Use] = {
        (judged.rail, use.pod): use
        for device, judged in poll.rails.items()
        for use in poll.usage.by_adapter.get(device, ())
        if use.pod
    }
    for (rail, pod), use in using.items():
        labels = {"rail": rail, "shared": str(use.shared).lower()} | _pod_labels(pod)
        family.add_sample(family.name, labels, 1)
    return family


def _pod_labels(pod: str | None) -> dict[str, str]:
    """Empty ones keep Prometheus from putting the agent's own pod there."""
    namespace, _, name = (pod or "").partition("/")
    return {"namespace": namespace, "pod": name}
