from lab import jobs
from tests.allocator.helpers import scenario_of
from verbena.allocator import Placer
from verbena.allocator.jobs.placer import in_turns, place_job


def placer_of(scenario, **options):
    placer = Placer(scenario.cluster, **options)
    for pod in scenario.placed:
        placer.note(pod)
    return placer


def place(*objects, **options):
    """Each job's outcome with those of its pods."""
    scenario = scenario_of(*jobs.CLASSES, *objects)
    placer = placer_of(scenario, **options)
    return [place_job(placer, turn) for turn in in_turns(scenario.pods())]


def picks(outcome):
    found = {}
    for allocation in outcome.allocations.values():
        for result in allocation["devices"]["results"]:
            found[result["request"]] = (*found.get(result["request"], ()), result["device"])
    return found
