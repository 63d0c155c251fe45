"""`verbena status`, on real agents."""

import json
import os
import signal
import subprocess
import tarfile

import pytest

from tests.agent.node import exclusive, shared
from tests.command import VERBENA, verbena
from tests.ports.rails import PFS
from tests.status.cluster import agent_pod
from tests.waiting import until
from verbena.kube.objects import CONFIG_MAP, DEPLOYMENT, POD

VF = "example.com/vf"
POOLS = exclusive("vf", "rail0", "rail1", "rail2"), shared("hca", "rail3")


@pytest.fixture
def pair(cluster):
    nodes = [cluster.add(name, *POOLS) for name in "ab"]
    for node in nodes:
        node.serve()
    for n, device in enumerate(("0000:19:00.2", "0000:1a:00.2", "0000:39:00.2")):
        nodes[0].run_pod(f"job{n}", VF, device)
    nodes[1].run_pod("shares", "rdma/hca", "0")
    until(lambda: "uid-job2" in nodes[0].get("/status") and "uid-" in nodes[1].get("/status"))
    return nodes


def messages(document):
    return {each["code"]: each["message"] for each in document["findings"]}


def test_a_sound_cluster_is_one_row_and_faults_are_named_with_their_pods(cluster, pair):
    a, b = pair
    result = cluster.status("--wait", "--pods")
    assert result.returncode == 0
    rows = [line.split() for line in result.stdout.splitlines()]
    assert result.stdout.startswith("Found no problems. 2 of 2 agents answered.")
    assert ["a", "+1", *["400G"] * 4] in rows
    assert [VF, "devicePlugin", "2", "9", "3", "0"] in rows
    assert ["default/job1", "a", "0000:1a:00.2", "rail1", "-", "-", "-"] in rows
    assert ["default/shares", "b", PFS[3], "(shared)", "rail3", "-", "-", "-"] in rows

    a.host.set_link("rail0", up=False)
    a.rails.set_rate(PFS[1], 100)
    a.rails.count(PFS[2], link_downed=5)
    b.agents[-1].send_signal(signal.SIGSTOP)
    said = messages(
        cluster.expect(
            ("port-down", "rail0 on a"),
            ("link-slow", "rail1 on a"),
            ("link-flapping", "rail2 on a"),
            ("agent-silent", "b"),
        )
    )
    for code, pod in {"port-down": 0, "link-slow": 1, "link-flapping": 2}.items():
        assert said[code].endswith(f"It is used by default/job{pod}.")
    assert said["agent-silent"].endswith("on b: default/shares.")
    result = cluster.status()
    assert result.returncode == 1
    assert ["a", "DOWN", "SLOW", "FLAPS", "400G"] in map(str.split, result.stdout.splitlines())


def test_pods_are_named_only_to_an_account_that_may_list_them(cluster, pair):
    pair[0].rails.set_rate(PFS[1], 100)
    cluster.server.fail(
        "list", POD, status=403, times=None, when=lambda r: "fieldSelector" in r.query
    )
    document = cluster.expect(("link-slow", "rail1 on a"), flags=["--pods"])
    assert messages(document)["link-slow"].endswith("It is used by 1 unnamed pod.")
    assert "may not list them" in messages(document)["skipped"]
    assert {each["pod"] for each in document["pods"]} == {None}


