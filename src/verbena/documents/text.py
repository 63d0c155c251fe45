"""From a path to text, whichever editor saved it."""

import errno
import io
import json
import re
import sys
from typing import TYPE_CHECKING, BinaryIO

from verbena.documents.origin import refusal
from verbena.findings import Finding

if TYPE_CHECKING:
    from gzip import GzipFile

_CONTROLS = "".join(chr(code) for code in range(0x20) if chr(code) not in "\t\n\r")
_CONTROL = re.compile(f"[{_CONTROLS}]")
# What `surrogateescape` makes of a byte that is not UTF-8, and that byte's letter in Windows-1252
_STRAY = re.compile("[\udc80-\udcff]")
_WINDOWS_1252 = dict(enumerate(bytes(range(0x80, 0x100)).decode("cp1252", "replace"), 0xDC80))
_MIXED_LINE = re.compile(
    r"^(?![ \t]*(?:#|//))(?=.*[\udc80-\udcff]).*[^\x00-\x7f\udc80-\udcff]", re.MULTILINE
)
_SAVE = "Save it as UTF-8 text."
_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n) *```\s*", re.DOTALL)
_FIXES = {
    errno.ENOENT: "Check the path, and that the file is mounted if this runs in a container.",
    errno.EISDIR: "Name the files in the folder instead.",
    errno.EACCES: "Give this user permission to read it.",
}


def read_bytes(path: str, file: str, limit: int) -> bytes:
    try:
        if path == "-" and sys.stdin is None:
            raise OSError(errno.EBADF, "Standard input is closed")
        # One byte beyond the limit shows that it is exceeded, even by an endless device.
        if path == "-":
            raw = sys.stdin.buffer.read(limit + 1)
        else:
            with open(path, "rb") as stream:
                raw = stream.read(limit + 1)
    except OSError as error:
        cause = "It is a folder" if error.errno == errno.EISDIR else error.strerror
        fix = _FIXES.get(error.errno or 0, "Name a readable YAML or JSON file.")
        raise refusal("unreadable", file, None, f"Cannot read the file: {cause}.", fix) from error
    if len(raw) > limit:
        message = f"The file is larger than the limit of {limit:,} bytes."
        raise refusal("limit", file, None, message, "Check that it is the right file, or split it.")
    return raw


def as_text(stream: "BinaryIO | GzipFile", start: bytes, errors: str) -> io.TextIOWrapper:
    """Where users' bytes become text: UTF-8, unless their `start` shows UTF-16 or UTF-32."""
    return io.TextIOWrapper(stream, json.detect_encoding(start), errors, newline="\n")


def decode(raw: bytes, file: str, warnings: list[Finding]) -> str:
    try:
        text = as_text(io.BytesIO(raw), raw[:4], "surrogateescape").read()
    except UnicodeDecodeError as error:
        line = as_text(io.BytesIO(raw[: error.start]), raw[:4], "replace").read().count("\n") + 1
        message = f"The file starts as {error.encoding.upper()}, but is damaged or cut short."
        raise refusal("not-text", file, line, message, _SAVE) from error
    text = unix_line_ends(text).removesuffix("\x1a")  # DOS's end-of-file mark
    # Looking for each in turn is several times quicker than the pattern.
    if any(each in text for each in _CONTROLS) and (control := _CONTROL.search(text)):
        message = f"The file holds binary data (byte {ord(control[0]):#04x}), not YAML or JSON."
        fix = f"Check that it is the right file. {_SAVE}"
        raise refusal("not-text", file, _line(control), message, fix)
    if not text.isascii() and (stray := _STRAY.search(text)):
        # Some runs of Windows-1252 letters are valid UTF-8 too, so such a line could mean either.
        if mixed := _MIXED_LINE.search(text):
            message = "This line seems to mix UTF-8 with another encoding."
            fix = f"Type its accented letters and symbols again. {_SAVE}"
            raise refusal("not-text", file, _line(mixed), message, fix)
        message = "The file has bytes that are not UTF-8, and they are read as Windows-1252."
        warnings.append(Finding("encoding", "warning", file, message, _SAVE, file, _line(stray)))
        text = text.translate(_WINDOWS_1252)
    # Text copied from Markdown; the opening fence's line stays, blank, to keep the numbering.
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def unix_line_ends(text: str) -> str:
    if "\r" not in text:
        return text
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _line(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1
