"""Turns a short description of a server into the files that its kernel would show."""

from verbena.demo.simulation.host import SimulatedHost, simulate
from verbena.demo.simulation.loading import shipped_hosts

__all__ = ["SimulatedHost", "shipped_hosts", "simulate"]
