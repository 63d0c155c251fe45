"""What can go wrong in a lab."""


class LabError(Exception):
    """A step failed; the message says which, and why."""


class Unavailable(LabError):
    """This machine lacks something that the lab needs."""


class Timeout(LabError):
    """Something that was waited for did not happen."""
