"""What the agent's parts report as it happens."""


class Counts:
    """Drops it all, for an agent that serves no metrics. `Metrics` keeps it."""

    def allocated(self, resource: str, result: str) -> None:
        pass

    def cni_called(self, command: str, result: str) -> None:
        pass

    def dra_called(self, call: str, result: str) -> None:
        pass

    def scanned(self, seconds: float) -> None:
        pass

    def config_judged(self, is_valid: bool) -> None:
        pass
