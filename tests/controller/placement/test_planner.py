"""The webhook and the planner, with objects passed by hand and a clock of the test's own."""

import copy
import itertools
import json

import pytest

from lab import dra, jobs
from tests.apiserver.patches import json_patch
from verbena.controller.placement.admission import hold
from verbena.controller.placement.planner import Planner
from verbena.controller.placement.steps import Assign, Done, Tell, Withdraw
from verbena.kube.resources import claim_kind

REFUSED = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}


def admitted(pod):
    return json_patch(copy.deepcopy(pod), list(hold(pod).patch))


class Rig:
    def __init__(self, nodes):
        self.now, self.objects, self._numbers = 1000.0, {}, itertools.count()
        self.lead()
        servers = (each for n in range(nodes) for each in jobs.server(f"n{n}", 2, 1))
        self.put(*jobs.CLASSES, *servers, jobs.pairs("two", 2))

    def lead(self):
        self.planner = Planner(claim_kind("v1"), lambda _: None, lambda: self.now)
        self.put(*self.objects.values())

    def put(self, *objects):
        for each in objects:
            number = next(self._numbers)
            usual = {"namespace": "default", "uid": f"u{number}", "labels": {}, "annotations": {}}
            usual |= {"creationTimestamp": f"{number:06}"}
            each = {"status": {}} | each
            each["metadata"] = metadata = (
                usual | each["metadata"] | {"resourceVersion": str(number)}
            )
            key = f"{metadata['namespace']}/{metadata['name']}"
            self.objects[each["kind"], key] = each
            self.planner.mirror.set(each["kind"], key, each)

    def remove(self, kind, name):
        del self.objects[kind, f"default/{name}"]
        self.planner.mirror.set(kind, f"default/{name}", None)

    def submit(self, name, size, template="two"):
        self.put(*map(admitted, jobs.group(name, size, jobs.pod_template(template))))

    def change(self, name, status=None, **spec):
        pod = self.objects["Pod", f"default/{name}"]
        self.put(pod | {"spec": pod["spec"] | spec, "status": pod["status"] | (status or {})})

    def round(self, later=0.0, *, lift=True):
        """Each job's step, which is carried out as the writer would."""
        self.now += later
        steps = {job: self.planner.next_step(job) for job in self.planner.waiting_jobs()}
        for job, step in steps.items():
            for member, node, claims in step.pods if isinstance(step, Assign) else ():
                self.put(*claims)
                gates = {"schedulingGates": []} if lift else {}
                self.change(member.pod.name, {"nominatedNodeName": node}, **gates)
            if isinstance(step, Withdraw):
                for claim in step.claims:
                    self.remove("ResourceClaim", claim.name)
                for member in step.nominated:
                    self.change(member.pod.name, {"nominatedNodeName": None})
            if step:
                self.planner.done(Done(job, step))
        return {job.rpartition("/")[2]: step for job, step in steps.items() if step}


def nodes(step):
    return [each.node for each in step.pods]


def test_plans_in_flight_do_not_overlap_and_the_oldest_job_goes_first():
    rig = Rig(3)
    for name, size in (("z", 2), ("y", 2), ("x", 1)):
        rig.submit(name, size)
    steps = rig.round()
    assert (nodes(steps["z"]), nodes(steps["x"])) == (["n0", "n1"], ["n2"])
    assert isinstance(steps["y"], Tell)
    assert rig.round(30) == {}
    rig.remove("Pod", "z-0")
    rig.remove("Pod", "z-1")
    assert nodes(rig.round(1)["y"]) == ["n0", "n1"]


def test_a_refused_pod_loses_its_claim_and_is_tried_on_another_node():
    rig = Rig(2)
    rig.submit("job", 1)
    assert nodes(rig.round()["job"]) == ["n0"]
    rig.change("job-0", REFUSED)
    assert rig.round(0.5) == {}
    assert len(rig.round(1)["job"].claims) == 1
    assert nodes(rig.round(1)["job"]) == ["n1"]


def test_a_new_leader_plans_nothing_until_the_last_ones_pods_are_bound():
    rig = Rig(2)
    rig.submit("old", 1)
    (claim,) = rig.round()["old"].pods[0].claims
    rig.submit("new", 1)
    rig.lead()
    assert rig.round() == rig.round(5) == {}
    status = jobs.holding("", "n0", ["gpu0", "gpu1", "nic0-0", "nic1-0"])["status"]
    rig.put(claim | {"status": status})
    rig.change("old-0", nodeName="n0")
    assert nodes(rig.round()["new"]) == ["n1"]


@pytest.mark.parametrize("lifted", [False, True])
def test_a_new_leader_withdraws_what_the_last_one_left_and_plans_again(lifted):
    rig = Rig(2)
    rig.submit("job", 2)
    rig.round(lift=lifted)
    rig.lead()
    assert not lifted or rig.round() == {}
    assert len(rig.round(11)["job"].claims) == 2
    assert nodes(rig.round(1)["job"]) == ["n0", "n1"]


def test_a_claim_of_the_same_name_that_is_not_the_pods_own_is_never_deleted():
    rig = Rig(2)
    rig.submit("job", 1)
    (claim,) = rig.round(lift=False)["job"].pods[0].claims
    claim["metadata"]["ownerReferences"][0]["uid"] = "another"
    rig.put(claim)
    rig.lead()
    assert rig.round()["job"].claims == []


def test_an_event_names_no_claim_of_another_namespace_and_is_not_repeated():
    rig = Rig(1)
    secret = jobs.holding("secret", "n0", ["gpu0"])
    secret["metadata"]["namespace"] = "other"
    rig.put(secret)
    rig.submit("job", 1)
    message = rig.round()["job"].message
    assert "a claim of another namespace" in message and "secret" not in message
    assert rig.round(100) == rig.round(100) == {}
    assert rig.round(2000)["job"].message == message


def test_a_pod_or_a_template_that_cannot_be_read_is_told_so():
    rig = Rig(1)
    rig.put(jobs.template("odd", dra.request("nic", "nic", "device.driver ==")))
    rig.submit("odd", 1, "odd")
    pod = admitted(jobs.member("edited", 1, 0, jobs.pod_template("two")))
    pod["metadata"]["annotations"]["verbena.dev/same"] = "rail"
    rig.put(pod)
    steps = rig.round()
    assert "ResourceClaimTemplate odd" in steps["odd"].message
    assert "with its domain" in steps["edited-0"].message


def test_admitting_a_pod_again_or_its_copy_keeps_one_gate_and_the_template():
    gates = [{"name": "kueue.x-k8s.io/topology"}]
    first = admitted(jobs.member("g", 1, 0, jobs.pod_template("two", schedulingGates=gates)))
    second = admitted(first | {"status": {"phase": "Failed"}})
    assert second["spec"]["schedulingGates"] == [*gates, {"name": "verbena.dev/placement"}]
    record = json.loads(second["metadata"]["annotations"]["verbena.dev/claim-templates"])
    assert record == {"version": 1, "templates": {"devices": "two"}}
    assert second["spec"]["resourceClaims"] != first["spec"]["resourceClaims"]


def test_a_pod_is_warned_of_what_placement_cannot_do_for_it():
    named = [{"name": "c", "resourceClaimName": "mine"}]
    pod = jobs.member("g", 1, 0, jobs.pod_template(None, resourceClaims=named))
    assert "the scheduler chooses for mine" in hold(pod).warnings[0]
    verdict = hold(jobs.member("g", 1, 0, jobs.pod_template("two", nodeName="n0")))
    assert not verdict.patch and "names its node" in verdict.warnings[0]
