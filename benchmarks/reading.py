"""`verbena fit` on a large cluster's dump, in the forms that kubectl writes."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.allocator import fit_file
from benchmarks.placement import LARGE_JOB, NODES, large_cluster
from benchmarks.result import Result
from lab.manifests import Object

_PEER_SHARE = 10  # The peer reads one part in so many.


def measure() -> Iterator[Result]:
    objects = large_cluster(NODES, LARGE_JOB)
    as_yaml = _yaml(objects)
    seconds = _fit(as_yaml)
    name = f"CPU of the whole command, {NODES} nodes in {len(as_yaml) / 1e6:.0f} MB of YAML"
    yield Result(name, seconds, "s", 20)
    scan = _scan(_yaml(objects[: len(objects) // _PEER_SHARE])) * _PEER_SHARE
    yield Result("the same", seconds, "s", 1, ("libyaml's bare events, from a tenth", scan))
    as_json = json.dumps({"apiVersion": "v1", "items": objects, "kind": "List"}, indent=4)
    yield Result(f"the same in {len(as_json) / 1e6:.0f} MB of JSON", _fit(as_json), "s", 20)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _yaml(objects: list[Object]) -> str:
    # One by one, since PyYAML would take gigabytes for the whole list.
    items = "".join(yaml.dump([each], Dumper=_Dumper) for each in objects)
    return f"apiVersion: v1\nitems:\n{items}kind: List\n"


def _fit(text: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dump")
        path.write_text(text)
        report, usage = fit_file(str(path))
    assert [job["verdict"] for job in report["jobs"]] == ["fits"], report["jobs"]
    return usage.cpu_seconds


def _scan(text: str) -> float:
    started = time.process_time()
    for _ in iter(yaml.CBaseLoader(text).get_event, None):
        pass
    return time.process_time() - started
