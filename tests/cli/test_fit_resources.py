"""`fit` on what kubelet counts, and on the workloads of several operators."""

import json

import pytest
import yaml

from lab import dra, manifests
from tests.command import verbena

VF = "example.com/vf"


def node(name, **allocatable):
    amounts = {VF if key == "vf" else key: amount for key, amount in allocatable.items()}
    labels = {"kubernetes.io/hostname": name}
    metadata = {"name": name, "labels": labels}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "status": {"allocatable": amounts},
    }


def workload(api, kind, **spec):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": "train"}, "spec": spec}


def template(limits=None, **spec):
    return {"spec": manifests.pod("any", limits or {VF: 8}, **spec)["spec"]}


def fit(*objects, flags=()):
    return json.loads(verbena("fit", "-", *flags, "-o", "json", input=json.dumps(objects)).stdout)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({VF: 8, "cpu": "3500m"}, None),
        ({VF: 9}, "needs 9 of example.com/vf, and the node has 8 free of 8"),
        ({"example.com/vfs": 1}, "no example.com/vfs, though it has example.com/vf"),
        ({"cpu": 5}, "needs 5 of cpu"),
        ({"memory": "2Gi"}, "needs 2Gi of memory"),
    ],
)
def test_a_nodes_resources_are_counted(limits, reason):
    (pod,) = fit(node("a", vf=8, cpu=4, memory="1Gi"), manifests.pod("p", limits))["pods"]
    assert pod["verdict"] == ("no-fit" if reason else "fits")
    assert not reason or reason in pod["reasons"][0]


def test_running_pods_and_sidecars_count():
    running = manifests.pod("running", {VF: 2}, nodeName="a") | {"status": {"phase": "Running"}}
    pod = manifests.pod("p", {VF: 1})
    pod["spec"]["initContainers"] = [pod["spec"]["containers"][0] | {"restartPolicy": "Always"}]
    assert fit(node("a", vf=8), running, pod, flags=["--more"])["more"]["count"] == 2


def test_what_no_node_gives_is_said_to_be_uncounted():
    answer = fit(node("a"), manifests.pod("p", {VF: 9}))
    (skipped,) = answer["findings"]
    assert (answer["pods"][0]["verdict"], skipped["severity"]) == ("fits", "warning")
    assert VF in skipped["message"]


@pytest.mark.parametrize("resource", [VF, "deviceclass.resource.kubernetes.io/nic"])
def test_an_extended_resource_becomes_a_claim_where_no_plugin_has_it(resource):
    devices = dra.resource_slice("nic", "b", [dra.device(f"d{n}", {}) for n in range(4)])
    cluster = node("b", cpu=1), devices, dra.device_class("nic", "nic", extendedResourceName=VF)
    first, second = fit(*cluster, *(manifests.pod(n, {resource: 3}) for n in "pq"))["pods"]
    assert (first["node"], second["verdict"]) == ("b", "no-fit")
    assert "3 are held" in second["reasons"][0]
    with_plugin = fit(node("a", vf=3), *cluster, *(manifests.pod(n, {VF: 3}) for n in "pq"))
    assert [len(pod["allocations"]) for pod in with_plugin["pods"]] == [0, 1]


RUNTIME = workload(
    "trainer.kubeflow.org/v1alpha1",
    "ClusterTrainingRuntime",
    template={
        "spec": {
            "replicatedJobs": [
                {"name": "node", "template": {"spec": {"template": template({VF: 1})}}}
            ]
        }
    },
)
TRAINER = {"numNodes": 3, "resourcesPerNode": {"limits": {VF: 8}}}
TRAIN_JOB = workload(
    RUNTIME["apiVersion"], "TrainJob", runtimeRef={"name": "train"}, trainer=TRAINER
)
JOB = workload("batch/v1", "Job", parallelism=9, completions=3, template=template())
QUEUED = workload(
    "kueue.x-k8s.io/v1beta1", "Workload", podSets=[{"count": 3, "template": template()}]
)
OWNED = QUEUED | {"metadata": {"name": "w", "ownerReferences": [{"kind": "Job", "name": "train"}]}}
VOLCANO = workload(
    "batch.volcano.sh/v1alpha1",
    "Job",
    tasks=[{"replicas": n, "template": template()} for n in (1, 2)],
)


@pytest.mark.parametrize(
    "objects", [[JOB], [QUEUED], [JOB, OWNED], [VOLCANO], [TRAIN_JOB, RUNTIME]]
)
def test_a_job_is_summed_up(objects):
    assert fit(node("a", vf=8), node("b", vf=8), *objects)["summary"] == "2 of 3 pods fit"


def test_a_runtimes_jobs_that_are_written_alike_stay_apart():
    jobs = [
        {"name": name, "template": {"spec": {"template": template({VF: 1})}}}
        for name in ("node", "helper")
    ]
    runtime = RUNTIME | {"spec": {"template": {"spec": {"replicatedJobs": jobs}}}}
    text = yaml.safe_dump_all(json.loads(json.dumps([node("a", vf=25), runtime, TRAIN_JOB])))
    assert "4 of 4 pods fit" in verbena("fit", "-", input=text).stdout


def test_a_train_job_needs_its_runtime():
    (refusal,) = fit(node("a", vf=8), TRAIN_JOB)["findings"]
    assert "ClusterTrainingRuntime train" in refusal["message"]


def test_a_job_is_not_told_to_release_its_own_pod():
    devices = dra.resource_slice("nic", "a", [dra.device("d", {})])
    claim = dra.new(
        "ResourceClaimTemplate", "t", {"spec": dra.claim("", dra.request("r", "nic"))["spec"]}
    )
    uses = [{"name": "nic", "resourceClaimTemplateName": "t"}]
    job = workload(
        "batch/v1", "Job", parallelism=2, template=template({"cpu": 1}, resourceClaims=uses)
    )
    reasons = " ".join(
        fit(devices, dra.device_class("nic", "nic"), claim, job)["pods"][1]["reasons"]
    )
    assert "own earlier pods" in reasons and "releasing" not in reasons


def test_a_rail_that_no_config_names():
    devices = dra.resource_slice("verbena.dev", "a", [dra.device("d", {"pfName": "rail0"})])
    claim = dra.claim("c", dra.request("r", "vf", 'device.attributes["verbena.dev"].rail == "0"'))
    (reason,) = fit(devices, dra.device_class("vf", "verbena.dev"), claim)["pods"][0]["reasons"]
    assert "`locality`" in reason and "has(" not in reason
