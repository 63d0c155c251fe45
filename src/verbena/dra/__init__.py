"""The DRA driver."""

DRIVER = "verbena.dev"
SOCKET = f"{DRIVER}-reg.sock"


class ClaimError(Exception):
    """One claim cannot be served. The message reaches its pod's events."""
