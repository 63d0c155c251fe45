"""Finds a description and reads it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from verbena import documents
from verbena.demo.simulation.checks import check_adapter
from verbena.demo.simulation.description import Adapter, Description, mistake
from verbena.documents.spaces import word
from verbena.findings import InputError, suggest

_HOSTS = Path(__file__).parents[1] / "hosts"


def shipped_hosts() -> list[str]:
    return sorted(path.stem for path in _HOSTS.glob("*.yaml"))


def locate(source: str | os.PathLike[str]) -> Path:
    name = os.fspath(source)
    if name in shipped_hosts():
        return _HOSTS / f"{name}.yaml"
    if not os.path.exists(name):
        fix = f"Name a YAML file, or one of {', '.join(shipped_hosts())}."
        raise mistake(name, "There is no such file or shipped host.", fix)
    return Path(name)


def load(source: Mapping[str, Any] | Path) -> Description:
    node = None
    if isinstance(source, Path):
        node, *others = documents.Reader().file(source)
        if others:
            raise mistake(str(source), "The file holds several documents.", "Describe one host.")
    try:
        description = msgspec.convert(_texts(node) if node else source, Description, strict=False)
    except msgspec.ValidationError as error:
        raise _explain(str(error), node) from None
    for adapter in description.adapters:
        check_adapter(adapter)
    return description


def _texts(node: documents.Node) -> object:
    """Leave scalars as text: only the field's type says whether `1017` is a number or an ID."""
    if isinstance(node, documents.Mapping):
        return {key: _texts(value) for key, value in node.entries.items()}
    if isinstance(node, documents.Sequence):
        return [_texts(item) for item in node.items]
    return None if node.is_null else word(node.text)


def _explain(error: str, node: documents.Node | None) -> InputError:
    problem, _, place = error.partition(" - at ")
    subject = place.rpartition("$")[2].strip(".`")
    steps = re.findall(r"\w+", subject)
    fix = "See docs/simulation.md for the keys and their forms."
    if "unknown field" in problem:
        steps.append(problem.split("`")[1])
        fix = suggest(steps[-1], (Adapter if place else Description).__struct_encode_fields__, fix)
    for step in steps:
        if isinstance(node, documents.Mapping):
            node = node.entries.get(step, node)
        elif isinstance(node, documents.Sequence):
            node = node.items[int(step)]
    return mistake(subject or "description", f"{problem}.", fix, node.line if node else None)
