"""Verbena beside the real kube-scheduler."""

import json
import time
from collections import Counter

import pytest

from lab import dra, scheduler
from lab.client import Client
from lab.controller import VERBENA
from lab.waiting import wait_for
from tests.allocator.helpers import comparable, place
from tests.allocator.reference import Reference, alternatives, is_shared, picks_of

CLUSTERS = 200


@pytest.fixture
def api(alpha):
    with alpha.namespaces.network():
        yield Client(alpha.control_plane)


def defects(made):
    """Those of Kubernetes 1.34 that this cluster could run into; docs/allocator.md lists them."""
    specs = [claim["spec"]["devices"] for claim in made.claims]
    constraints = [each for spec in specs for each in spec["constraints"]]
    requests = [list(alternatives(each).values()) for spec in specs for each in spec["requests"]]
    devices = [device for each in made.slices for device in each["spec"]["devices"]]
    possible = {
        "distinct": any("distinctAttribute" in each for each in constraints),
        "later All": any("count" not in each for request in requests for each in request[1:]),
        "counter leak": constraints and any("consumesCounters" in each for each in devices),
        "shared twice, or another device's capacity": any(map(is_shared, devices))
        or any("capacity" in each for request in requests for each in request),
    }
    return [name for name, found in possible.items() if found]


def test_random_clusters_differ_only_by_the_schedulers_defects(alpha, api):
    clusters = [dra.RandomCluster(seed) for seed in range(CLUSTERS)]
    label = {"resource.kubernetes.io/admin-access": "true"}
    api("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": label}})
    scheduler.create(api, (each for made in clusters for each in made.objects[:-1]))
    time.sleep(3)  # For the scheduler's caches
    scheduler.create(api, (made.pod for made in clusters))

    def tried():
        pods = {pod["metadata"]["name"]: pod for pod in api("GET", scheduler.PODS)["items"]}
        return all(map(scheduler.verdict, pods.values())) and pods

    pods = wait_for(tried, 180, "the scheduler to try every pod", interval=1)
    stored = {
        c["metadata"]["name"]: c["status"].get("allocation")
        for c in api("GET", scheduler.CLAIMS)["items"]
    }
    tally, unexplained = Counter(), {}
    for made in clusters:
        verdict, node = scheduler.verdict(pods[made.name]), pods[made.name]["spec"].get("nodeName")
        names = [claim["metadata"]["name"] for claim in made.claims]
        theirs = verdict, comparable({name: stored[name] for name in names if node})
        (outcome,) = place(*made.objects)
        if outcome.node and node:  # Which of two nodes wins is up to the scheduler's scores.
            (outcome,) = place(*made.objects, node=node)
        if (outcome.verdict, comparable(outcome.allocations)) == theirs:
            tally[verdict] += 1
            continue
        right = Reference(made, outcome.node or node or made.nodes[0]).first()
        ours = picks_of(made, outcome.allocations) if outcome.node else None
        if defects(made) and (ours == right or outcome.verdict == "error"):
            tally["defect"] += 1
        else:
            unexplained[made.name] = theirs, outcome
    print(dict(tally))
    assert not unexplained
    assert min(tally["fits"], tally["no-fit"]) > 40 and tally["error"] and tally["defect"] < 35

    result = alpha.run(VERBENA, "fit", "--live", "-o", "json", check=False)
    pending = {name for name, pod in pods.items() if not pod["spec"].get("nodeName")}
    live = {pod["name"]: pod["verdict"] for pod in json.loads(result.stdout)["pods"]}
    assert live == {m.name: place(*m.objects)[0].verdict for m in clusters if m.name in pending}
