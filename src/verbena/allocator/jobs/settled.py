"""The values that a job's pods have already, which the rest must get too."""

from collections.abc import Iterable, Iterator

from verbena.allocator.cluster import Cluster
from verbena.allocator.jobs.narrowing import undivided
from verbena.allocator.jobs.same import RequestName, Values
from verbena.allocator.objects import Allocation
from verbena.allocator.pods import Pod


def held_values(
    cluster: Cluster, pods: Iterable[Pod], attribute: str
) -> Iterator[tuple[RequestName, Values]]:
    """Of each allocated request, unless one of its devices is no longer published."""
    for pod in pods:
        for use in pod.claims:
            if allocation := cluster.allocation(f"{pod.namespace}/{use.claim}"):
                for request, values in _of_requests(cluster, allocation, attribute):
                    yield (use.name, request), values


def _of_requests(
    cluster: Cluster, allocation: Allocation, attribute: str
) -> Iterator[tuple[str, Values]]:
    found: dict[str, list[dict[str, str] | None]] = {}
    for result in allocation.result.get("devices", {}).get("results", ()):
        device = cluster.device((result["driver"], result["pool"]), result["device"])
        request = str(result.get("request", "")).partition("/")[0]
        found.setdefault(undivided(request), []).append(device.traits if device else None)
    for request, devices in found.items():
        if None not in devices:
            values = (traits.get(attribute) for traits in devices if traits)
            yield request, Values.of(values)
