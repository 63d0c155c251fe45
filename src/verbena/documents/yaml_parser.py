"""YAML, built from libyaml's events.

PyYAML's own composer recurses in C, so deep nesting crashes the process, and its resolvers read
`0000:18:00.1` as a float. Taking events one by one lets every limit stop the parser at once.
"""

import re
from collections.abc import Callable
from typing import Any

import yaml

from verbena.documents.limits import Limits
from verbena.documents.nodes import Mapping, Node, Scalar, Sequence, Sink
from verbena.documents.origin import (
    SMART_QUOTES,
    Origin,
    excerpt,
    put,
    refusal,
    smart_quotes,
    too_deep,
)
from verbena.documents.yaml_errors import explain
from verbena.findings import InputError

_CORE = "tag:yaml.org,2002:"
_TAGS = {"!", *(_CORE + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}
# A long string counts as several values, or aliases of one could stand for gigabytes.
_CHARACTERS_PER_VALUE = 64
_SMART_KEY = re.compile(f"[{SMART_QUOTES}][ -~]+[{SMART_QUOTES}]")
_FOLDING_COLUMN = 80  # Programs that write YAML fold a value only beyond it.


class YamlParser:
    def __init__(
        self, text: str, origin: Origin, limits: Limits, aliased: int, sink: Sink | None = None
    ) -> None:
        self.aliased = aliased  # Carried from text to text, so that many small ones add up
        self._text = text
        self._origin = origin
        self._file = origin.file
        self._limits = limits
        self._anchors: dict[str, Node | None] = {}  # None until its value is complete
        self._sink = sink
        self._in_items = False
        self._next: Callable[[], Any]

    def documents(self) -> list[Node]:
        found = []
        try:
            self._next = yaml.CBaseLoader(self._text).get_event
            while (event := self._next()) is not None:
                if type(event) is yaml.DocumentStartEvent:
                    self._anchors.clear()
                    self._in_items = False
                    node = self._node(self._next(), 1, in_flow=False)
                    found += [] if self._sink and self._sink(node, False) else [node]
        except yaml.YAMLError as error:
            raise explain(error, self._text, self._origin, self._limits.depth) from error
        return found

    def _node(self, event: Any, depth: int, in_flow: bool) -> Node:
        kind = type(event)
        line = self._origin.first + event.start_mark.line * self._origin.step
        if kind is yaml.AliasEvent:
            return self._alias(event.anchor, line, depth)
        if event.tag is not None and event.tag not in _TAGS:
            message = f"The tag {excerpt(event.tag.replace(_CORE, '!!'))} is not supported."
            raise self._error(line, message, "Write the value itself, or quote it.")
        node: Node
        if kind is yaml.ScalarEvent:
            node = self._scalar(event, line, in_flow)
        else:
            if depth > self._limits.depth:
                raise too_deep(self._file, line, self._limits.depth)
            if event.anchor:
                self._anchors[event.anchor] = None
            build = self._mapping if kind is yaml.MappingStartEvent else self._sequence
            node = build(line, depth + 1, event.flow_style)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, line: int, in_flow: bool) -> Scalar:
        text, style = event.value, event.style
        if style == "|":
            return Scalar(self._file, line, text, "literal")
        folded = event.end_mark.line != event.start_mark.line
        if style or event.tag == _CORE + "str":
            unfolded = self._unfolded(event) if folded else None
            return Scalar(self._file, line, text, "quoted", unfolded)
        if folded and in_flow and self._lacks_comma(event):
            message = f"A comma seems to be missing: two lines are read as {excerpt(text)}."
            raise self._error(line, message, "Add the comma, or quote the value if it is one.")
        return Scalar(self._file, line, text)

    def _lacks_comma(self, event: Any) -> bool:
        """Whether a value in brackets is one word on each line, and was not folded for length."""
        rows = self._text[event.start_mark.index : event.end_mark.index].split("\n")
        is_short = event.start_mark.column + len(rows[0]) < _FOLDING_COLUMN
        return is_short and len(rows) > 1 and not any(" " in row.strip() for row in rows)

    def _unfolded(self, event: Any) -> str | None:
        source = self._text[event.start_mark.index : event.end_mark.index]
        if event.style == "'" and source.startswith("'"):
            return source[1:-1].replace("''", "'")
        if event.style == ">":
            return "\n" + source.partition("\n")[2]
        return None

    def _sequence(self, line: int, depth: int, flow: bool) -> Sequence:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            item = self._node(event, depth, flow)
            if not (depth == 3 and self._in_items and self._sink and self._sink(item, True)):
                items.append(item)
        return Sequence(self._file, line, items)

    def _mapping(self, line: int, depth: int, flow: bool) -> Mapping:
        node = Mapping(self._file, line, {}, {})
        merged: list[Node] = []
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._node(event, depth, flow)
            if not isinstance(key, Scalar):
                message = "A list or mapping stands where a key should be."
                fix = "Remove a doubled bracket. If this is a template, render it first."
                raise self._error(key.line, message, fix)
            if key.style == "plain" and _SMART_KEY.fullmatch(key.text):
                raise smart_quotes(self._file, key.line)
            if depth == 2:
                self._in_items = key.text == "items"
            value = self._node(self._next(), depth, flow)
            if key.text == "<<" and key.style == "plain":
                merged += value.items if isinstance(value, Sequence) else [value]
            else:
                put(node, key.text, key.line, value, self._origin)
        for source in merged:
            if not isinstance(source, Mapping):
                raise self._error(source.line, "'<<' merges only mappings.", "Write '<<: *name'.")
            for name, value in source.entries.items():
                node.entries.setdefault(name, value)
                node.key_lines.setdefault(name, source.key_lines[name])
        return node

    def _alias(self, name: str, line: int, depth: int) -> Node:
        if name not in self._anchors:
            message = f"The alias {excerpt('*' + name)} has no anchor above it in this document."
            raise self._error(line, message, "Define the anchor with '&', or quote the value.")
        node = self._anchors[name]
        if node is None:
            message = f"The alias {excerpt('*' + name)} is inside its own anchor, so it never ends."
            raise refusal("limit", self._file, line, message, "Write the value out.")
        self._count(node, line, depth)
        return node

    def _count(self, node: Node, line: int, depth: int) -> None:
        """Charge for walking `node` once more, as its readers will."""
        self.aliased += 1
        if isinstance(node, Scalar):
            self.aliased += len(node.text) // _CHARACTERS_PER_VALUE
        elif depth > self._limits.depth:
            raise too_deep(self._file, line, self._limits.depth)
        elif isinstance(node, Sequence):
            for item in node.items:
                self._count(item, line, depth + 1)
        else:
            for key, value in node.entries.items():
                self.aliased += len(key) // _CHARACTERS_PER_VALUE
                self._count(value, line, depth + 1)
        if self.aliased > self._limits.aliased:
            message = f"Aliases expand to more than {self._limits.aliased:,} values."
            raise refusal("limit", self._file, line, message, "Use fewer aliases of aliases.")

    def _error(self, line: int, message: str, fix: str) -> InputError:
        return refusal("syntax", self._file, line, message, fix)
