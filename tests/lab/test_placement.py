"""Whole jobs, with the real API server, controller manager and scheduler."""

import json
import random
import threading
import time
from pathlib import Path

import pytest
import yaml

from lab import dra, jobs
from lab.client import Refused
from lab.controller import VERBENA
from lab.placement import Placement
from lab.scheduler import CLAIMS, PODS
from lab.waiting import wait_for

CASES = Path(__file__).parents[1] / "cases/dra"
GATE = {"name": "verbena.dev/placement"}


@pytest.fixture(scope="module")
def _installed(alpha):
    with Placement(alpha) as installed:
        yield installed


@pytest.fixture
def lab(_installed):
    if not _installed.replicas:
        _installed.run()
    wait_for(lambda: _installed.leader() is not None, 30, "a leader", interval=0.05)
    yield _installed
    metrics = _installed.endpoint("metrics")
    _installed.clear()
    assert "verbena_internal_errors_total{" not in metrics


def verbena(lab, *arguments):
    return json.loads(lab.cluster.run(VERBENA, *arguments, "-o", "json", check=False).stdout)


def servers(count, rails=4, vfs=1):
    return [*jobs.CLASSES, *(o for n in range(count) for o in jobs.server(f"n{n:02}", rails, vfs))]


def alone(pods):
    """The same template, left to the scheduler."""
    return {"metadata": {"labels": {}, "annotations": {}}, "spec": pods["spec"]}


def hard_cases():
    verdicts = json.loads((CASES / "verdicts.json").read_text())
    hard = {name: each for name, each in verdicts.items() if name.startswith("hard-")}
    return [n for n, v in hard.items() if v["expected"].startswith("fits") and v["seconds"] > 1]


@pytest.mark.parametrize("case", hard_cases())
def test_a_claim_that_stalls_the_scheduler_is_bound(lab, case):
    *others, _ = yaml.safe_load_all((CASES / f"{case}.yaml").read_text())
    (claim,) = (o for o in others if o["kind"] == "ResourceClaim" and "status" not in o)
    others.remove(claim)
    lab.create([*others, dra.new("ResourceClaimTemplate", "hard", {"spec": claim["spec"]})])
    lab.settle()
    pod = jobs.member("hard", 1, 0, jobs.pod_template("hard"))
    del pod["metadata"]["annotations"]["verbena.dev/same"]
    started = time.monotonic()
    lab.create([pod])
    lab.wait_bound("hard", 1)
    print(f"{case}: bound in {time.monotonic() - started:.2f} s")
    assert [reason for reason, _ in lab.events() if reason != "Placed"] == []
    assert lab.allocated()["hard-0"]


def test_sixteen_pods_on_fragmented_nodes_get_the_same_rails(lab):
    # Only rails 2 and 3 are free on sixteen nodes, and every node has some two rails free.
    busy = {
        n: ["nic0-0", "nic1-0"][n % 2 :][:1] if n < 16 else ["nic2-0", "nic3-0"] for n in range(20)
    }
    held = [jobs.holding(f"held-{n}", f"n{n:02}", devices) for n, devices in busy.items()]
    lab.create([*servers(20), *held, jobs.pairs("two", 2)])
    lab.settle()
    lab.create([jobs.job("alone", 16, alone(jobs.pod_template("two")))])
    lab.wait_bound("alone", 16)
    assert len(lab.rails("alone")) > 1
    lab.clear()

    lab.create([*servers(20), *held, jobs.pairs("two", 2)])
    lab.settle()
    lab.create([jobs.job("whole", 16, jobs.pod_template("two"))])
    first, *_ = lab.wait_bound("whole", 16)
    (rails,) = lab.rails("whole")
    assert sorted(rail for _, rail in rails) == ["2", "3"]
    for results in lab.allocated().values():
        roots = {each["request"]: each["device"][3] for each in results}
        assert (roots["gpu0"], roots["gpu1"]) == (roots["nic0"], roots["nic1"])
    assert "16 pods with rail rail" in lab.wait_told("Placed", "Job default/whole")

    # Its replacement would rather have the fuller node, which has only the other rails.
    lab.api("DELETE", f"{PODS}/{first['metadata']['name']}", {"gracePeriodSeconds": 0})
    wait_for(lambda: first["metadata"]["name"] not in lab.allocated(), 30, "its claim to go")
    lab.wait_bound("whole", 16)
    assert lab.rails("whole") == {rails}


