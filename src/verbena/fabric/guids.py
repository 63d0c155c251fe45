"""GUIDs, and sets of them that may span a range of 2**56."""

import bisect
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Self

Span = tuple[int, int]  # The first GUID, and the one after the last

_ALL_ONES = 2**64 - 1
_SPELLINGS = re.compile(
    r"[0-9a-f]{2}(:[0-9a-f]{2}){7}|[0-9a-f]{2}(-[0-9a-f]{2}){7}"
    r"|[0-9a-f]{4}([:.][0-9a-f]{4}){3}|(0x)?[0-9a-f]{16}"
)


def parse_guid(value: object) -> int | None:
    """None unless it is a GUID that a port may have: neither zero nor all ones."""
    text = value.strip().lower() if isinstance(value, str) else ""
    guid = int(re.sub("[:.-]", "", text), 16) if _SPELLINGS.fullmatch(text) else 0
    return guid if 0 < guid < _ALL_ONES else None


def format_guid(guid: int) -> str:
    return guid.to_bytes(8).hex(":")


class GuidSet:
    """Immutable. Its costs go by the number of spans, not of GUIDs."""

    __slots__ = ("spans",)

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        merged: list[Span] = []
        for start, stop in sorted(spans):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(stop, merged[-1][1])
            elif start < stop:
                merged.append((start, stop))
        self.spans = tuple(merged)

    @classmethod
    def of(cls, guids: Iterable[int]) -> Self:
        spans: list[Span] = []
        start = stop = 0
        for guid in sorted(guids):
            if guid > stop:
                spans.append((start, stop))
                start = guid
            stop = guid + 1
        return cls([*spans, (start, stop)])

    @classmethod
    def decode(cls, text: str) -> Self:
        """Raises ValueError."""
        spans, stop = [], 0
        for item in text.split(",") if text else ():
            gap, _, length = item.partition("+")
            start = stop + int(gap, 16)
            if start < stop or not start < (stop := start + int(length or "1", 16)) <= _ALL_ONES:
                raise ValueError(f"{item[:40]!r} is not a span of GUIDs")
            spans.append((start, stop))
        return cls(spans)

    def encode(self) -> str:
        """Each span as `gap+length` in hex, since a ConfigMap holds only 1 MiB."""
        items, previous = [], 0
        for start, stop in self.spans:
            items.append(f"{start - previous:x}+{stop - start:x}".removesuffix("+1"))
            previous = stop
        return ",".join(items)

    @property
    def size(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    def upward(self, count: int, start: int) -> "GuidSet":
        """Up to `count` GUIDs from `start` on, wrapping around at the end."""
        before = self & GuidSet([(0, start)])
        taken = []
        for first, stop in (*(self - before).spans, *before.spans):
            if count <= 0:
                break
            taken.append((first, min(stop, first + count)))
            count -= stop - first
        return GuidSet(taken)

    def longest(self, spans: int) -> "GuidSet":
        return GuidSet(sorted(self.spans, key=lambda span: span[0] - span[1])[: max(spans, 0)])

    def __or__(self, other: "GuidSet") -> "GuidSet":
        return GuidSet(self.spans + other.spans)

    def __and__(self, other: "GuidSet") -> "GuidSet":
        return self - (self - other)

    def __sub__(self, other: "GuidSet") -> "GuidSet":
        left, holes = [], other.spans
        for start, stop in self.spans:
            index = bisect.bisect_right(holes, start, key=lambda hole: hole[1])
            while index < len(holes) and holes[index][0] < stop:
                left.append((start, holes[index][0]))
                start = holes[index][1]
                index += 1
            left.append((start, stop))
        return GuidSet(span for span in left if span[0] < span[1])

    def __contains__(self, guid: int) -> bool:
        index = bisect.bisect_right(self.spans, guid, key=lambda span: span[1])
        return index < len(self.spans) and self.spans[index][0] <= guid

    def __iter__(self) -> Iterator[int]:
        return (guid for span in self.spans for guid in range(*span))

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GuidSet) and self.spans == other.spans

    def __hash__(self) -> int:
        return hash(self.spans)

    def __repr__(self) -> str:
        return ", ".join(f"{format_guid(a)} to {format_guid(b - 1)}" for a, b in self.spans)


def derived_range(cluster: str) -> GuidSet:
    """2**24 locally administered GUIDs, clear of the low ones that ib-kubernetes starts with."""
    prefix = int.from_bytes(hashlib.sha256(cluster.encode()).digest()[:4]) or 1
    start = 0x02 << 56 | prefix << 24
    return GuidSet([(start, start + 2**24)])
