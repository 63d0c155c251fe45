"""The error of attaching a pod to a network, with the CNI specification's codes."""

import enum


class Code(enum.IntEnum):
    INCOMPATIBLE_VERSION = 1
    UNKNOWN_CONTAINER = 3
    INVALID_ENVIRONMENT = 4
    IO = 5
    UNDECODABLE = 6
    INVALID_CONFIG = 7
    INVALID_NETNS = 8
    TRY_AGAIN = 11
    UNAVAILABLE = 50
    DEGRADED = 51
    FAILED = 999  # The reference plugins' code for any other failure


class CniError(Exception):
    """`message` is the cause, and `details` the remedy. An IPAM plugin's code may be its own."""

    def __init__(self, code: int, message: str, details: str = "") -> None:
        super().__init__(f"{message}; {details}" if details else message)
        self.code = code
        self.message = message
        self.details = details
