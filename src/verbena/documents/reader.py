"""Files and embedded strings, as lists of documents."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from verbena.documents.json_parser import is_json, parse_json
from verbena.documents.json_quick import quick_json
from verbena.documents.limits import Limits
from verbena.documents.nodes import Mapping, Node, Scalar, Sequence, Sink
from verbena.documents.origin import Origin, refusal
from verbena.documents.plain import Plain, UnsureError
from verbena.documents.text import decode, read_bytes, unix_line_ends
from verbena.findings import Finding, InputError

_DEFAULTS = Limits()
_WRITTEN = "Check that it is the right file, and that whatever wrote it succeeded."


class Reader:
    """Reads one command's input. What is unusable raises `InputError`; the rest is `warnings`."""

    def __init__(self, limits: Limits = _DEFAULTS, *, last_key_wins: bool = False) -> None:
        """With `last_key_wins`, `each` reports a repeated key and reads on, as kubectl would."""
        self.warnings: list[Finding] = []
        self._repeated = self.warnings if last_key_wins else None
        self._limits = limits
        self._aliased = 0

    def file(self, path: str | os.PathLike[str]) -> list[Node]:
        """A file's documents, at least one, with each `kind: List` replaced by its items.

        The path `-` is standard input.
        """
        file, text = self._read(path)
        documents = list(_objects(self._parse(text, Origin(file))))
        if not documents:
            raise refusal("empty", file, None, "The file is empty, or lists nothing.", _WRITTEN)
        return documents

    def each(
        self,
        paths: Iterable[str],
        visit: Callable[[Node], None],
        refused: Callable[[InputError], None] | None = None,
    ) -> None:
        """As `file`, for files and folders, keeping only one object in memory at a time.

        With `refused`, an unusable file is passed to it, and the other files are still read.
        """
        self._each_file(paths, partial(self._visit_nodes, visit=visit), refused)

    def each_plain(self, paths: Iterable[str], visit: Callable[[Node | Plain], None]) -> None:
        """As `each`, but far quicker for a dump, whose objects come as data for a `Source`."""
        self._each_file(paths, partial(self._visit_plain, visit=visit), None)

    def _each_file(
        self,
        paths: Iterable[str],
        read: Callable[[str, str], None],
        refused: Callable[[InputError], None] | None,
    ) -> None:
        @contextlib.contextmanager
        def guarded() -> Iterator[None]:
            try:
                yield
            except InputError as error:
                if refused is None:
                    raise
                refused(error)

        for path in paths:
            names = [] if os.path.isdir(path) else [path]
            with guarded():
                names = names or _manifests_in(path)
            for name in names:
                with guarded():
                    file, text = self._read(name)
                    if name == path and (not text or text.isspace()):
                        raise refusal("empty", file, None, "The file is empty.", _WRITTEN)
                    read(file, text)

    def _visit_nodes(self, file: str, text: str, visit: Callable[[Node], None]) -> None:
        def sink(node: Node, is_item: bool) -> bool:
            if is_item and not _has_kind(node):
                return False  # It takes its kind from the list, which is not read yet.
            for found in _present(node):
                visit(found)
            return True

        self._parse(text, Origin(file, repeated=self._repeated), sink)

    def _visit_plain(self, file: str, text: str, visit: Callable[[Node | Plain], None]) -> None:
        """Where the quick reader is unsure, the careful one starts over and visits the rest."""
        visited = 0

        def visit_the_rest(node: Node) -> None:
            nonlocal visited
            if visited:
                visited -= 1
            else:
                visit(node)

        try:
            for each in _one_behind(_quick(text, file, self._limits.depth)):
                for found in [each] if isinstance(each, Plain) else _present(each):
                    visit(found)
                    visited += 1
            return
        except UnsureError:
            pass
        self._visit_nodes(file, text, visit_the_rest)

    def embedded(self, string: Scalar) -> list[Node]:
        """The documents inside a string, such as a ConfigMap's value, on the outer file's lines."""
        if string.unfolded is not None and is_json(string.unfolded):
            # JSON reads the same unfolded, unless one of its own strings was wrapped.
            with contextlib.suppress(InputError):
                return self._parse(string.unfolded, Origin(string.file, string.line))
        if string.style == "literal":
            origin = Origin(string.file, string.line + 1)
        else:
            origin = Origin(string.file, string.line, step=0)
        return self._parse(unix_line_ends(string.text), origin)

    def _read(self, path: str | os.PathLike[str]) -> tuple[str, str]:
        path = os.fspath(path)
        # A name that is not UTF-8 could not be printed in a finding.
        file = "<stdin>" if path == "-" else os.fsencode(path).decode(errors="replace")
        return file, decode(read_bytes(path, file, self._limits.size), file, self.warnings)

    def _parse(self, text: str, origin: Origin, sink: Sink | None = None) -> list[Node]:
        if is_json(text):
            return parse_json(text, origin, self._limits.depth, self.warnings, sink)
        # Importing PyYAML takes longer than reading a config, and JSON does not need it.
        from verbena.documents.yaml_parser import YamlParser
        from verbena.documents.yaml_pasted import with_plain_layout

        parser = YamlParser(with_plain_layout(text), origin, self._limits, self._aliased, sink)
        try:
            documents = parser.documents()
        finally:
            self._aliased = parser.aliased
        return [node for node in documents if not (isinstance(node, Scalar) and node.is_null)]


def _quick(text: str, file: str, depth: int) -> Iterator[Node | Plain]:
    if is_json(text):
        return quick_json(text, file, depth)
    from verbena.documents.yaml_pasted import with_plain_layout
    from verbena.documents.yaml_quick import quick_yaml

    return quick_yaml(with_plain_layout(text), file, depth)


def _one_behind(objects: Iterator[Node | Plain]) -> Iterator[Node | Plain]:
    """libyaml looks ahead, so a fault just after an object is met before the object is visited."""
    held: list[Node | Plain] = []
    for each in objects:
        yield from held
        held = [each]
    yield from held


def _manifests_in(folder: str) -> list[str]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        wanted = (
            n for n in names if n[0] != "." and n.lower().endswith((".yaml", ".yml", ".json"))
        )
        found += [os.path.join(parent, name) for name in wanted]
    if not found:
        fix = "Name the folder that holds the manifests, or the files themselves."
        raise refusal("empty", folder, None, "The folder has no .yaml, .yml or .json file.", fix)
    return sorted(found)


def _present(document: Node) -> Iterator[Node]:
    return (n for n in _objects([document]) if not (isinstance(n, Scalar) and n.is_null))


def _objects(documents: Iterable[Node]) -> Iterator[Node]:
    for node in documents:
        # As `jq .items` writes them
        if isinstance(node, Sequence) and node.items and all(map(_has_kind, node.items)):
            yield from _objects(node.items)
            continue
        if isinstance(node, Mapping) and (kind := node.text("kind") or "").endswith("List"):
            items = node.entries.get("items")
            if isinstance(items, Sequence):
                yield from _objects(_with_kind(item, kind[:-4]) for item in items.items)
                continue
        yield node


def _has_kind(node: Node) -> bool:
    return isinstance(node, Mapping) and "kind" in node.entries


def _with_kind(item: Node, kind: str) -> Node:
    """The API server leaves `kind` out of the items of a typed list, such as a ConfigMapList."""
    if not kind or not isinstance(item, Mapping) or "kind" in item.entries:
        return item
    entries = {**item.entries, "kind": Scalar(item.file, item.line, kind)}
    return Mapping(item.file, item.line, entries, {**item.key_lines, "kind": item.line})
