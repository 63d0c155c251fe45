"""From a path to clean text, whichever editor saved it."""

import codecs
import errno
import re
import sys

from verbena.documents.origin import refusal
from verbena.findings import Finding

# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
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


def decode(raw: bytes, file: str, warnings: list[Finding]) -> str:
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), "utf-8")
    fix = "Save it as UTF-8 text."
    guess = None
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
        if encoding != "utf-8":
            message = f"The file is marked as {encoding.upper()}, but is damaged or cut short."
            raise refusal("not-text", file, line, message, fix) from error
        # Keys and names are ASCII, so a wrong guess spoils only comments and free text.
        text = raw.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
        message = "The file is not UTF-8, so it is read as Windows-1252."
        guess = Finding("encoding", "warning", file, message, fix, file, line)
    text = tidy(text).removesuffix("\x1a")  # DOS's end-of-file mark
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        message = f"The file holds binary data (byte {ord(control[0]):#04x}), not YAML or JSON."
        raise refusal("not-text", file, line, message, f"Check that it is the right file. {fix}")
    if guess:
        warnings.append(guess)
    # Text copied from Markdown; the opening fence's line stays, blank, to keep the numbering.
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def tidy(text: str) -> str:
    """Undo what editors and web pages do to line ends and spaces."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else _INVISIBLE.sub("", _ODD_SPACE.sub(" ", text))