def test_a_dump_replays_offline_and_has_no_credential(cluster, pair, tmp_path):
    a, _ = pair
    a.rails.set_rate(PFS[1], 100)
    cluster.expect(("link-slow", "rail1 on a"))
    pools = json.loads(a.config.read_text())
    pools["resourceList"][0]["additionalInfo"] = {"*": {"token": "hunter2"}}
    data = {"config": json.dumps(pools), "other": "hunter2"}
    cluster.server.put(CONFIG_MAP, CONFIG_MAP.new("verbena-pools", "verbena") | {"data": data})
    # It runs the command on the pod's node, as the real one does.
    kubectl = tmp_path / "bin/kubectl"
    kubectl.parent.mkdir()
    root = f"{tmp_path}/${{pod#agent-}}/host"
    kubectl.write_text(f'#!/bin/sh\npod=$6; shift 8\nexec {VERBENA} "$@" --host-root={root}\n')
    kubectl.chmod(0o755)

    dump, path = tmp_path / "dump.tar.gz", f"{kubectl.parent}:{os.environ['PATH']}"
    made = cluster.status("--dump", dump, "--pods", "-o", "json", env=os.environ | {"PATH": path})
    live = json.loads(made.stdout)
    # The fake API server keeps no logs, and the dump says that it lacks them.
    assert sum("lacks a log" in each["message"] for each in live["findings"]) == 2
    live["findings"] = [f for f in live["findings"] if f["subject"] not in ("dump", str(dump))]
    assert "exists already" in cluster.status("--dump", dump).stderr

    subprocess.run(["tar", "-xf", dump, "-C", tmp_path], check=True)
    top = tmp_path / "verbena-dump"
    for source in (dump, top):
        assert (
            json.loads(verbena("status", "--from", source, "--pods", "-o", "json").stdout) == live
        )
    config, node = top / "configs/verbena-pools_config", top / "nodes/a"
    assert "[link-slow] rail1" in verbena("doctor", "node", "--host-root", node).stdout
    replayed = json.loads(
        verbena("pools", "--config", config, "--host-root", node, "-ojson").stdout
    )
    assert [each["capacity"] for each in replayed["pools"]] == [6, 3]
    with tarfile.open(dump) as tar:
        assert not any(b"hunter2" in tar.extractfile(e).read() for e in tar if e.isfile())


def test_watch_prints_a_change_and_wait_gives_up(cluster, pair, tmp_path):
    cluster.expect()
    output = tmp_path / "output"
    with output.open("w") as file:
        command = VERBENA, "status", "--watch", "--kubeconfig", cluster.kubeconfig
        watch = subprocess.Popen(command, stdout=file, stderr=file)
    cluster.callback(watch.wait)
    cluster.callback(watch.kill)
    until(lambda: "Found no problems" in output.read_text(), timeout=60)
    pair[1].host.set_link("rail0", up=False)
    until(lambda: "[port-down] rail0 on b" in output.read_text(), timeout=60)
    assert cluster.status("--wait", "--timeout=1").returncode == 1


def test_agents_that_are_down_forbidden_or_absent_are_never_passed_in_silence(cluster):
    assert (
        "No agent runs" in messages(cluster.expect(("agent-down", "verbena-agent")))["agent-down"]
    )
    for name, ready in {"crashed": False, "older": True, "refused": True}.items():
        cluster.server.put(POD, agent_pod(name, "127.0.0.1:1", ready=ready))
    for name, status in {"older": 404, "refused": 403}.items():
        of_pod = lambda request, name=name: request.name.startswith(f"agent-{name}")  # noqa: E731
        cluster.server.fail("get", POD, status=status, times=None, when=of_pod)
    cluster.expect(("agent-down", "crashed"), ("skipped", "older"), ("forbidden", "refused"))


@pytest.mark.parametrize(
    ("args", "of_guids", "of_placement"),
    [
        (["--backend=ufm"], True, False),
        (["--no-guids", "--placement"], False, True),
        (["--backend=ufm", "--placement"], True, True),
    ],
)
def test_a_controller_that_is_down_is_blamed_only_for_its_own_work(
    cluster, args, of_guids, of_placement
):
    labels = {"app.kubernetes.io/part-of": "verbena"}
    spec = {"replicas": 0, "template": {"spec": {"containers": [{"args": args}]}}}
    deployment = DEPLOYMENT.new("verbena-controller", "verbena", labels=labels) | {"spec": spec}
    cluster.server.put(DEPLOYMENT, deployment)
    said = messages(json.loads(cluster.status("-o", "json").stdout))["controller-down"]
    assert ("partitions" in said, "placement" in said) == (of_guids, of_placement)


@pytest.mark.parametrize(
    "flags",
    ["--watch -o json", "--watch --wait", "--from x --wait", "--dump-node a", "--timeout=-1"],
)
def test_flags_that_do_not_go_together_are_refused(flags):
    assert verbena("status", *flags.split()).returncode == 2
