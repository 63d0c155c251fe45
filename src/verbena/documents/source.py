"""One Kubernetes object as it was given, and errors that point into it."""

import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable
from collections.abc import Sequence as Path
from functools import cache, cached_property
from typing import Any, NoReturn, TypeVar

import msgspec
import msgspec.inspect

from verbena.documents.nodes import Mapping, Node, Sequence
from verbena.documents.origin import SMART_QUOTES, smart_quotes
from verbena.documents.plain import Plain, data_of, without_nulls
from verbena.findings import Finding, InputError, nearest

T = TypeVar("T")
Step = str | int

NOT_AN_OBJECT = "Give it apiVersion and kind. From kubectl, save the output of `get -o yaml`."

_WORDS = {
    "str": "a string",
    "int": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
}


class Source:
    def __init__(self, document: Node | Plain | dict[str, Any], warnings: list[Finding]) -> None:
        self._document = None if isinstance(document, dict) else document
        self._warnings = warnings
        if isinstance(document, dict):
            data = without_nulls(document)
        else:
            data = document.data if isinstance(document, Plain) else data_of(document)
        self.data: dict[str, Any] = data if isinstance(data, dict) else {}
        metadata = self.data.get("metadata")
        self.metadata: dict[str, Any] = metadata if isinstance(metadata, dict) else {}
        self.kind = str(self.data.get("kind", ""))
        self.group, _, self.version = str(self.data.get("apiVersion", "")).rpartition("/")
        self.namespace = str(self.metadata.get("namespace") or "default")
        # Or an unknown kind would be skipped, and a name would match nothing.
        for path, text in (
            (("kind",), self.kind),
            (("apiVersion",), self.group or self.version),
            (("metadata", "name"), str(self.metadata.get("name"))),
            (("metadata", "namespace"), self.namespace),
        ):
            if text.startswith(tuple(SMART_QUOTES)) and self._node:
                raise smart_quotes(self._node.file, self._line(path))

    @cached_property
    def _node(self) -> Node | None:
        return self._document.node() if isinstance(self._document, Plain) else self._document

    @property
    def name(self) -> str:
        name = self.metadata.get("name")
        if name is None and (prefix := self.metadata.get("generateName")):
            place = (
                f"{self._node.file}:{self._node.line}"
                if self._node
                else json.dumps(self.data, default=str)
            )
            return f"{prefix}{zlib.crc32(place.encode()):08x}"
        if not isinstance(name, str | int) or name == "":
            self.refuse(("metadata",), "It has no name.", "Add metadata.name.")
        return str(name)

    def read(self, shape: type[T], *path: Step, strict: bool = False) -> T:
        """With `strict`, a key that the shape lacks gets a warning."""
        value: Any = self.data
        for depth, step in enumerate(path):
            if isinstance(step, str) and not isinstance(value, dict):
                self.refuse(path[:depth], "Expected a mapping.", "Check its indentation.")
            value = value.get(step, {}) if isinstance(step, str) else value[step]
        if strict:
            self._warn_of_keys(value, _outline(shape), path)
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            self._explain(str(error), path)

    def limit(self, items: Any, most: int, *path: Step) -> None:
        if len(items) > most:
            self.refuse(
                path,
                f"It has {len(items)} entries, and the API takes {most}.",
                "Use fewer.",
                "limit",
            )

    def refuse(
        self, path: Path[Step], message: str, fix: str, code: str = "bad-object"
    ) -> NoReturn:
        raise InputError(self.finding(path, message, fix, code))

    def finding(self, path: Path[Step], message: str, fix: str, code: str) -> Finding:
        dotted = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path).lstrip(".")
        subject = f"{self.kind} {self.metadata.get('name', '')}".strip()
        file, line = self.place(path)
        return Finding(
            code, "error", subject, f"{dotted}: {message}" if dotted else message, fix, file, line
        )

    def place(self, path: Path[Step]) -> tuple[str | None, int | None]:
        """The file and the line, for an object that came from a file."""
        return (self._node.file, self._line(path)) if self._node else (None, None)

    def warn_of_unknown(
        self, keys: Iterable[str], known: Collection[str], path: Path[Step]
    ) -> None:
        for key in keys:
            if key not in known:
                guess = nearest(key[:64], known)
                fix = f"Did you mean {guess}?" if guess else "Remove it."
                self.warn([*path, key], "This key is unknown, and is ignored.", fix, "unknown-key")

    def warn(self, path: Path[Step], message: str, fix: str, code: str) -> None:
        self._warnings.append(
            msgspec.structs.replace(self.finding(path, message, fix, code), severity="warning")
        )

    def _line(self, path: Path[Step]) -> int:
        assert self._node
        node, line = self._node, self._node.line
        for step in path:
            if isinstance(node, Mapping) and isinstance(step, str) and step in node.entries:
                line, node = node.key_lines[step], node.entries[step]
            elif isinstance(node, Sequence) and isinstance(step, int):
                node = node.items[step]
                line = node.line
            else:
                break
        return line

    def _explain(self, error: str, path: Path[Step]) -> NoReturn:
        cause, _, place = error.partition(" - at `")
        # msgspec does not say which key of a mapping it was at.
        steps = re.findall(r"\.(\w+)|\[(\d+)\]", place.partition("[...]")[0])
        fix = "Write it as `kubectl explain` describes."
        if re.match(r"Expected `str.*got `(int|bool)`", cause):
            fix = "Put the value in quotes."
        elif re.match(r"Expected `(int|bool).*got `str`", cause):
            fix = "Write it without quotes."
        cause = re.sub(r"`(\w+)(?: \| null)?`", lambda m: _WORDS.get(m[1], m[0]), cause)
        cause = cause.replace("Object missing required field", "It lacks").replace(
            "Invalid enum value", "It cannot be"
        )
        self.refuse([*path, *(key or int(index) for key, index in steps)], f"{cause}.", fix)

    def _warn_of_keys(self, value: Any, shape: msgspec.inspect.Type, path: Path[Step]) -> None:
        for each in getattr(shape, "types", ()):
            self._warn_of_keys(value, each, path)
        if isinstance(value, list) and (item := getattr(shape, "item_type", None)):
            for index, each in enumerate(value):
                self._warn_of_keys(each, item, [*path, index])
        if isinstance(value, dict) and isinstance(shape, msgspec.inspect.StructType):
            fields = {field.encode_name: field.type for field in shape.fields}
            self.warn_of_unknown(value, fields, path)
            for key, each in value.items():
                if key in fields:
                    self._warn_of_keys(each, fields[key], [*path, key])


_outline: Callable[[type], msgspec.inspect.Type] = cache(msgspec.inspect.type_info)
