import pytest

from lab import jobs
from verbena.allocator.pods import Pod
from verbena.controller.placement import sizes
from verbena.controller.placement.members import Member

OPTED_IN, PLAIN = jobs.pod_template(None), {"spec": jobs.pod_template(None)["spec"]}
KUBEFLOW = "training.kubeflow.org"


def workload(kind, spec, group="x", **more):
    metadata = {"name": "w", "annotations": {}}
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": spec, **more}


def member(labels, owners=(), *, placed=False, phase="Pending"):
    metadata = {"uid": "u", "ownerReferences": list(owners)}
    document = {"metadata": metadata, "spec": {"containers": []}, "status": {"phase": phase}}
    return Member.of(document, Pod(namespace="n", name="p", labels=labels, placed=placed))


def part(name, replicas, parallelism, pods, **more):
    return {"name": name, "replicas": replicas, "template": jobs.job("", parallelism, pods), **more}


@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        ({}, {}, 1),
        ({"parallelism": 4}, {"succeeded": 1}, 4),
        ({"parallelism": 4, "completions": 3}, {}, 3),
        ({"parallelism": 4, "completions": 6}, {"succeeded": 4}, 2),
        ({"parallelism": 4, "completions": 8}, {"succeeded": 1, "failedIndexes": "0,2-4"}, 3),
    ],
)
def test_a_job_waits_for_no_more_pods_than_it_has_left_to_run(spec, status, expected):
    size = sizes.size_of(workload("Job", spec, status=status))
    assert size == sizes.Size({"": expected}, counts_ended=False)


def test_only_templates_that_opt_in_are_counted():
    parts = [part("data", 1, 1, PLAIN), part("node", 2, 4, OPTED_IN)]
    assert sizes.size_of(workload("JobSet", {"replicatedJobs": parts})) == (
        {"node": 8},
        False,
        True,
    )
    leaders = {"size": 4, "leaderTemplate": PLAIN, "workerTemplate": OPTED_IN}
    size = sizes.size_of(workload("LeaderWorkerSet", {"leaderWorkerTemplate": leaders}))
    assert size.pods == {"leader": 0, "worker": 3}


def test_a_part_that_is_made_later_is_not_waited_for():
    replicas = {"Launcher": {"template": OPTED_IN}, "Worker": {"replicas": 2, "template": OPTED_IN}}
    workers = [member({f"{KUBEFLOW}/job-role": "worker"})] * 2
    for policy, missing in (("AtStartup", (2, 3)), ("WaitForWorkersReady", None)):
        spec = {"mpiReplicaSpecs": replicas, "launcherCreationPolicy": policy}
        size = sizes.size_of(workload("MPIJob", spec, "kubeflow.org"))
        assert size.missing(workers[0], workers) == missing

    leader, worker = (member({"leaderworkerset.sigs.k8s.io/worker-index": n}) for n in "01")
    spec = {"leaderWorkerTemplate": {"size": 3, "workerTemplate": OPTED_IN}}
    assert sizes.size_of(workload("LeaderWorkerSet", spec)).missing(leader, [leader]) == (1, 3)
    size = sizes.size_of(workload("LeaderWorkerSet", spec | {"startupPolicy": "LeaderReady"}))
    assert size.missing(leader, [leader]) is None
    assert size.missing(worker, [leader, worker]) == (1, 2)

    parts = [part("a", 1, 1, OPTED_IN), part("b", 1, 2, OPTED_IN, dependsOn=[{"name": "a"}])]
    first = member({"jobset.sigs.k8s.io/replicatedjob-name": "a"})
    size = sizes.size_of(workload("JobSet", {"replicatedJobs": parts}))
    assert size.missing(first, [first]) is None


def test_a_replacement_waits_only_if_no_pod_runs():
    size, new = sizes.Size({"": 3}), member({})
    assert size.missing(new, [new, member({}, placed=True)]) is None
    assert size.missing(new, [new, member({}, placed=True, phase="Succeeded")]) == (2, 3)


def test_the_outermost_workload_is_asked():
    job = {"batch.kubernetes.io/job-name": "inner"}
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}
    found = [
        sizes.workload_of(member(job | labels, owners))
        for labels, owners in (
            ({}, ()),
            ({"jobset.sigs.k8s.io/jobset-name": "w"}, ()),
            ({f"{KUBEFLOW}/job-name": "w"}, [{"apiVersion": "batch/v1", "kind": "Job"}]),
            ({f"{KUBEFLOW}/job-name": "w"}, [owner]),
        )
    ]
    assert [kind.path("n", name) for kind, name in found] == [
        "/apis/batch/v1/namespaces/n/jobs/inner",
        "/apis/jobset.x-k8s.io/v1alpha2/namespaces/n/jobsets/w",
        "/apis/kubeflow.org/v2beta1/namespaces/n/mpijobs/w",
        "/apis/kubeflow.org/v1/namespaces/n/pytorchjobs/w",
    ]
    assert sizes.workload_of(member(job | {"verbena.dev/group": "g"})) is None
