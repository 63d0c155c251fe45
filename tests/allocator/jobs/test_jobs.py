import json

import pytest

from lab import dra, jobs
from tests.allocator.helpers import scenario_of
from tests.allocator.jobs.helpers import picks, place
from tests.command import verbena, verbena_json
from verbena.findings import InputError

BY_SWITCH = {"verbena.dev/topology": jobs.SWITCH}
ONE, TWO = jobs.pairs("one", 1), jobs.pairs("two", 2)


def servers(switches, rails=2):
    return [o for n, each in enumerate(switches) for o in jobs.server(f"n{n}", rails, 1, each)]


def nodes(pods):
    return sorted(each.node for each in pods)


def test_the_rails_are_chosen_for_the_fewest_switches():
    held = [jobs.holding(f"h{n}", f"n{n}", [f"nic{r}-0"]) for n, r in enumerate([1, 1, 0, 0])]
    job = jobs.job("j", 2, jobs.pod_template("one", BY_SWITCH))
    ((outcome, pods),) = place(*servers("abcc"), *held, ONE, job)
    assert (outcome.switches, nodes(pods)) == (["c"], ["n2", "n3"])
    assert outcome.values == {"devices/nic0": ["rail1"]}


def test_a_job_takes_the_smallest_switch_that_holds_it_or_else_the_largest_ones():
    template = jobs.pod_template("two", BY_SWITCH)
    for size, switches in ((2, ["b"]), (3, ["a"]), (5, ["a", "b"])):
        ((outcome, _),) = place(*servers("aaabbc"), TWO, jobs.job("j", size, template))
        assert outcome.switches == switches


def test_nodes_in_use_are_filled_before_a_whole_one_is_taken():
    held = [jobs.holding(f"h{n}", f"n{n}", ["gpu0", "nic0-0"]) for n in (1, 3)]
    ((_, pods),) = place(*servers("aaaa"), *held, ONE, jobs.job("j", 2, jobs.pod_template("one")))
    assert nodes(pods) == ["n1", "n3"]


def test_a_first_alternative_counts_for_more_than_a_whole_node():
    options = [{"name": f"x{n}", "deviceClassName": "nic", "count": n} for n in (2, 1)]
    template = jobs.template("t", {"name": "nic", "firstAvailable": options})
    held = jobs.holding("h", "n0", ["nic0-0"])
    ((_, (pod,)),) = place(*servers("aa"), held, template, jobs.job("j", 1, jobs.pod_template("t")))
    assert (pod.node, list(picks(pod))) == ("n1", ["nic/x2"])


def test_a_replacement_gets_the_rails_of_the_running_pods_or_waits():
    running, waiting = jobs.group("g", 2, jobs.pod_template("one"))
    uses = [{"name": "devices", "resourceClaimName": "its"}]
    running |= {"status": {"phase": "Running"}}
    running["spec"] = running["spec"] | {"nodeName": "n0", "resourceClaims": uses}
    claim = jobs.holding("its", "n0", ["nic1-0"])
    claim["status"]["allocation"]["devices"]["results"][0]["request"] = "nic0"
    given = *servers("aa"), ONE, claim, running, waiting
    ((_, (pod,)),) = place(*given)
    assert (pod.node, picks(pod)["nic0"]) == ("n1", ("nic1-0",))
    ((outcome, _),) = place(*given, jobs.holding("other", "n1", ["gpu1"]))
    assert outcome.reasons == [
        "Group default/g is placed whole or not at all, and 0 of its 1 pod would fit with rail "
        "rail1, as its other pods have.",
        "n0: `nic0` needs 1 device with rail1, and none is free. The others are with `its`.",
        "n1: `nic0` can have rail1 there, but then the pod's other requests and constraints cannot "
        "be met.",
    ]


def test_pods_that_share_a_claim_go_to_its_node():
    template = jobs.pod_template(None, resourceClaims=[{"name": "c", "resourceClaimName": "c"}])
    claim = dra.claim("c", dra.request("nic", "nic"))
    slices = jobs.server("n0", 2, 1)[1:] + jobs.server("n1", 2, 1)[1:]
    given = jobs.node("n0", cpu=1), jobs.node("n1", cpu=2), *slices, claim
    ((_, pods),) = place(*given, jobs.job("j", 2, template))
    assert nodes(pods) == ["n1", "n1"]
    ((outcome, _),) = place(*given, jobs.job("j", 3, template))
    assert outcome.verdict == "no-fit"


def test_devices_that_all_nodes_reach_are_given_once_and_a_refusal_is_not_claimed():
    wide = dra.resource_slice(jobs.NIC, "all", [dra.device(f"nic{n}", {}) for n in range(2)])
    wide["spec"] |= {"nodeName": None, "allNodes": True}
    given = *(jobs.node(f"n{n}", cpu=1) for n in range(3)), wide
    template = jobs.template("t", dra.request("nic", "nic"))
    ((_, pods),) = place(*given, template, jobs.job("j", 2, jobs.pod_template("t")))
    assert sorted(picks(pod)["nic"] for pod in pods) == [("nic0",), ("nic1",)]
    ((outcome, _),) = place(*given, template, jobs.job("j", 3, jobs.pod_template("t")))
    assert (outcome.verdict, outcome.fitting) == ("unknown", 2)


