"""The only code that talks to a subnet manager: opensm or UFM."""


class SubnetError(Exception):
    """The subnet manager does not have the change, or may not. The message holds no credential."""
