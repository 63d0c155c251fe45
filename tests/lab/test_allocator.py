"""Verbena beside the real kube-scheduler."""

import json
import os
import time
from collections import Counter

import pytest

from lab import dra, scheduler
from lab.client import Client
from lab.cluster import Cluster
from lab.controller import VERBENA
from lab.waiting import wait_for
from tests.allocator.helpers import comparable, place
from tests.allocator.reference import Reference, alternatives, is_shared, picks_of

CLUSTERS = 200


@pytest.fixture(scope="module")
def own_lab(cluster):
    """With the alpha features on, and not left with 240 dead nodes. `cluster` decides on a skip."""
    with Cluster(f"test-allocator-{os.getpid()}", dra.GATES) as lab, lab.namespaces.network():
        yield lab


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
        "shared twice": any(map(is_shared, devices))
        and any(a.get("count", 0) > 1 for r in requests for a in r),
    }
    return [name for name, found in possible.items() if found]


def test_random_clusters_differ_only_by_the_schedulers_defects(own_lab):
    api, clusters = Client(own_lab.control_plane), [dra.RandomCluster(n) for n in range(CLUSTERS)]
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
    assert min(tally["fits"], tally["no-fit"]) > 40 and tally["error"] and tally["defect"] < 30

    result = own_lab.run(VERBENA, "fit", "--live", "-o", "json", check=False)
    pending = {name for name, pod in pods.items() if not pod["spec"].get("nodeName")}
    live = {pod["name"]: pod["verdict"] for pod in json.loads(result.stdout)["pods"]}
    assert live == {m.name: place(*m.objects)[0].verdict for m in clusters if m.name in pending}
