"""JSON as people type it: comments, trailing commas and unquoted words are understood.

JSON libraries give no line numbers, and a YAML parser takes some broken JSON for something else.
"""

import json
import re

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
from verbena.documents.spaces import INVISIBLE
from verbena.findings import Finding, InputError, Severity

_SPACE = rf"[\s{INVISIBLE}]*+"
_GAP = rf"{_SPACE}(?:(?://[^\n]*+|\#[^\n]*+|/\*(?s:.*?)\*/){_SPACE})*+"
_STRING = r'"(?:[^"\\\n]++|\\.)*+"' r"|'[^'\n]*+'"
# Colons may be inside an unquoted value, such as a PCI address, but not inside a key.
_WORD = rf"""(?!/\*)(?:[^\s,:\[\]{{}}"'/{SMART_QUOTES}{INVISIBLE}]|/(?![/*]))++"""
_KEY = re.compile(rf"({_GAP})({_STRING}|{_WORD}|.|\Z)")
_VALUE = re.compile(rf"({_GAP})({_STRING}|{_WORD}(?::{_WORD})*+|.|\Z)")
_IS_WORD = re.compile(_WORD)
_START = re.compile(rf"{_GAP}(?:[\[{{]{_GAP})++[\"{SMART_QUOTES}]")
_SEPARATOR = re.compile(r"\n(?:---|\.\.\.)(?:\s|\Z)")
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_json(text: str) -> bool:
    """Whether the writer meant JSON, rather than YAML that starts with a bracket."""
    return bool(_START.match(text)) and not _SEPARATOR.search(text)


def parse_json(
    text: str, origin: Origin, depth: int, warnings: list[Finding], sink: Sink | None = None
) -> list[Node]:
    """Every value in `text`; `jq` and `cat` write several in a row."""
    parser = _Parser(text, origin, depth, sink)
    try:
        documents = parser.documents()
    except InputError as error:
        if parser.doubled_line is None:
            raise
        # Dropping the brace was not enough, so what followed is in doubt: name the brace first.
        brace = parser.doubled_brace("error", "A second '{' stands where a key should be.")
        raise InputError(brace, *error.findings) from error
    if parser.doubled_line is not None:
        warnings.append(parser.doubled_brace("warning", "A doubled '{' is read as one."))
    return documents


class _Parser:
    def __init__(self, text: str, origin: Origin, depth: int, sink: Sink | None) -> None:
        self.sink = sink
        self.in_items = False
        self.text = text
        self.origin = origin
        self.file = origin.file
        self.depth = depth
        self.position = 0
        self.line = origin.first
        self.doubled_line: int | None = None

    def documents(self) -> list[Node]:
        found = []
        while token := self.next(_VALUE):
            if token not in ("{", "["):
                message = f"{excerpt(token)} follows the end of the JSON."
                raise self.error(message, "Remove it, or a closing bracket too many above it.")
            self.in_items = False
            node = self.value(token, 1)
            found += [] if self.sink and self.sink(node, False) else [node]
        return found

    def next(self, pattern: re.Pattern[str]) -> str:
        """The next token; empty at the end."""
        match = pattern.match(self.text, self.position)
        assert match  # The last alternatives take anything.
        self.position = match.end()
        gap, token = match.groups()
        if gap and token:
            self.line += gap.count("\n") * self.origin.step
        return token

    def value(self, token: str, depth: int) -> Node:
        if token == "{" or token == "[":
            if depth > self.depth:
                raise too_deep(self.file, self.line, self.depth)
            return self.mapping(depth) if token == "{" else self.sequence(depth)
        text = self.string(token, "a value")
        return Scalar(self.file, self.line, text, "quoted" if token[0] in "\"'" else "plain")

    def mapping(self, depth: int) -> Mapping:
        node = Mapping(self.file, self.line, {}, {})
        token = self.next(_KEY)
        if token == "{" and self.doubled_line is None:
            self.doubled_line = self.line
            token = self.next(_KEY)
        while token != "}":
            key, line = self.string(token, "a key"), self.line
            if (token := self.next(_KEY)) != ":":
                raise self.unexpected(token, f"':' after {excerpt(key)}")
            if depth == 1:
                self.in_items = key == "items"
            put(node, key, line, self.value(self.next(_VALUE), depth + 1), self.origin)
            token = self.after_item(node, "}", _KEY)
        return node

    def sequence(self, depth: int) -> Sequence:
        node = Sequence(self.file, self.line, [])
        token = self.next(_VALUE)
        while token != "]":
            item = self.value(token, depth + 1)
            if not (depth == 2 and self.in_items and self.sink and self.sink(item, True)):
                node.items.append(item)
            token = self.after_item(node, "]", _VALUE)
        return node

    def after_item(self, parent: Node, closer: str, item: re.Pattern[str]) -> str:
        """The closing bracket, or the first token of the next item."""
        line = self.line
        token = self.next(item)
        if token == ",":
            return self.next(item)
        if token == closer:
            return token
        if len(token) > 1 or token in ("{", "["):
            self.line = line
            raise self.error(f"A comma is missing before {excerpt(token)}.", "Add the comma.")
        raise self.unexpected(token, f"',' or the '{closer}' that closes line {parent.line}")

    def string(self, token: str, wanted: str) -> str:
        if len(token) < 2 or token[0] not in "\"'":
            if not _IS_WORD.match(token):
                raise self.unexpected(token, wanted)
            return token
        if "\\" not in token or token[0] == "'":
            return token[1:-1]
        try:
            text: str = json.loads(token, strict=False)
        except ValueError:
            text = "\ud800"
        if _SURROGATE.search(text):
            message = f"The string {excerpt(token[1:-1])} has an invalid escape."
            fix = "Write a backslash as two, and a character as itself."
            raise refusal("syntax", self.file, self.line, message, fix)
        return text

    def unexpected(self, token: str, wanted: str) -> InputError:
        if not token:
            message = f"The JSON ends early: expected {wanted}."
            return self.error(message, "Add the rest; the text may have been cut short in copying.")
        if token in "\"'":
            message = "A string has no closing quote on its line."
            return self.error(message, "Add the quote, or the rest if the text was cut short.")
        message = f"Expected {wanted}, but found {excerpt(token)}."
        return self.error(message, "Check the quotes, commas and brackets here and just above.")

    def error(self, message: str, fix: str) -> InputError:
        start = self.text.rfind("\n", 0, self.position) + 1
        row = self.text[start:].partition("\n")[0]
        if any(quote in row for quote in SMART_QUOTES):
            return smart_quotes(self.file, self.line)
        return refusal("syntax", self.file, self.line, message, fix)

    def doubled_brace(self, severity: Severity, message: str) -> Finding:
        fix = "Remove one of the two braces."
        return Finding("syntax", severity, self.file, message, fix, self.file, self.doubled_line)
