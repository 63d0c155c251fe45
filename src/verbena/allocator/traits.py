"""A device's attributes and capacities, as one flat mapping of strings.

A value starts with a letter for its type, so that equal strings mean equal type and value, as
constraints demand. A list has a capital letter, and its elements in JSON.
"""

import json
import re
from collections.abc import Mapping, Sequence

BOOL, INT, STRING, VERSION, QUANTITY = "bisvq"

# Keys other than an attribute's `domain/identifier`
DRIVER, SHARED = "@driver", "@shared"
CAPACITY = "#"  # Goes before a capacity's name
PRESENT = "+"  # Goes before a domain, with or without CAPACITY, that has any name in it

_NUMBER = "(0|[1-9][0-9]{0,17})"
_WORD = "(?:0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_WORD}(?:\.{_WORD})*))?(?:\+[0-9A-Za-z.-]+)?"
)

Version = tuple[int, int, int, bool, tuple[tuple[bool, int, str], ...]]


def encode(kind: str, value: object) -> str:
    if isinstance(value, list):
        return kind.upper() + json.dumps([encode(kind, each) for each in value])
    return kind + (str(value).lower() if kind == BOOL else str(value))


class Table:
    """The traits of some devices."""

    def __init__(self, rows: Sequence[Mapping[str, str]]) -> None:
        self.rows = rows
        self._columns: dict[str, tuple[str | None, ...]] = {}

    def column(self, key: str) -> tuple[str | None, ...]:
        if key not in self._columns:
            self._columns[key] = tuple([row.get(key) for row in self.rows])
        return self._columns[key]


def elements(trait: str) -> list[str]:
    """A single value counts as a list of one."""
    found: list[str] = json.loads(trait[1:]) if trait[0].isupper() else [trait]
    return found


def parse_version(text: str) -> Version:
    """A value that sorts by semver's precedence. Raises ValueError."""
    match = _SEMVER.fullmatch(text[:256])
    if not match:
        raise ValueError(f"{text[:40]!r} is not a semantic version, such as 1.2.3")
    words = match[4].split(".") if match[4] else []
    release = tuple((False, int(w), "") if w.isdecimal() else (True, 0, w) for w in words)
    return int(match[1]), int(match[2]), int(match[3]), not words, release
