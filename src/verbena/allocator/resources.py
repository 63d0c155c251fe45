"""What kubelet counts for a node: CPU, memory, pods, and the resources of device plugins."""

import sys
from collections import Counter, defaultdict
from collections.abc import Container, Mapping

from verbena.allocator.nodes import Node
from verbena.allocator.objects import DeviceClass
from verbena.allocator.quantity import ONE, format_quantity
from verbena.findings import nearest

Requests = tuple[tuple[str, int], ...]  # By name, in billionths

CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"

_MOST_SHAPES = 256


def is_extended(resource: str) -> bool:
    return "/" in resource


def class_for(resource: str, classes: Mapping[str, DeviceClass]) -> str | None:
    """The DeviceClass that serves an extended resource on nodes where no device plugin does."""
    if resource.startswith(CLASS_PREFIX):
        return resource.removeprefix(CLASS_PREFIX)
    return next((c.name for c in classes.values() if c.extended_resource == resource), None)


class Room:
    """What pods have taken of each node. It is good until the nodes or classes change."""

    def __init__(self) -> None:
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._changes: list[str] = []
        # For each shape of requests: why nodes lack room, and how many changes that knows of
        self._known: dict[Requests, tuple[dict[str, str], int]] = {}

    def take(self, node: str, requests: Requests) -> None:
        self._used[node].update(dict(requests))
        self._changes.append(node)

    def used(self, node: str, resource: str) -> int:
        return self._used[node][resource]

    def busy(self, node: str) -> bool:
        """Whether a pod there has a device plugin's resource."""
        return any(map(is_extended, self._used.get(node, ())))

    def copies(
        self, node: Node, requests: Requests, beside: Mapping[str, int], through_dra: Container[str]
    ) -> int:
        """How many pods with these requests fit, once `beside` is taken too."""
        most = sys.maxsize
        for resource, wanted in requests if node.allocatable else ():
            have = node.allocatable.get(resource, 0 if is_extended(resource) else None)
            if wanted and have is not None and (have or resource not in through_dra):
                free = have - self.used(node.name, resource) - beside.get(resource, 0)
                most = min(most, max(free, 0) // wanted)
        return most

    def copy(self) -> "Room":
        room = Room()
        room._used.update((node, used.copy()) for node, used in self._used.items())
        return room

    def forget_answers(self) -> None:
        self._known.clear()

    def objections(
        self, requests: Requests, nodes: Mapping[str, Node], through_dra: frozenset[str]
    ) -> dict[str, str]:
        """By node. `through_dra` are the resources that a node may lack, since claims get them."""
        if len(self._known) > _MOST_SHAPES:
            self._known.clear()
        found, seen = self._known.get(requests, ({}, None))
        for name in nodes if seen is None else self._changes[seen:]:
            if name in nodes and (why := self._objection(nodes[name], requests, through_dra)):
                found[name] = why
        self._known[requests] = found, len(self._changes)
        return found

    def _objection(self, node: Node, requests: Requests, through_dra: frozenset[str]) -> str | None:
        if not node.allocatable:
            return None
        for resource, wanted in requests:
            have = node.allocatable.get(resource)
            if not have and resource in through_dra:
                continue
            if have is None and is_extended(resource):
                guess = nearest(resource, node.allocatable, 0.9)
                return f"the node has no {resource}" + (f", though it has {guess}" if guess else "")
            if have is None:
                continue
            free = max(have - self.used(node.name, resource), 0)
            if wanted > free:
                if resource == "pods":
                    return f"the node already has its limit of {have // ONE} pods"
                return (
                    f"the pod needs {format_quantity(wanted)} of {resource}, and the node has "
                    f"{format_quantity(free)} free of {format_quantity(have)}"
                )
        return None
