"""A JSON dump's objects as plain data, read by the standard library where it is strict JSON."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from verbena.documents.json_parser import parse_json
from verbena.documents.nodes import Node, resolve
from verbena.documents.origin import Origin
from verbena.documents.plain import Plain, UnsureError, is_list, is_single, without_nulls
from verbena.findings import InputError

_GAP = r"[ \t\n]*+"
_WORD = rf'{_GAP}"[\w./-]*+"{_GAP}'
_ITEMS = re.compile(rf'\{{(?:{_WORD}:{_WORD},)*+{_GAP}"items"{_GAP}:{_GAP}\[{_GAP}')
_COMMA = re.compile(rf"{_GAP},{_GAP}")
_SPACE = re.compile(_GAP)
_SURROGATE = re.compile(r"\\u[dD]")
_LONGEST_TAIL = 4096


class _Odd:
    """Stands for a value that the careful parser reads in a way of its own."""

    def __init__(self, text: str = "") -> None:
        pass


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _Odd:
    data = dict(pairs)
    return data if len(data) == len(pairs) else _Odd()


_DECODER = json.JSONDecoder(
    object_pairs_hook=_mapping,
    parse_int=resolve,
    parse_float=_Odd,
    parse_constant=_Odd,
)


def quick_json(text: str, file: str, depth: int) -> Iterator[Plain | Node]:
    """What the careful parser would give its sink, until it raises UnsureError."""
    counted, line = 0, 1
    position = _after_space(text, 0)
    while position < len(text):
        if not (head := _ITEMS.match(text, position)):
            raise UnsureError
        _envelope(head[0] + "]}", depth)
        position = head.end()
        while not text.startswith("]", position):
            data, end = _decode(text, position)
            line, counted = line + text.count("\n", counted, position), position
            yield _item(data, text[position:end], Origin(file, line), depth - 2)
            if not (comma := _COMMA.match(text, end)):
                position = _after_space(text, end)
                break
            position = comma.end()
        if not text.startswith("]", position):
            raise UnsureError
        envelope, length = _envelope(head[0] + text[position : position + _LONGEST_TAIL], depth)
        if not is_list(envelope):
            raise UnsureError
        position = _after_space(text, position + length - len(head[0]))


def _envelope(text: str, depth: int) -> tuple[dict[str, Any], int]:
    """A list without its items, and where it ends."""
    data, end = _decode(text, 0)
    if _Odd in _types(data, depth) or _SURROGATE.search(text, 0, end):
        raise UnsureError
    return data, end


def _item(data: Any, text: str, origin: Origin, depth: int) -> Plain | Node:
    if not isinstance(data, dict) or "kind" not in data:
        raise UnsureError
    node, types = partial(_node, text, origin, depth), _types(data, depth)
    if _Odd in types or not is_single(data) or ("\\" in text and _SURROGATE.search(text)):
        return node()
    return Plain(without_nulls(data) if type(None) in types else data, node)


def _types(data: object, depth: int) -> set[type]:
    """Of all the values in it. Raises UnsureError if it nests deeper than `depth`."""
    types: set[type] = set()
    level: list[Any] = [data]
    for _ in range(depth + 1):
        types.update(map(type, level))
        mappings = [each for each in level if type(each) is dict]
        lists = [each for each in level if type(each) is list]
        if not mappings and not lists:
            return types
        level = [value for values in (*map(dict.values, mappings), *lists) for value in values]
    raise UnsureError


def _decode(text: str, position: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, position)
    except (ValueError, RecursionError) as error:
        raise UnsureError from error


def _node(text: str, origin: Origin, depth: int) -> Node:
    try:
        return parse_json(text, origin, depth, [])[0]
    except InputError as error:
        raise UnsureError from error


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    assert space
    return space.end()
