"""Logs, metrics and probes, alike in every long-running process."""
