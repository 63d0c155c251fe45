"""Values that know where they were written.

Aliases share nodes, so treat them as read-only. They never form cycles, which lets the garbage
collector skip them.
"""

import re
from collections.abc import Callable
from typing import Literal

import msgspec

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_BOOLEANS = {
    spelling: value
    for word, value in (("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,19}")


class Scalar(msgspec.Struct, gc=False):
    """The writer's text. Only the caller knows whether `1017` is a number or a device ID."""

    file: str
    line: int
    text: str
    style: Literal["plain", "quoted", "literal"] = "plain"
    # The lines of a YAML string that folding has joined, to place what is embedded in it.
    unfolded: str | None = None

    @property
    def is_null(self) -> bool:
        return self.style == "plain" and self.text in _NULLS

    def data(self) -> str | int | bool | None:
        """Unquoted null, true, false and decimal integers are resolved; the rest stays text."""
        return resolve(self.text) if self.style == "plain" else self.text


def resolve(text: str) -> str | int | bool | None:
    """The value of an unquoted scalar."""
    if text in _NULLS:
        return None
    if _DECIMAL.fullmatch(text):
        return int(text)
    return _BOOLEANS.get(text, text)


class Sequence(msgspec.Struct, gc=False):
    file: str
    line: int
    items: list["Node"]

    def data(self) -> list[object]:
        return [item.data() for item in self.items]


class Mapping(msgspec.Struct, gc=False):
    file: str
    line: int
    entries: dict[str, "Node"]
    key_lines: dict[str, int]

    def text(self, key: str) -> str | None:
        """The text at `key`, if there is any."""
        node = self.entries.get(key)
        return node.text if isinstance(node, Scalar) and not node.is_null else None

    def data(self) -> dict[str, object]:
        return {key: node.data() for key, node in self.entries.items()}


Node = Scalar | Sequence | Mapping

# The parser calls it with each document, and with each entry of a list's `items`, as soon as that
# is read. The flag is true for an entry. If it returns true, the parser does not keep the node.
Sink = Callable[[Node, bool], bool]
