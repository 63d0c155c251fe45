"""Kubernetes' rules for extended resource names, which also keep them safe in paths."""

import re

from verbena.pools.config.fields import quote

_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]*[A-Za-z0-9])?")
# A resource must stay valid with "requests." before it, as a quota names it.
_MAX_PREFIX = 253 - len("requests.")
_MAX_NAME = 63


def prefix_problem(prefix: str) -> tuple[str, str] | None:
    """The message and fix, if kubelet would refuse `prefix`."""
    if len(prefix) > _MAX_PREFIX or not _SUBDOMAIN.fullmatch(prefix):
        return (
            f"The resource prefix {quote(prefix)} is not a DNS subdomain.",
            f"Use up to {_MAX_PREFIX} lower-case letters, digits, '-' and '.', as in example.com.",
        )
    if prefix.endswith("kubernetes.io") or prefix.startswith("requests."):
        return (
            f"Kubernetes reserves the resource prefix {quote(prefix)}.",
            "Use a domain of your own, such as example.com.",
        )
    return None


def name_problem(name: str) -> tuple[str, str] | None:
    """The message and fix, if kubelet would refuse `name`."""
    if len(name) <= _MAX_NAME and _NAME.fullmatch(name):
        return None
    prefix, _, rest = name.partition("/")
    if _NAME.fullmatch(rest[:_MAX_NAME]) and not prefix_problem(prefix):
        fix = f"Put {quote(prefix)} in resourcePrefix, and name the pool {quote(rest)}."
    else:
        fix = f"Use up to {_MAX_NAME} letters, digits, '_', '-' and '.', with no symbol at an end."
    return f"{quote(name)} is not a valid resource name.", fix
