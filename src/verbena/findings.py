"""The one type for problems, whoever finds them and wherever they are shown."""

import difflib
from collections.abc import Iterable
from typing import Literal

import msgspec

Severity = Literal["error", "warning", "info"]

_RANK = {"error": 0, "warning": 1, "info": 2}


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    """A problem with its cause (`message`) and remedy (`fix`). Encodes as the JSON output."""

    code: str
    severity: Severity
    subject: str
    message: str
    fix: str
    file: str | None = None
    line: int | None = None
    evidence: str | None = None  # Another program's own words

    @property
    def place(self) -> str:
        """`file:line`, as much of it as is known."""
        return ":".join(str(part) for part in (self.file, self.line) if part is not None)

    def __str__(self) -> str:
        parts = [self.place, self.subject if self.subject != self.file else "", self.message]
        return f"{': '.join(filter(None, parts))} Fix: {self.fix}"


class InputError(Exception):
    """The user's input cannot be used. Commands print the findings and exit with status 2."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("\n".join(map(str, findings)))
        self.findings = findings


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Order by severity, otherwise as given, without repeats."""
    return sorted(dict.fromkeys(findings), key=lambda finding: _RANK[finding.severity])


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known word that `word` is most likely a misspelling of."""
    by_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(word.lower(), by_case, n=1, cutoff=cutoff)
    return by_case[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str], otherwise: str) -> str:
    """The fix for a word that is not known: the nearest that is, or else `otherwise`."""
    guess = nearest(word, known)
    return f"Did you mean {guess}?" if guess else otherwise
