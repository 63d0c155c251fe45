"""The annotations by which a pod selects its networks, read as Multus reads them."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import msgspec

from verbena.networks.config import MARKER

NETWORKS = "k8s.v1.cni.cncf.io/networks"
NETWORK_STATUS = "k8s.v1.cni.cncf.io/network-status"
DEFAULT_NETWORK = "v1.multus-cni.io/default-network"
CAPABILITY = "infiniband-guid"
# Multus ignores this key of an entry, so a GUID can wait here without reaching the plugin.
REQUEST = "verbena.dev/requested-guid"

_MOST_NETWORKS = 256
_MOST_DEPTH = 32
_ARGUMENTS = "cni-args"
_CONTROLLED_ARGUMENTS = "guid", "pkey", MARKER
_DOTTED_AND_DOTLESS_I = {0x130: "i", 0x131: "i"}
# The first group is what must be stepped over: an escaped backslash, or a whole surrogate pair.
_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)


class SelectionError(Exception):
    pass


class _Object(dict[str, Any]):
    """A JSON object that remembers its pairs as written, repeated keys included."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


class Selection:
    """One entry. Its keys match in any case, as Go's do; those that are not set stay as written.

    `guids` and `marked` are what the entry said when it was read, in any spelling.
    """

    def __init__(self, entry: dict[str, Any], namespace: str, interface: str) -> None:
        self.entry = entry
        values = {key.lower(): value for key, value in entry.items()}
        self.name = _text(values, "name")
        self.namespace = _text(values, "namespace") or namespace
        self.network = f"{self.namespace}/{self.name}"
        self.interface = (
            _text(values, "interface") or _text(values, "interfacerequest") or interface
        )
        arguments = values.get(_ARGUMENTS)
        if not isinstance(arguments, dict | None):
            raise SelectionError(f"{_ARGUMENTS} of {self.name} must be an object")
        self._arguments: dict[str, Any] = arguments or {}
        self.marked = False
        guids = [values.get(CAPABILITY), self._arguments.get("guid")]  # The plugin's order
        for key, value in _pairs(self._arguments):
            folded = fold(key)
            if folded == "guid":
                guids.append(value)
            elif folded == MARKER and value == "configured":
                self.marked = True
        self.exposed = any(guids)  # A GUID stands where the plugin would find it.
        self.guids: list[object] = [guid for guid in (*guids, values.get(REQUEST)) if guid]

    @property
    def guid(self) -> object:
        return self.guids[0] if self.guids else None

    def rest(self) -> dict[str, Any]:
        """A copy of the entry without the keys that the controller writes."""
        entry = _without(self.entry, CAPABILITY, REQUEST, _ARGUMENTS)
        if arguments := _without(self._arguments, *_CONTROLLED_ARGUMENTS):
            entry[_ARGUMENTS] = arguments
        return entry

    def configure(self, guid: str, *, capability: bool, pkey: str | None, marked: bool) -> bool:
        """Write what ib-kubernetes writes, in place of the entry's own. Say if that changed it."""
        entry = self.rest()
        arguments = entry.pop(_ARGUMENTS, {})
        if capability:
            entry[CAPABILITY] = guid
        else:
            arguments["guid"] = guid
        if pkey:
            arguments["pkey"] = pkey
        if marked:
            arguments[MARKER] = "configured"
        if arguments:
            entry[_ARGUMENTS] = arguments
        return self._replace(entry)

    def withhold(self, guid: str) -> bool:
        """Keep the GUID as a request that the plugin cannot see. Say if that changed the entry."""
        return self._replace(self.rest() | {REQUEST: guid})

    def _replace(self, entry: dict[str, Any]) -> bool:
        repeats = len(_pairs(self._arguments)) != len(self._arguments)
        changed = repeats or entry != self.entry
        self.entry = entry
        return changed


def fold(key: str) -> str:
    """Keys that Go or the plugin could take for one another have the same folded form."""
    return key.lower() if key.isascii() else key.translate(_DOTTED_AND_DOTLESS_I).casefold()


