"""opensm's partitions.conf: checking it, and rewriting one marked block of it.

On any error in this file opensm drops every partition and opens the whole fabric.
"""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from verbena.subnet import SubnetError

_LONGEST_LINE = 4094  # opensm reads no more at a time, and takes the rest for a new line.
_GUIDS_ON_LINE = 4
_HIGHEST_LEVEL = 15
# Only NVIDIA's build has ALL_VCAS.
_KEYWORDS = ("ALL", "ALL_CAS", "ALL_VCAS", "ALL_SWITCHES", "ALL_ROUTERS", "SELF", "NONE")
_NUMBER = re.compile(r"0[xX][0-9a-fA-F]+|[1-9][0-9]*|0[0-7]*")
_BLANK = " \t"


class SyntaxProblemError(SubnetError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class _Rule(NamedTuple):
    pkey: int | None  # None where opensm picks it
    service_level: int


def pkeys(text: str) -> list[int | None]:
    """Of each rule; None where opensm picks it. Raises unless opensm is sure to take the text."""
    return [rule.pkey for rule in _rules(text)]


def _rules(text: str) -> list[_Rule]:
    found: list[_Rule] = []
    opened = 0  # The line on which the current rule began
    for number, whole in enumerate(text.split("\n"), 1):
        if len(whole) >= _LONGEST_LINE or "\0" in whole:
            raise SyntaxProblemError(number, f"it has a NUL, or over {_LONGEST_LINE - 1} bytes")
        line = whole.partition("#")[0]
        if "\r" in line:
            raise SyntaxProblemError(number, "it has a Windows line end; convert with dos2unix")
        parts = line.split(";")
        for index, part in enumerate(parts):
            ends = index < len(parts) - 1
            if not part.strip(_BLANK):
                if ends:
                    raise SyntaxProblemError(number, "';' must follow a member, on the same line")
                continue
            if not opened:
                header, colon, part = part.partition(":")
                if not colon:
                    raise SyntaxProblemError(number, "a rule needs a ':' on its first line")
                found.append(_Rule(_pkey(header, number), _service_level(header)))
                opened = number
            _check_members(part, number)
            opened = 0 if ends else opened
    if opened:
        raise SyntaxProblemError(opened, "the rule that begins here does not end with ';'")
    return found


def rewritten(text: str, owner: str, partitions: Mapping[int, Iterable[int]]) -> str:
    """`text` with `owner`'s block holding these members. All else stays as it is."""
    begin, end = f"# BEGIN verbena {owner}", f"# END verbena {owner}"
    before, after = _around(text, begin, end)
    # With the block blanked out, so that an error is reported at its line in the file.
    blank = "\n" * text[len(before) : len(text) - len(after)].count("\n")
    defined = pkeys(before + blank + after)
    administrators = _rules(_OTHERS.sub("\n", before + "\n" + after))
    levels = dict(administrators)  # A partition has the level of its last rule.
    rules = [
        _rule(pkey, guids, pkey in defined, levels.get(pkey, 0))
        for pkey, guids in sorted(partitions.items())
    ]
    if not any(rules):
        return before + ("\n" if after and before and not before.endswith("\n") else "") + after
    if not administrators:
        # That is what opensm does with no rules. With any, it would make all ports limited members.
        rules.insert(0, "Default=0x7fff, ipoib : ALL=full ;\n")
    result = f"{before}\n{begin}: edits up to END are undone\n{''.join(rules)}{end}\n{after}"
    pkeys(result)
    return result


# Other clusters' blocks come and go, so they cannot be relied on for the default partition.
_OTHERS = re.compile(r"^# BEGIN verbena (\S+):.*?^# END verbena \1$", re.MULTILINE | re.DOTALL)


def _around(text: str, begin: str, end: str) -> tuple[str, str]:
    begins = list(re.finditer(rf"(?:\A|\n){re.escape(begin)}(?::.*)?$", text, re.MULTILINE))
    ends = list(re.finditer(rf"^{re.escape(end)}[ \t\r]*(?:\n|\Z)", text, re.MULTILINE))
    if not begins and not ends:
        return text, ""
    if len(begins) != 1 or len(ends) != 1 or ends[0].start() < begins[0].start():
        line = text.count("\n", 0, (begins + ends)[-1].end() - 1) + 1
        raise SyntaxProblemError(line, f"there must be one '{begin}', then one '{end}'")
    return text[: begins[0].start()], text[ends[0].end() :]


def _rule(pkey: int, guids: Iterable[int], defined: bool, service_level: int) -> str:
    members = [f"0x{guid:016x}" for guid in guids]
    lines = [members[i : i + _GUIDS_ON_LINE] for i in range(0, len(members), _GUIDS_ON_LINE)]
    if not lines:
        return ""
    # Where the administrator defines the partition, so does their rule its broadcast group.
    flags = "indx0" if defined or pkey == 0x7FFF else "ipoib, indx0"
    flags += f", sl={service_level}" if service_level else ""  # Or this rule would reset it.
    body = ",\n".join("    " + ", ".join(line) for line in lines)
    return f"verbena_{pkey:04x}=0x{pkey:04x}, {flags}, defmember=full :\n{body} ;\n"


def _pkey(header: str, line: int) -> int | None:
    first, *flags = (part.strip(_BLANK) for part in header.split(","))
    name, equals, value = (part.strip(_BLANK) for part in first.partition("="))
    if not equals:
        value = name if name[:1].isdigit() else ""
    if (equals or value) and not _NUMBER.fullmatch(value):
        raise SyntaxProblemError(line, f"{value[:40]!r} is not a PKey")
    if not all(flags):
        raise SyntaxProblemError(line, "a flag is empty")
    pkey = _value(value) & 0x7FFF if value else 0
    return pkey or None


def _service_level(header: str) -> int:
    """opensm ignores a value that is not one."""
    flags = (part.partition("=") for part in header.split(",")[1:])
    given = (value.strip(_BLANK) for name, _, value in flags if name.strip(_BLANK) == "sl")
    levels = [_value(each) for each in given if len(each) < 24 and _NUMBER.fullmatch(each)]
    return next((level for level in reversed(levels) if level <= _HIGHEST_LEVEL), 0)


def _check_members(text: str, line: int) -> None:
    for member in text.split(","):
        name, _, value = (part.strip(_BLANK) for part in member.partition("="))
        if name == "mgid":
            try:
                ipaddress.IPv6Address(value)
            except ValueError:
                raise SyntaxProblemError(line, f"{value[:60]!r} is not a multicast GID") from None
            return  # The rest are the group's flags.
        is_guid = _NUMBER.fullmatch(name) and len(name) < 24 and 0 < _value(name) < 2**64
        if not is_guid and not any(keyword.startswith(name) for keyword in _KEYWORDS):
            wanted = f"a port GUID in hex, without colons, or one of {', '.join(_KEYWORDS)}"
            raise SyntaxProblemError(line, f"{name[:40]!r} is not {wanted}")


def _value(number: str) -> int:
    """As C reads it."""
    return int(number, 16 if number[1:2] in ("x", "X") else 8 if number[0] == "0" else 10)
