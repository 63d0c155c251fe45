from collections import Counter

import pytest

from lab import dra, jobs
from tests.allocator.helpers import scenario_of
from tests.allocator.jobs.helpers import picks, place, placer_of
from tests.allocator.jobs.reference import RandomJob
from tests.allocator.reference import alternatives
from verbena.allocator.cel.selector import selector
from verbena.allocator.jobs.narrowing import narrowed, undivided
from verbena.allocator.jobs.placer import place_job

SEEDS = 150


@pytest.mark.parametrize("start", range(0, 4 * SEEDS, SEEDS))
def test_a_job_fits_exactly_when_brute_force_finds_a_plan(start):
    verdicts = Counter()
    for seed in range(start, start + SEEDS):
        made = RandomJob(seed)
        ((job, pods),) = place(*made.objects)
        most = made.most_pods()
        assert job.verdict == ("fits" if most == len(made.pods) else "no-fit"), seed
        if job.verdict == "fits":
            assert made.flaw(made.pods, [(each.node, picks(each)) for each in pods]) is None, seed
        else:
            assert not any(each.node for each in pods) and len(job.reasons) > 1, seed
            is_exact = "at least" not in job.reasons[0]
            assert job.fitting == most if is_exact else job.fitting <= most, seed
        verdicts[job.verdict] += 1
    assert min(verdicts["fits"], verdicts["no-fit"]) > SEEDS / 4


def test_the_validator_finds_each_kind_of_flaw():
    found = set()
    for made in map(RandomJob, range(200)):
        ways = [[(n, c) for n in made.nodes for c in made.choices(p, n)] for p in made.pods]
        if all(ways):
            found.add(made.flaw(made.pods, [way[-n % len(way)] for n, way in enumerate(ways)]))
    assert found >= {None, "node selector", "out of CPU", "taken", "other rails", "affinity"}


def test_a_job_that_does_not_fit_holds_nothing():
    for made in map(RandomJob, range(SEEDS)):
        scenario = scenario_of(*made.objects)
        job, _ = place_job(placer_of(scenario), scenario.pods())
        held = sum(scenario.cluster.count_devices(node)[1] for node in made.nodes)
        assert job.verdict == "fits" or held == len(made.held)


def test_a_narrowed_claim_admits_only_the_planned_rails_and_nothing_beyond_its_template():
    divided = 0
    for seed in range(3 * SEEDS):
        made = RandomJob(seed)
        scenario = scenario_of(*made.objects)
        _, outcomes = place_job(placer_of(scenario), scenario.pods())
        for pod, outcome in zip(made.pods, outcomes, strict=True):
            for name in outcome.allocations:
                template, node = made.claim_of(pod), outcome.node
                devices = scenario.cluster.node_devices(node)
                allocation = scenario.cluster.allocation(f"default/{name}")
                spec = narrowed({"devices": template}, allocation, devices, jobs.RAIL, set())
                scenario_of(dra.new("ResourceClaim", "valid", spec))
                written = {k: v for r in template["requests"] for k, v in alternatives(r).items()}
                forced = {}
                for request in spec["devices"]["requests"]:
                    ((full_name, wanted),) = alternatives(request).items()
                    original = full_name.replace(request["name"], undivided(request["name"]), 1)
                    *kept, added = wanted["selectors"]
                    rest = wanted | {"selectors": kept, "count": written[original]["count"]}
                    assert rest.pop("allocationMode") == "ExactCount" and rest == written[original]
                    admits = selector(added["cel"]["expression"])
                    admitted = [d.name for d in devices.devices if admits(d.traits) is True]
                    rails = made.rails(node, admitted)
                    if len(admitted) > wanted["count"]:
                        assert len({made.attribute(node, d, "rail") for d in admitted}) == 1, seed
                    forced.setdefault(original, []).extend(rails[: wanted["count"]])
                    divided += original != full_name
                planned = {name: made.rails(node, own) for name, own in picks(outcome).items()}
                assert {name: sorted(rails) for name, rails in forced.items()} == planned, seed
    assert divided > 10