def parse(annotation: str, text: str, namespace: str, *, strict: bool = False) -> list[Selection]:
    """`namespace` is for entries that name none. Raises SelectionError.

    `strict` is for new pods. It also refuses values that readers of JSON disagree on.
    """
    try:
        is_json = "[" in text or "{" in text or '"' in text
        entries = _from_json(text, strict) if is_json else _from_names(text)
        if len(entries) > _MOST_NETWORKS:
            raise SelectionError(f"it selects over {_MOST_NETWORKS} networks")
        return [
            Selection(entry, namespace, f"net{number}" if annotation == NETWORKS else "eth0")
            for number, entry in enumerate(entries, 1)
        ]
    except SelectionError as error:
        raise SelectionError(f"the annotation {annotation} is unusable: {error}") from None


def render(selections: Iterable[Selection]) -> str:
    return msgspec.json.encode([selection.entry for selection in selections]).decode()


def nested(value: object, key: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    """Every plain value within `value`, with its key. Raises SelectionError if it is too deep."""
    if depth > _MOST_DEPTH:
        raise SelectionError(f"it is nested too deeply; use at most {_MOST_DEPTH} levels")
    if isinstance(value, dict):
        for name, item in _pairs(value):
            yield from nested(item, name, depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from nested(item, key, depth + 1)
    else:
        yield key, value


def _from_names(text: str) -> list[dict[str, Any]]:
    entries = []
    for item in text.split(",") if text.strip() else ():
        if item.count("/") > 1 or item.rpartition("/")[2].count("@") > 1:
            raise SelectionError(f"write {item.strip()[:80]!r} as [namespace/]name[@interface]")
        namespace, _, rest = item.rpartition("/")
        name, _, interface = rest.partition("@")
        optional = {"namespace": namespace.strip(), "interface": interface.strip()}
        entries.append({"name": name.strip()} | {k: v for k, v in optional.items() if v})
    return entries


def _not_json(word: str) -> NoReturn:
    raise SelectionError(f"it is not JSON: {word} is no value")


# Numbers stay text, so that a rewritten annotation has them digit for digit.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_Object,
    parse_int=msgspec.Raw,
    parse_float=msgspec.Raw,
    parse_constant=_not_json,
)


def _from_json(text: str, strict: bool) -> list[dict[str, Any]]:
    # Go reads half a surrogate pair as U+FFFD. Python would make a string that cannot be encoded.
    mended = _SURROGATE.sub(lambda found: found[1] or r"\ufffd", text) if "\\" in text else text
    try:
        entries = _DECODER.decode(mended)
    except json.JSONDecodeError as error:
        raise SelectionError(f"it is not JSON: {error.msg} at character {error.pos + 1}") from None
    except RecursionError:
        raise SelectionError("it is nested too deeply") from None
    if not isinstance(entries, list) or not all(isinstance(entry, _Object) for entry in entries):
        raise SelectionError('it must be a list of objects, such as [{"name": "ib0"}]')
    for entry in entries:
        # Go would merge or fold such keys, and so might see a network or GUID unseen here.
        folded = set()
        for key, _ in entry.pairs:
            if not key.isascii() or key.lower() in folded:
                raise SelectionError(f"the key {key[:40]!r} is repeated, or is not ASCII")
            folded.add(key.lower())
    if strict:
        if mended != text:
            raise SelectionError(
                r"an escape from \ud800 to \udfff lacks the other half of its surrogate pair; "
                "write the character itself"
            )
        for key, value in nested(entries):
            if isinstance(value, msgspec.Raw) and math.isinf(float(bytes(value))):
                raise SelectionError(f"the number at {key[:40]!r} is too large; put it in quotes")
    return entries


def _text(values: dict[str, Any], key: str) -> str:
    value = values.get(key)
    if value is None or isinstance(value, str):
        return value or ""
    raise SelectionError(f"{key} must be a string; put it in quotes")


def _pairs(values: dict[str, Any]) -> list[tuple[str, Any]]:
    return values.pairs if isinstance(values, _Object) else list(values.items())


def _without(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if fold(name) not in keys}
