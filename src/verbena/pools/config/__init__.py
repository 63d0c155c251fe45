"""Reads pool configs, in every form that the older plugins and their operator take."""

from verbena.pools.config.load import load_config

__all__ = ["load_config"]
