"""The ways in which an allocation ends other than with devices or a plain no."""

from typing import Literal

Verdict = Literal["fits", "no-fit", "error", "unknown"]


class AllocationError(Exception):
    """The scheduler would abort the pod's whole attempt. The message names the cause and a fix."""


class OutOfTimeError(Exception):
    """The search ran past its budget, so the claims may fit or not."""


class UndecidedError(OutOfTimeError):
    """A selector is beyond a limit of Verbena's, which more time would not lift."""


class MissingError(Exception):
    """The claim refers to an object that does not exist, so its pod waits."""


def verdict_of(
    error: MissingError | AllocationError | OutOfTimeError, late: str
) -> tuple[Verdict, list[str]]:
    """With its reasons. `late` is the reason if more time could have helped."""
    if isinstance(error, MissingError):
        return "no-fit", [str(error)]
    if isinstance(error, AllocationError):
        return "error", [str(error)]
    return "unknown", [str(error) if isinstance(error, UndecidedError) else late]
