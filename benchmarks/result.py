"""One line of a benchmark's report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    unit: str
    limit: float  # For the ratio to the peer; without a peer, for the value itself
    peer: tuple[str, float] | None = None

    @property
    def figure(self) -> float:
        return self.value / self.peer[1] if self.peer else self.value

    @property
    def met(self) -> bool:
        return self.figure <= self.limit

    def __str__(self) -> str:
        text = f"{self.name}: {self.value:.3g} {self.unit}"
        if self.peer:
            text += f" = {self.figure:.2f} x {self.peer[0]} ({self.peer[1]:.3g} {self.unit})"
        return f"{text}; at most {self.limit:g}: {'ok' if self.met else 'MISSED'}"


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: SKIPPED, since {self.reason}"
