"""A YAML dump, cut into its objects so that each can be read as plain data."""

import contextlib
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from verbena.documents.nodes import Mapping, Node, Sequence
from verbena.documents.origin import Origin
from verbena.documents.plain import Plain, UnsureError, is_list, is_single
from verbena.documents.yaml_blocks import Blocks, parse_alone

# libyaml forbids these, skips them, or takes them for line breaks.
_SPECIAL = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_PREAMBLE = re.compile(r"(?:(?:#.*)?\n)*+")
_SEPARATOR = "\n---\n"
_ITEMS = re.compile(r"((?:\w+: .*\n)*+)items:\n(?=( *)- )")
_LARGEST_OBJECT = 4 << 20  # More than etcd stores. It may be a list, too large to hold at once.


def quick_yaml(text: str, file: str, depth: int) -> Iterator[Plain | Node]:
    """What the careful parser would give its sink, until it raises UnsureError."""
    if "\x7f" in text or (not text.isascii() and _SPECIAL.search(text)):
        raise UnsureError
    return _Dump(text, file, depth).objects()


class _Dump:
    def __init__(self, text: str, file: str, depth: int) -> None:
        self._text, self._file, self._depth = text, file, depth
        self._blocks = Blocks()
        self._counted, self._line = 0, 1

    def objects(self) -> Iterator[Plain | Node]:
        text = self._text
        start = len("---\n") if text.startswith("---\n") else 0
        while start < len(text):
            end = text.find(_SEPARATOR, max(start - 1, 0)) + 1 or len(text)
            preamble = _PREAMBLE.match(text, start, end)
            assert preamble
            if head := _ITEMS.match(text, preamble.end(), end):
                yield from self._list(head, end)
            elif preamble.end() < end:
                yield self._document(preamble.end(), end)
            start = end + len("---\n")

    def _list(self, head: re.Match[str], end: int) -> Iterator[Plain | Node]:
        before, dash = self._envelope(head[1]), f"{head[2]}- "
        # The next line that is not blank, and is no deeper than the dashes
        boundary = re.compile(rf"\n(?!{head[2]} | *\n)")
        start = head.end()
        while self._text.startswith(dash, start, end):
            following = boundary.search(self._text, start, end)
            stop = following.end() if following else end
            yield self._item(start, stop, len(dash))
            start = stop
        after = self._envelope(self._text[start:end])
        if before.keys() & after.keys() or not is_list(before | after):
            raise UnsureError

    def _envelope(self, text: str) -> dict[str, Any]:
        """A list's own keys. As opaque ones they keep their nulls, so that all can be compared."""
        if len(text) > _LARGEST_OBJECT:
            raise UnsureError
        if not text:
            return {}
        data = self._blocks.mapping(text.removesuffix("\n"), 0, self._depth, opaque=True)
        if "items" in data:
            raise UnsureError
        return data

    def _item(self, start: int, end: int, column: int) -> Plain | Node:
        text, origin = self._part(start, end)
        node = partial(_item_node, text, origin, self._depth - 1)
        data = self._data(text[column:], column, self._depth - 2)
        return Plain(data, node) if data else node()

    def _document(self, start: int, end: int) -> Plain | Node:
        text, origin = self._part(start, end)
        node = partial(_document_node, text, origin, self._depth)
        data = self._data(text, 0, self._depth)
        return Plain(data, node) if data else node()

    def _part(self, start: int, end: int) -> tuple[str, Origin]:
        if end - start > _LARGEST_OBJECT:
            raise UnsureError
        self._line += self._text.count("\n", self._counted, start)
        self._counted = start
        return self._text[start:end], Origin(self._file, self._line)

    def _data(self, text: str, column: int, depth: int) -> dict[str, Any] | None:
        with contextlib.suppress(UnsureError):
            if text.endswith("\n"):
                data = self._blocks.mapping(text[:-1], column, depth)
                return data if is_single(data) else None
        return None


def _item_node(text: str, origin: Origin, depth: int) -> Node:
    node = parse_alone(text, origin, depth)
    if not isinstance(node, Sequence) or len(node.items) != 1:
        raise UnsureError
    (item,) = node.items
    if not isinstance(item, Mapping) or "kind" not in item.entries:  # The list gives it one.
        raise UnsureError
    return item


def _document_node(text: str, origin: Origin, depth: int) -> Node:
    node = parse_alone(text, origin, depth)
    # Given a sink, the parser would have passed on the items first.
    if not isinstance(node, Mapping) or isinstance(node.entries.get("items"), Sequence | Mapping):
        raise UnsureError
    return node
