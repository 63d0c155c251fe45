"""The DRA driver."""

DRIVER = "verbena.dev"


class ClaimError(Exception):
    """One claim cannot be served. The message reaches its pod's events."""