def test_a_quoted_count_is_the_same_count():
    ((outcome, _),) = place(*servers("aa"), ONE, jobs.job("j", "2", jobs.pod_template("one")))
    assert (outcome.verdict, outcome.size) == ("fits", 2)


def test_a_search_without_time_is_unknown():
    job = jobs.job("j", 2, jobs.pod_template("one"))
    ((outcome, pods),) = place(*servers("aa"), ONE, job, budget=1e-9)
    assert {outcome.verdict, *(pod.verdict for pod in pods)} == {"unknown"}


def test_each_pod_may_have_its_own_node_as_kueue_gives_it():
    pods = [
        jobs.member("g", 40, n, jobs.pod_template("one", nodeSelector={jobs.SWITCH: f"s{n}"}))
        for n in range(40)
    ]
    given = servers([f"s{n}" for n in range(40)])
    ((outcome, _),) = place(*given, ONE, *pods, jobs.holding("h", "n7", ["nic0-0"]))
    assert outcome.values == {"devices/nic0": ["rail1"]}
    ((outcome, _),) = place(*given, ONE, *pods, jobs.holding("h", "n7", ["gpu0", "gpu1"]))
    assert (outcome.verdict, outcome.fitting) == ("no-fit", 39)


def test_the_workloads_are_grouped_as_the_controller_groups_them():
    pods = jobs.pod_template("one")

    def workload(api, kind, spec):
        return {"apiVersion": api, "kind": kind, "metadata": {"name": "w"}, "spec": spec}

    parts = [{"name": n, "replicas": 2, "template": jobs.job("", 2, pods)} for n in "ab"]
    replicas = {"Master": {"template": pods}, "Worker": {"replicas": 3, "template": pods}}
    leaders = {"size": 3, "leaderTemplate": pods, "workerTemplate": pods}
    given = [
        workload("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": parts}),
        workload("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": replicas}),
        workload("x/v1", "LeaderWorkerSet", {"replicas": 2, "leaderWorkerTemplate": leaders}),
    ]
    found = [(job.name, job.size) for each in given for job, _ in place(ONE, each)]
    assert found == [
        ("JobSet default/w", 8),
        ("Kubeflow job default/w", 4),
        ("LeaderWorkerSet default/w-0", 3),
        ("LeaderWorkerSet default/w-1", 3),
    ]


@pytest.mark.parametrize(
    ("field", "key", "value", "said"),
    [
        ("labels", "verbena.dev/placement", "Job", "Write job"),
        ("labels", "verbena.dev/same", "rail", "Make it an annotation"),
        ("labels", "verbena.dev/group", "", "needs a group"),
        ("annotations", "verbena.dev/same", "rail", "with its domain"),
        ("annotations", "verbena.dev/same", "a.b/c, a.b/d", "Name one attribute"),
        ("annotations", "verbena.dev/topology", "a=b", "Name one node label"),
        ("annotations", "verbena.dev/group-size", "0", "a number from 1"),
        ("annotations", "verbena.dev/group-size", "eight", "a number from 1"),
        ("annotations", "verbena.dev/claim-templates", "{", "has been changed"),
        ("annotations", "verbena.dev/claim-templates", '{"version":2,"templates":{}}', "version 2"),
    ],
)
def test_a_mistake_in_the_labels_is_refused_with_its_fix(field, key, value, said):
    pod = jobs.member("g", 1, 0, jobs.pod_template("one"))
    pod["metadata"][field][key] = value
    with pytest.raises(InputError) as refusal:
        scenario_of(pod)
    (finding,) = refusal.value.findings
    assert said in f"{finding.message} {finding.fix}"


def test_fit_reports_jobs_and_warns_of_annotations_without_effect(tmp_path):
    typo = jobs.pod_template("one", {"verbena.dev/same": f"{jobs.NIC}/rale"})
    unlabelled = jobs.pod_template(None)
    del unlabelled["metadata"]["labels"]
    asked = {"large": (3, jobs.pod_template("two")), "typo": (1, typo), "plain": (1, unlabelled)}
    asked["small"] = 1, jobs.pod_template("one")
    objects = [
        *jobs.CLASSES,
        *servers("aa"),
        ONE,
        TWO,
        *(jobs.job(n, *a) for n, a in asked.items()),
    ]
    (file := tmp_path / "all.json").write_text(json.dumps({"kind": "List", "items": objects}))
    report = verbena_json("fit", file, "--more", status=1)
    assert [(j["verdict"], j["fitting"]) for j in report["jobs"]] == [
        ("no-fit", 2),
        ("fits", 1),
        ("fits", 1),
    ]
    assert sorted(each["code"] for each in report["findings"]) == ["no-effect", "not-opted-in"]
    assert report["more"]["count"] == 1, "only the other node has the last job's rail"
    assert "Job default/small fits with rail rail1." in verbena("fit", file).stdout
