"""`python -m benchmarks [AREA...]`."""

import importlib
import sys

from benchmarks.result import Skipped

AREAS = (
    "agent",
    "deviceplugin",
    "queries",
    "restarts",
    "events",
    "cni",
    "addresses",
    "adapters",
    "controller",
    "scale",
    "allocator",
    "dra",
    "doctor",
    "status",
    "placement",
    "reading",
)


def main() -> int:
    if unknown := set(sys.argv[1:]) - set(AREAS):
        print(f"No benchmark for {', '.join(unknown)}; choose from {', '.join(AREAS)}.")
        return 2
    missed, skipped = 0, []
    for area in sys.argv[1:] or AREAS:
        print(f"{area}:")
        for result in importlib.import_module(f"benchmarks.{area}").measure():
            print(f"  {result}", flush=True)
            if isinstance(result, Skipped):
                skipped.append(result.name)
            else:
                missed += not result.met
    if skipped:
        print(f"Not measured: {'; '.join(skipped)}.")
    return int(missed > 0)


sys.exit(main())