def test_a_job_that_waits_holds_nothing_blocks_nobody_and_says_why(lab):
    held = [jobs.holding("a", "n00", ["nic0-0"]), jobs.holding("b", "n01", ["nic1-0"])]
    lab.create([*servers(2, rails=2), *held, jobs.pairs("one", 1)])
    lab.settle()
    pods = jobs.pod_template("one")
    lab.create([jobs.job("large", 2, pods), *jobs.group("short", 3, pods)[:2]])
    refusal = lab.wait_told("FailedPlacement", "Job default/large")
    assert "1 of its 2 pods would fit with rail rail" in refusal and "are with `" in refusal
    lab.wait_told("WaitingForJob", "Group default/short has 2 of its 3 pods.")
    for name, said in (("job/large", refusal), ("short-1", "has 2 of its 3 pods")):
        (finding,) = verbena(lab, "why", name)["findings"]
        assert finding["code"] == "placement-pending" and said in finding["message"]
    live = {job["name"]: job["verdict"] for job in verbena(lab, "fit", "--live")["jobs"]}
    assert live == {"Job default/large": "no-fit", "Group default/short": "no-fit"}
    assert all(GATE in pod["spec"]["schedulingGates"] for pod in lab.pods())
    assert len(lab.api("GET", CLAIMS)["items"]) == len(held)

    lab.create(jobs.group("small", 1, pods))
    lab.wait_bound("small", 1)
    lab.api("DELETE", f"{PODS}/small-0", {"gracePeriodSeconds": 0})
    lab.api("DELETE", f"{CLAIMS}/a")
    lab.wait_bound("large", 2)
    assert len(lab.rails("large")) == 1


def test_it_waits_for_kueue_and_keeps_to_its_nodes(lab):
    lab.create([*servers(4), jobs.pairs("one", 1)])
    gates = [{"name": "kueue.x-k8s.io/topology"}]
    lab.create(jobs.group("queued", 2, jobs.pod_template("one", schedulingGates=gates)))
    lab.wait_told("WaitingForJob", "Group default/queued is placed once the gate kueue")
    assert not lab.api("GET", CLAIMS)["items"]
    for number in range(2):
        chosen = {"nodeSelector": {"kubernetes.io/hostname": f"n0{number + 2}"}}
        lab.api("PATCH", f"{PODS}/queued-{number}", {"spec": chosen | {"schedulingGates": [GATE]}})
    assert [pod["spec"]["nodeName"] for pod in lab.wait_bound("queued", 2)] == ["n02", "n03"]
    assert len(lab.rails("queued")) == 1


@pytest.mark.parametrize("loss", ["devices", "node"])
def test_a_plan_that_loses_its_devices_or_its_node_is_made_again(lab, loss):
    lab.create([*servers(3, rails=2), jobs.pairs("two", 2)])
    lab.cluster.scheduler.stop()
    try:
        lab.create(jobs.group("job", 2, jobs.pod_template("two")))
        lab.wait_told("Placed", "Group default/job")
        node = lab.pods("job-0")[0]["status"]["nominatedNodeName"]
        if loss == "node":
            lab.api("DELETE", f"/api/v1/nodes/{node}")
        else:
            lab.create([jobs.holding("rival", node, ["gpu0"])])
    finally:
        lab.cluster.scheduler.start()
    assert node not in [pod["spec"]["nodeName"] for pod in lab.wait_bound("job", 2, 60)]
    assert len(lab.rails("job")) == 1


def test_the_scheduler_gives_twins_the_planned_rails(lab):
    def nic(number):
        made = dra.device(f"nic{number // 3}-{number}", {"rail": f'rail "{number // 3}"\\'})
        made["attributes"] |= {"firmware": {"version": f"1.{number % 3 // 2}.0"}}
        return made

    taken = [jobs.holding("held", "n00", ["nic0-0", "nic0-1", "nic1-3", "nic1-4"])]
    slices = [dra.resource_slice(jobs.NIC, f"n0{n}", list(map(nic, range(6)))) for n in range(2)]
    template = jobs.template("nics", dra.request("nic", "nic", count=2))
    lab.create([*jobs.CLASSES, jobs.node("n00"), jobs.node("n01"), *slices, *taken, template])
    lab.settle()
    lab.create(jobs.group("job", 4, jobs.pod_template("nics")))
    lab.wait_bound("job", 4)
    assert {tuple(rail for _, rail in each) for each in lab.rails("job")} == {("0", "1")}


