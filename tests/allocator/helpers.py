import itertools
from pathlib import Path

from verbena.allocator import Placer
from verbena.allocator.quantity import parse_quantity
from verbena.allocator.scenario import Scenario
from verbena.documents import Reader

CASES = Path(__file__).parents[1] / "cases"


def scenario_of(*given):
    """Of objects and paths."""
    scenario = Scenario()
    for each in given:
        scenario.add(each) if isinstance(each, dict) else Reader().each([str(each)], scenario.add)
    return scenario


def place(*given, **options):
    scenario = scenario_of(*given)
    placer = Placer(scenario.cluster, **options)
    return [placer.place(each) for pod in scenario.pods() for each in placer.instances(pod)]


def devices(outcome):
    results = (r for each in outcome.allocations.values() for r in each["devices"]["results"])
    return [result["device"] for result in results]


def comparable(allocations):
    """Without what is random, is spelled in several ways, or 1.34 leaves out or repeats."""
    for allocation in allocations.values():
        if config := allocation.get("devices", {}).get("config"):
            config[:] = [entry for entry, _ in itertools.groupby(config)]
        for result in allocation.get("devices", {}).get("results", ()):
            result["shareID"] = "shareID" in result
            result.pop("tolerations", None)
            amounts = result.get("consumedCapacity", {}).items()
            result["consumedCapacity"] = {name: parse_quantity(amount) for name, amount in amounts}
    return allocations
