"""Seeded random clusters, against brute force and an independent validator."""

import time
from collections import Counter

import pytest

from lab import dra
from tests.allocator.helpers import place, scenario_of
from tests.allocator.reference import Reference, picks_of
from verbena.allocator import Demand, explain
from verbena.allocator.search import solver


@pytest.mark.parametrize("walking", [True, False])
def test_the_first_solution_is_that_of_brute_force(monkeypatch, walking):
    if not walking:  # Or these small cases would hardly ever reach the pruned search.
        monkeypatch.setattr(solver, "_few_steps", lambda problem: 0)
    verdicts = Counter()
    for seed in range(400):
        cluster = dra.RandomCluster(seed, most_devices=6 + seed % 3)
        reference = Reference(cluster, cluster.nodes[0])
        (outcome,) = place(*cluster.objects, node=cluster.nodes[0])
        verdicts[outcome.verdict] += 1
        if outcome.verdict != "error":
            picks = picks_of(cluster, outcome.allocations) if outcome.node else None
            assert picks == reference.first(), seed
            assert not picks or reference.flaw(picks) is None, seed
    assert verdicts["fits"] > 80 and verdicts["no-fit"] > 80 and verdicts["error"] < 60


def test_the_validator_can_refuse():
    cluster = next(c for c in map(dra.RandomCluster, range(99)) if Reference(c, c.nodes[0]).first())
    reference = Reference(cluster, cluster.nodes[0])
    picks = reference.first()
    assert reference.flaw([*picks, picks[0]]) and reference.flaw(picks[1:])


def test_a_conflict_has_no_part_to_spare():
    checked = 0
    for seed in range(150):
        cluster = dra.RandomCluster(seed)
        if place(*cluster.objects)[0].verdict != "no-fit":
            continue
        model, deadline = scenario_of(*cluster.objects).cluster, time.monotonic() + 60
        claims = [model.claims[f"default/{each['metadata']['name']}"] for each in cluster.claims]
        core = explain.conflict(Demand(model, claims).problem(cluster.nodes[0]), deadline)
        assert not solver.is_solvable(core, deadline)
        parts = [(c, False, n) for c, s in enumerate(core.specs) for n in range(len(s.requests))]
        parts += [(c, True, n) for c, s in enumerate(core.specs) for n in range(len(s.constraints))]
        for part in parts:
            assert solver.is_solvable(
                explain._only(core, [p for p in parts if p != part]), deadline
            )
        checked += len(parts) > 1
    assert checked > 15
