"""Kubernetes' structured-parameters allocator, as a library. See docs/allocator.md."""

from verbena.allocator.cluster import Cluster
from verbena.allocator.demand import Demand
from verbena.allocator.errors import AllocationError, MissingError, OutOfTimeError
from verbena.allocator.placement import Outcome, Placer
from verbena.allocator.reading import parse

__all__ = [
    "AllocationError",
    "Cluster",
    "Demand",
    "MissingError",
    "OutOfTimeError",
    "Outcome",
    "Placer",
    "parse",
]
