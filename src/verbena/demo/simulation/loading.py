"""Finds and reads a description, and checks what its types cannot."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from verbena.demo.simulation.description import MODELS, Adapter, Description, mistake
from verbena.findings import nearest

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
    data = yaml.safe_load(source.read_bytes()) if isinstance(source, Path) else source
    try:
        description = msgspec.convert(data, Description, strict=False)
    except msgspec.ValidationError as error:
        raise _explain(str(error)) from None
    for adapter in description.adapters:
        _check(adapter)
    return description


def suggest(word: str, known: Iterable[str], otherwise: str) -> str:
    match = nearest(word, known)
    return f"Did you mean {match}?" if match else otherwise


def _explain(error: str) -> Exception:
    problem, _, place = error.partition(" - at ")
    subject = place.rpartition("$")[2].strip(".`") or "description"
    fix = "See docs/simulation.md for the keys and their forms."
    if "unknown field" in problem:
        keys = (Adapter if place else Description).__struct_encode_fields__
        fix = suggest(problem.split("`")[1], keys, fix)
    return mistake(subject, f"{problem}.", fix)


def _check(adapter: Adapter) -> None:
    address, hardware = adapter.address, adapter.hardware
    models = f"Set model to one of {', '.join(MODELS)}"
    if adapter.model is not None and adapter.model not in MODELS:
        raise mistake(address, f"There is no model {adapter.model!r}.", f"{models}.")
    if not (hardware.vendor and hardware.device):
        raise mistake(address, "The adapter has no IDs.", f"{models}, or give vendor and device.")
    if adapter.vfs > adapter.vf_limit:
        raise mistake(address, f"{adapter.vfs} VFs exceed totalVfs.", "Raise totalVfs.")
    if len(set(adapter.subfunctions)) < len(adapter.subfunctions):
        raise mistake(address, "Two subfunctions have one sfnum.", "List each sfnum once.")
    bound = adapter.vfio + adapter.uio + adapter.unbound + adapter.vhost_vdpa + adapter.virtio_vdpa
    for index in bound + adapter.zero_guid:
        if index >= adapter.vfs:
            message = f"There is no VF {index}: vfs is {adapter.vfs}."
            raise mistake(address, message, "Raise vfs. Indexes start at 0.")
        if bound.count(index) > 1:
            fix = "List it once among vfio, uio, unbound, vhostVdpa and virtioVdpa."
            raise mistake(address, f"VF {index} has two drivers.", fix)
