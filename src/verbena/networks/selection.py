"""The annotations by which a pod selects its networks, read as Multus reads them."""

import json
from collections.abc import Iterable
from typing import Any, NoReturn

from verbena.networks.config import MARKER

NETWORKS = "k8s.v1.cni.cncf.io/networks"
DEFAULT_NETWORK = "v1.multus-cni.io/default-network"

_MOST_NETWORKS = 256
_CAPABILITY, _ARGUMENTS = "infiniband-guid", "cni-args"


class SelectionError(Exception):
    pass


class Selection:
    """One entry. Its keys match in any case, as Go's do; those that are not set stay as written."""

    def __init__(self, entry: dict[str, Any], namespace: str, interface: str) -> None:
        self.entry = entry
        self.name = self._text("name")
        self.namespace = self._text("namespace") or namespace
        self.interface = self._text("interface") or self._text("interfacerequest") or interface
        if not isinstance(_get(entry, _ARGUMENTS), dict | None):
            raise SelectionError(f"{_ARGUMENTS} of {self.name} must be an object")

    @property
    def network(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def guid(self) -> object:
        return _get(self.entry, _CAPABILITY) or self._argument("guid")

    @property
    def pkey(self) -> object:
        return self._argument("pkey")

    @property
    def marked(self) -> bool:
        return self._argument(MARKER) == "configured"

    def configure(self, guid: str, *, capability: bool, pkey: str | None, marked: bool) -> None:
        """Write what ib-kubernetes writes, in place of whatever the entry said of these."""
        arguments = _without(_get(self.entry, _ARGUMENTS) or {}, "guid", "pkey", MARKER)
        self.entry = _without(self.entry, _CAPABILITY, _ARGUMENTS)
        if capability:
            self.entry[_CAPABILITY] = guid
        else:
            arguments["guid"] = guid
        arguments |= ({"pkey": pkey} if pkey else {}) | ({MARKER: "configured"} if marked else {})
        if arguments:
            self.entry[_ARGUMENTS] = arguments

    def _argument(self, key: str) -> object:
        return _get(_get(self.entry, _ARGUMENTS) or {}, key)

    def _text(self, key: str) -> str:
        value = _get(self.entry, key)
        if not isinstance(value, str | None):
            raise SelectionError(f"{key} must be a string, not {json.dumps(value)[:40]}")
        return value or ""


def parse(annotation: str, text: str, namespace: str) -> list[Selection]:
    """`namespace` is for entries that name none. Raises SelectionError."""
    try:
        entries = _from_json(text) if set(text) & set('[{"') else _from_names(text)
        if len(entries) > _MOST_NETWORKS:
            raise SelectionError(f"it selects over {_MOST_NETWORKS} networks")
        return [
            Selection(entry, namespace, f"net{number}" if annotation == NETWORKS else "eth0")
            for number, entry in enumerate(entries, 1)
        ]
    except SelectionError as error:
        raise SelectionError(f"the annotation {annotation} is unusable: {error}") from None


def render(selections: Iterable[Selection]) -> str:
    return json.dumps([selection.entry for selection in selections], separators=(",", ":"))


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


class _Pairs(dict[str, Any]):
    """An object that remembers its keys as written, repeats included."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.written = [key for key, _ in pairs]


def _from_json(text: str) -> list[dict[str, Any]]:
    try:
        entries = json.loads(text, object_pairs_hook=_Pairs, parse_constant=_not_json)
    except json.JSONDecodeError as error:
        raise SelectionError(f"it is not JSON: {error.msg} at character {error.pos + 1}") from None
    except (RecursionError, ValueError):
        raise SelectionError("it is nested too deeply, or has too long a number") from None
    if not isinstance(entries, list) or not all(isinstance(entry, _Pairs) for entry in entries):
        raise SelectionError('it must be a list of objects, such as [{"name": "ib0"}]')
    for entry in entries:
        # Go would merge or fold such keys, and so might see a network or GUID unseen here.
        folded = set()
        for key in entry.written:
            if not key.isascii() or key.lower() in folded:
                raise SelectionError(f"the key {key[:40]!r} is repeated, or is not ASCII")
            folded.add(key.lower())
    return entries


def _not_json(word: str) -> NoReturn:
    raise SelectionError(f"it is not JSON: {word} is no value")


def _get(values: dict[str, Any], key: str) -> Any:
    """Of several spellings the last, as in the plugin."""
    found = None
    for name in values:  # A plain loop, since this runs for every key of every pod.
        if name.lower() == key:
            found = values[name]
    return found


def _without(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name.lower() not in keys}