def test_a_refused_claim_lifts_no_gate_and_grants_no_admin_access(lab):
    label = "resource.kubernetes.io/admin-access"
    lab.api("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": {label: "true"}}})
    lab.create([*servers(2), jobs.template("admin", dra.request("nic", "nic", adminAccess=True))])
    lab.api("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": {label: None}}})
    lab.create([jobs.pairs("one", 1)])
    lab.settle()
    lab.create(jobs.group("admin", 1, jobs.pod_template("admin")))
    assert "admin access needs the label" in lab.wait_told("FailedPlacement", "")

    quotas = "/api/v1/namespaces/default/resourcequotas"
    hard = {"count/resourceclaims.resource.k8s.io": "1"}
    lab.api("POST", quotas, {"metadata": {"name": "claims"}, "spec": {"hard": hard}})
    try:
        wait_for(lambda: lab.api("GET", f"{quotas}/claims")["status"].get("used"), 60, "the quota")
        lab.create(jobs.group("job", 2, jobs.pod_template("one")))
        assert "quota" in lab.wait_told("FailedPlacement", "The API server refused its plan")
        assert all(GATE in pod["spec"]["schedulingGates"] for pod in lab.pods())
    finally:
        lab.api("DELETE", quotas)
    lab.wait_bound("job", 2)


def test_only_pods_that_opt_in_need_the_webhook_and_waiting_ones_can_be_released(lab):
    template = jobs.pairs("one", 1)
    lab.create([*servers(2), template])
    pods = jobs.pod_template("one")
    with pytest.raises(Refused, match="Name one attribute with its domain"):
        lab.create(jobs.group("typo", 1, jobs.pod_template("one", {"verbena.dev/same": "rail"})))
    lab.create(jobs.group("short", 3, pods)[:2])
    lab.replicas.pop(0).kill()
    with pytest.raises(Refused, match=r"placement\.verbena\.dev"):
        lab.create(jobs.group("late", 1, pods))
    lab.create([jobs.job("alone", 1, alone(pods))])
    lab.wait_bound("alone", 1)
    assert "release-pods" in verbena(lab, "why", "short-0")["findings"][0]["fix"]

    assert verbena(lab, "release-pods")["pods"] == ["default/short-0", "default/short-1"]
    for pod in lab.wait_bound("short", 2):
        claim = lab.api("GET", f"{CLAIMS}/{pod['spec']['resourceClaims'][0]['resourceClaimName']}")
        path = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates/one"
        assert claim["spec"] == lab.api("GET", path)["spec"]["spec"]


def test_every_job_is_bound_beside_rival_pods_while_leaders_are_killed(lab):
    rng, stop = random.Random(0), threading.Event()
    lab.create([*servers(6), jobs.pairs("two", 2), jobs.pairs("one", 1)])
    lab.run(replica=1)
    rival = alone(jobs.pod_template("one"))

    def compete():
        """Pods that come and go, and that the scheduler gives whatever is free."""
        with lab.cluster.namespaces.network():
            for number in range(10_000):
                if stop.wait(0.15):
                    break
                lab.create([jobs.member("rival", 1, number, rival)])
                lab.api.http.delete(f"{PODS}/rival-{number - 5}?gracePeriodSeconds=0")
            for gone in range(number - 6, number):
                lab.api.http.delete(f"{PODS}/rival-{gone}?gracePeriodSeconds=0")

    def create(pod):
        try:
            lab.create([pod])
        except Refused as refusal:
            assert refusal.status == 409, refusal
        return True

    competitor, finished = threading.Thread(target=compete), set()
    sizes = {f"job{number}": rng.randint(2, 4) for number in range(8)}

    def finish_bound_jobs():
        for name in sizes.keys() - finished:
            if sum(bool(pod["spec"].get("nodeName")) for pod in lab.pods(name)) == sizes[name]:
                assert len(lab.rails(name)) == 1, name
                finished.add(name)
                selector = f"verbena.dev/group={name}"
                lab.api("DELETE", PODS, {"gracePeriodSeconds": 0}, labelSelector=selector)
        lab.allocated()

    competitor.start()
    try:
        for number, (name, size) in enumerate(sizes.items()):
            leader = wait_for(lambda: (n := lab.leader()) is not None and [n], 30, "a leader")[0]
            for pod in jobs.group(name, size, jobs.pod_template("two")):
                wait_for(lambda pod=pod: create(pod), 30, "the webhook")
            time.sleep(rng.uniform(0, 0.15))
            if number % 2:
                lab.replicas[leader].kill()
                lab.run(leader)
            finish_bound_jobs()
    finally:
        stop.set()
        competitor.join()
    deadline = time.monotonic() + 120
    while finished != sizes.keys():
        assert time.monotonic() < deadline, (finished, lab.events())
        finish_bound_jobs()
        time.sleep(0.2)
