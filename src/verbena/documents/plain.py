"""Objects as plain data, which is far cheaper to make than nodes."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from verbena.documents.nodes import Node, Scalar, Sequence

OPAQUE = ("parameters", "vendorParameters")  # A driver's own, and kept as they are
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][+-]?[0-9]{1,2})?")


class Plain(NamedTuple):
    """An object from a file. Objects may share parts of their data, so treat it as read-only."""

    data: dict[str, Any]  # Equal to `data_of(node())`
    node: Callable[[], Node]  # Parses it again, for when a line is needed


class UnsureError(Exception):
    """A quick reader met text that only the careful parser may accept or refuse."""


def data_of(node: Node, opaque: bool = False) -> object:
    """To the API server, a null is as good as an absent key."""
    if isinstance(node, Scalar):
        is_float = opaque and node.style == "plain" and _FLOAT.fullmatch(node.text)
        return float(node.text) if is_float else node.data()
    if isinstance(node, Sequence):
        return [data_of(item, opaque) for item in node.items]
    pairs = ((key, data_of(value, opaque or key in OPAQUE)) for key, value in node.entries.items())
    return {key: value for key, value in pairs if opaque or value is not None}


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            k: v if k in OPAQUE else without_nulls(v) for k, v in value.items() if v is not None
        }
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def is_list(data: dict[str, Any]) -> bool:
    kind = data.get("kind")
    return isinstance(kind, str) and kind.endswith("List")


def is_single(data: dict[str, Any]) -> bool:
    """Whether it is one object with a kind of its own, and so needs no unpacking."""
    return "kind" in data and "items" not in data
