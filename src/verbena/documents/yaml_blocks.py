"""Block-style YAML as plain data, found by splitting the text at its indentation.

A dump repeats most of its blocks, so each is looked up by its text before it is read. Only the
simplest scalars are read here. Any other entry goes to the careful parser on its own, which fails
if a split cut through a value or a line is out of place.

A block's text starts at its first key or value, and lacks its last line break.
"""

import re
from collections import defaultdict
from functools import cache
from typing import Any

from verbena.documents.limits import Limits
from verbena.documents.nodes import Mapping, Node, Scalar, Sequence, resolve
from verbena.documents.origin import Origin
from verbena.documents.plain import OPAQUE, UnsureError, data_of
from verbena.documents.yaml_parser import YamlParser
from verbena.findings import InputError

_WORD = r"[A-Za-z0-9_./][!-~]{0,255}"
_KEY = re.compile(rf"({_WORD}):(?: |\n( *)|\Z)")
_SCALAR = re.compile(rf"""({_WORD}(?<!:)(?: {_WORD}(?<!:))*+)|"([ !#-\[\]-~]*)"|'([ -&(-~]*)'""")
# A device's attribute. Those with IDs never repeat, and so are worth a short cut.
_TYPED = re.compile(rf"({_WORD}):\n( ++)(string|int): ({_WORD})(?<!:)")
_LONGEST_KEPT, _MOST_KEPT = 4096, 1 << 20  # Characters of one entry, and of all

# A block's column, how many lists and mappings may nest from it on, and whether it is opaque
_Place = tuple[int, int, bool]


def parse_alone(text: str, origin: Origin, depth: int) -> Node:
    """A part of a file as one document. Its faults and aliases are for the whole file to judge."""
    try:
        documents = YamlParser(text, origin, Limits(depth=depth, aliased=0), 0).documents()
    except InputError as error:
        raise UnsureError from error
    if len(documents) != 1:
        raise UnsureError
    return documents[0]


class Blocks:
    def __init__(self) -> None:
        self._known: defaultdict[_Place, dict[str, tuple[str, Any]]] = defaultdict(dict)
        self._kept = 0

    def mapping(self, text: str, column: int, depth: int, opaque: bool = False) -> dict[str, Any]:
        """Raises UnsureError."""
        if depth < 1:
            raise UnsureError
        known = self._known[column, depth, opaque]
        entries = _before_keys(column).split(text) if "\n" in text else [text]
        data = {}
        for entry in entries:
            found = known.get(entry)
            if found is None:
                found = self._entry(entry, column, depth, opaque)
                if len(entry) <= _LONGEST_KEPT:
                    known[entry] = found
                    self._kept += len(entry)
            key, value = found
            data[key] = value
        if self._kept > _MOST_KEPT:
            self._known.clear()
            self._kept = 0
        if len(data) != len(entries):  # A repeated key
            raise UnsureError
        if not opaque and None in data.values():
            return {key: value for key, value in data.items() if value is not None}
        return data

    def _entry(self, text: str, column: int, depth: int, opaque: bool) -> tuple[str, Any]:
        if (typed := _TYPED.fullmatch(text)) and depth > 1 and not opaque:
            key, indent, kind, word = typed.groups()
            if len(indent) > column and key not in OPAQUE and (value := resolve(word)) is not None:
                return key, {kind: value}
        if not (start := _KEY.match(text)):
            raise UnsureError
        key, indent = start.groups()
        rest, opaque = text[start.end() :], opaque or key in OPAQUE
        if indent is None:
            if scalar := _SCALAR.fullmatch(rest):
                return key, _scalar(scalar, opaque)
        elif len(indent) >= column and rest.startswith("- "):
            return key, self._sequence(rest, len(indent), depth - 1, opaque)
        elif len(indent) > column and _KEY.match(rest):
            return key, self.mapping(rest, len(indent), depth - 1, opaque)
        node = _parse_block(text, column, depth)
        if not isinstance(node, Mapping) or list(node.entries) != [key]:
            raise UnsureError
        return key, data_of(node.entries[key], opaque)

    def _sequence(self, text: str, column: int, depth: int, opaque: bool) -> list[object]:
        if depth < 1:
            raise UnsureError
        items = text[2:].split(f"\n{' ' * column}- ")
        return [self._item(item, column, depth, opaque) for item in items]

    def _item(self, text: str, column: int, depth: int, opaque: bool) -> object:
        if _KEY.match(text):
            return self.mapping(text, column + 2, depth - 1, opaque)
        if scalar := _SCALAR.fullmatch(text):
            return _scalar(scalar, opaque)
        node = _parse_block(f"- {text}", column, depth)
        if not isinstance(node, Sequence) or len(node.items) != 1:
            raise UnsureError
        return data_of(node.items[0], opaque)


@cache
def _before_keys(column: int) -> re.Pattern[str]:
    """A list's dashes may be in the same column as its key."""
    return re.compile(f"\n{' ' * column}(?=[^ \n-])")


def _scalar(match: re.Match[str], opaque: bool) -> object:
    plain, double_quoted, single_quoted = match.groups()
    if plain:
        return data_of(Scalar("", 0, plain), opaque) if opaque else resolve(plain)
    return double_quoted or single_quoted or ""


def _parse_block(text: str, column: int, depth: int) -> Node:
    return parse_alone(f"{' ' * column}{text}\n", Origin(""), depth)
