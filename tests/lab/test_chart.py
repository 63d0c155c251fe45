"""The built image under the chart's own accounts, on simulated adapters."""

import json
import sys

import pytest

from lab import dra, jobs, manifests, opensm, product
from lab.controller import NETWORKS, PODS, pod
from lab.waiting import wait_for
from tests.agent.node import RAIL0, RAIL1, SERVER, config, exclusive
from tests.command import VERBENA
from tests.lab.fabric import guids, is_ready
from tests.lab.release import AGENT, CONTROLLER, Release, containers
from tests.lab.release import is_ready as is_up
from verbena.networks.selection import NETWORK_STATUS

VF = "example.com/vf"
POOLS = json.loads(config(exclusive("vf", "rail0")))
SLICES = f"/apis/{dra.API}/resourceslices"


@pytest.fixture(scope="module")
def imported(cluster, image):
    cluster.import_image(image)
    opensm.fetch()


@pytest.fixture
def release(cluster, simulated, imported, helm):
    simulated.build(SERVER, proc=True)
    with Release(cluster) as release:
        # This kernel has no /sys/class/infiniband for isolation to cover.
        release.agent = {"hostRoot": str(simulated.root), "isolate": False}
        release.plugin = simulated.root / "opt/cni/bin/sriov"
        release.plugin.parent.mkdir(parents=True)
        release.plugin.write_text("the old plugin")
        yield release


def sockets(simulated):
    kubelet = simulated.cluster.path("/var/lib/kubelet")
    found = *kubelet.glob("*plugins*/*.sock"), *(simulated.root / "run").rglob("*.sock")
    return [path.name for path in found if path.name != "kubelet.sock"]


def assert_confined(release):
    """With the very token that kubelet has given the agent."""
    path = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    token = release.kubectl("exec", "-n", "verbena", f"daemonset/{AGENT}", "--", "cat", path).stdout

    def answer(method, path, body):
        form = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{form}"}
        return release.api.http.request(method, path, json=body, headers=headers)

    def refusal(method, path, body=None):
        reply = answer(method, path, body)
        assert reply.status_code == 403, reply.text
        return reply.json()["message"]

    for driver, node in (("verbena.dev", "other"), ("gpu.example.com", "lab")):
        theirs = dra.resource_slice(driver, node, [])
        theirs["spec"]["pool"]["name"] += "/pool"
        assert "of its own node" in refusal("POST", SLICES, theirs)
        name = release.api("POST", SLICES, theirs)["metadata"]["name"]
        assert "of its own node" in refusal("DELETE", f"{SLICES}/{name}")
        release.api("DELETE", f"{SLICES}/{name}")
    claims = f"/apis/{dra.API}/namespaces/default/resourceclaims"
    release.api("POST", claims, dra.claim("idle", dra.request("r", "claimed.example.com")))
    assert "claims of its own node" in refusal("PATCH", f"{claims}/idle/status", {"status": {}})
    freed = {"status": {"reservedFor": None}}
    assert "only Verbena's entries" in refusal("PATCH", f"{claims}/nic/status", freed)
    (entry,) = release.api("GET", f"{claims}/nic")["status"]["devices"]
    forged = {"status": {"devices": [entry | {"data": {"guid": "02:00:00:00:00:00:00:01"}}]}}
    assert "only the controller" in refusal("PATCH", f"{claims}/nic/status", forged)
    described = {"status": {"devices": [entry | {"data": {"interfaces": [{"gidIndex": 3}]}}]}}
    assert answer("PATCH", f"{claims}/nic/status", described).is_success
    for name, metadata in [
        ("claimed", {"labels": {"a": "b"}}),
        ("claimed", {"annotations": {"a": "b"}}),
        ("guid", {"annotations": {NETWORK_STATUS: "[]"}}),
    ]:
        said = refusal("PATCH", f"{PODS}/{name}/status", {"metadata": metadata})
        assert "only the network-status" in said
    own = {"metadata": {"annotations": {NETWORK_STATUS: "[]"}}}
    assert answer("PATCH", f"{PODS}/claimed/status", own).is_success
    for path in (PODS, "/api/v1/namespaces/verbena/secrets", "/api/v1/nodes"):
        assert "cannot list" in refusal("GET", path)

    maps = "/api/v1/namespaces/verbena/configmaps"
    (block,) = release.api("GET", maps, labelSelector="verbena.dev/subnet")["items"]
    name, data = "verbena-block-10.9.0.0-28", block["data"]
    for forged in (
        {"metadata": {"name": name}, "data": data | {"node": "other"}},
        {"metadata": {"name": "other"}, "data": data},
        {"metadata": {"name": name, "labels": {"verbena.dev/state": "partition"}}, "data": data},
    ):
        assert "only blocks of its own node" in refusal("POST", maps, forged)
    assert "cannot delete" in refusal("DELETE", f"{maps}/{block['metadata']['name']}")
    assert "cannot update" in refusal("PUT", f"{maps}/{block['metadata']['name']}", block)
    subnets = release.api("GET", f"{maps}/verbena-subnets")
    emptied = subnets | {"data": {"version": "1"}}
    assert "only add" in refusal("PUT", f"{maps}/verbena-subnets", emptied)
    grown = subnets | {
        "data": subnets["data"] | {"more": '{"subnet": "10.8.0.0/24", "blockPrefix": 28}'}
    }
    assert answer("PUT", f"{maps}/verbena-subnets", grown).is_success


def call_ipam(simulated, command):
    environment = {
        "CNI_COMMAND": command,
        "CNI_CONTAINERID": "leased",
        "CNI_NETNS": "/none",
        "CNI_IFNAME": "net1",
        "VERBENA_SOCKET": f"{simulated.root}/run/verbena/agent.sock",
    }
    ipam = {"type": "verbena-ipam", "subnet": "10.60.0.0/24"}
    network = json.dumps({"cniVersion": "1.0.0", "name": "n", "type": "macvlan", "ipam": ipam})
    program = simulated.root / "opt/cni/bin/verbena-ipam"
    return simulated.cluster.run(program, stdin=network, env=environment).stdout


def test_install_upgrade_and_uninstall(release, simulated):
    kubectl = release.kubectl
    pools = json.loads(config(exclusive("vf", "rail0"), exclusive("claimed", "rail1", api="dra")))
    values = {"config": pools, "agent": release.agent, "controller": {"enabled": True}}
    values |= {"dra": {"networkStatus": True}, "ipam": {"enabled": True}}
    release.install(values, "--wait")
    (first,) = release.ready(AGENT)
    release.ready(CONTROLLER)
    assert release.plugin.read_bytes().startswith(b"\x7fELF")

    kubectl.apply(dra.claim("nic", dra.request("r", "claimed.example.com")))
    kubectl.apply(manifests.pod("plugin", {VF: 1}), dra.pod("claimed", "nic"))
    names = "plugin", "claimed"
    for name in names:
        kubectl.wait_running(name)
    assert simulated.variable("plugin", "PCIDEVICE_EXAMPLE_COM_VF") in RAIL0
    assert simulated.variable("claimed", "PCIDEVICE_EXAMPLE_COM_CLAIMED") in RAIL1
    nodes = [simulated.nodes(name) for name in names]
    assert all(any(node.startswith("uverbs") for node in each) for each in nodes)
    wait_for(lambda: kubectl.get("resourceclaim", "nic")["status"].get("devices"), 30, "a status")
    release.api("POST", NETWORKS, manifests.network("ib", {"type": "ib-sriov"}))
    assert guids(release.api("POST", PODS, pod("guid", "ib")))
    assert "10.60.0." in call_ipam(simulated, "ADD")
    assert_confined(release)
    doctor = simulated.cluster.run(VERBENA, "doctor", "node", "lab", "-o", "json", check=False)
    assert doctor.returncode < 2 and "findings" in json.loads(doctor.stdout)

    before = containers(kubectl, *names)
    release.helm(
        "upgrade", "verbena", product.CHART, "--wait", values=values | {"logLevel": "debug"}
    )
    wait_for(
        lambda: release.ready(AGENT)[0]["metadata"]["uid"] != first["metadata"]["uid"],
        60,
        "a new agent",
    )
    assert "it has been asked to yield" in release.logs(AGENT)
    simulated.run_pod("later", {VF: 1})
    assert {simulated.variable(n, "PCIDEVICE_EXAMPLE_COM_VF") for n in ("plugin", "later")} == {
        *RAIL0
    }
    assert guids(release.api("POST", PODS, pod("guid-2", "ib")))

    (second,) = release.pods(AGENT)
    refused = release.helm("uninstall", "verbena", check=False)
    assert (
        refused.returncode and "claim default/nic of pod claimed" in refused.stdout + refused.stderr
    )
    assert "an address from verbena-ipam" in " ".join((refused.stdout + refused.stderr).split())
    release.helm("rollback", "verbena", "2", "--wait")
    assert "verbena-uninstall" not in kubectl("get", "-n", "verbena", "serviceaccounts").stdout
    assert release.pods(AGENT)[0]["metadata"]["uid"] == second["metadata"]["uid"]
    assert (containers(kubectl, *names), [simulated.nodes(name) for name in names]) == (
        before,
        nodes,
    )

    kubectl.delete("pod", "claimed")
    call_ipam(simulated, "DEL")
    release.helm("uninstall", "verbena", "--wait")

    def all_gone():
        assert release.leftovers() == []
        return True

    wait_for(all_gone, 25, "the release's objects to go, before kubelet would remove the slices")
    assert sockets(simulated) == []
    assert release.plugin.read_text() == "the old plugin"
    assert containers(kubectl, "plugin") == before[:1]
    kubectl.get("configmap", "-n", "verbena", "verbena-guids")


@pytest.mark.slow
def test_a_rollout_stops_at_an_agent_that_cannot_serve(release, simulated):
    values = {"config": POOLS, "agent": release.agent}
    release.install(values, "--wait")
    (first,) = release.ready(AGENT)
    release.helm("upgrade", "verbena", product.CHART, "--no-hooks", values=values | {"config": "{"})
    release.kubectl("-n", "verbena", "rollout", "restart", f"daemonset/{AGENT}")

    def has_failed_twice():
        statuses = (
            s for p in release.pods(AGENT) for s in p["status"].get("containerStatuses", ())
        )
        return any(each["restartCount"] > 1 for each in statuses)

    wait_for(has_failed_twice, 90, "the new agent to fail")
    assert [p["metadata"]["uid"] for p in release.pods(AGENT) if is_up(p)] == [
        first["metadata"]["uid"]
    ]
    simulated.run_pod("later", {VF: 1})


@pytest.mark.slow
def test_placement_runs_a_job_and_lets_waiting_pods_go_when_it_ends(release, simulated):
    kubectl, same = release.kubectl, {"verbena.dev/same": "verbena.dev/rail"}
    pools = json.loads(config(exclusive("vf", "rail0", "rail1", api="dra")))
    pools["locality"] = {"rail0": {"rail": "a"}, "rail1": {"rail": "b"}}
    values = {"config": pools, "agent": release.agent}
    values["controller"] = {"placement": True, "replicas": 1}

    def submit(name, size, count, template):
        spec = dra.pod("", "")["spec"] | {"resourceClaims": [{"name": "c0"}]}
        spec["resourceClaims"][0]["resourceClaimTemplateName"] = template
        pods = jobs.pod_template(None, same) | {"spec": spec}
        for each in jobs.group(name, size, pods)[:count]:
            wait_for(lambda each=each: release.api("POST", PODS, each), 30, "the webhook")

    def is_as_written(name):
        pod = kubectl.get("pod", name)["spec"]
        claim = kubectl.get("resourceclaim", pod["resourceClaims"][0]["resourceClaimName"])
        template = kubectl.get("resourceclaimtemplate", "nothing")["spec"]
        return "schedulingGates" not in pod and claim["spec"] == template["spec"]

    release.install(values, "--wait")
    release.callback(kubectl.delete, "resourceclaimtemplates", "--all")
    kubectl.apply(jobs.template("vf", dra.request("r", "vf.example.com")))
    kubectl.apply(jobs.template("nothing", dra.request("r", "vf.example.com", "false")))
    submit("job", 3, 3, "vf")
    names = [f"job-{number}" for number in range(3)]
    for name in names:
        kubectl.wait_running(name)
    assert sorted(simulated.variable(n, "PCIDEVICE_EXAMPLE_COM_VF") for n in names) == RAIL1
    kubectl.delete("pod", *names)

    submit("first", 2, 1, "nothing")
    release.helm("upgrade", "verbena", product.CHART, values=values | {"controller": {}})
    assert is_as_written("first-0")
    release.helm("upgrade", "verbena", product.CHART, "--wait", values=values)
    release.proxy_webhook(values)
    submit("second", 2, 1, "nothing")
    release.helm("uninstall", "verbena", "--wait")
    assert is_as_written("second-0")


def test_one_node_moves_from_the_old_plugin_and_back(release, simulated):
    cluster, kubectl = simulated.cluster, release.kubectl
    simulated.configure(exclusive("vf", "rail0"))
    pools = f"--from-file=config.json={simulated.config}"
    kubectl("create", "configmap", "-n", "kube-system", "sriovdp-config", pools)
    release.callback(kubectl.delete, "configmap", "-n", "kube-system", "sriovdp-config")

    def old_plugin():
        socket = "device-plugins/example.com_vf.sock"
        return cluster.spawn(sys.executable, "-m", "tests.agent.old_plugin", socket, VF, *RAIL0)

    def verbena(*arguments):
        return json.loads(cluster.run(VERBENA, *arguments, "-o", "json", timeout=180).stdout)

    with old_plugin():
        kubectl.wait_allocatable(VF, 2)
        simulated.run_pod("elder", {VF: 1})
        before = containers(kubectl, "elder")
        compared = verbena(
            "compare", f"--host-root={simulated.root}", f"--config={simulated.config}"
        )
        (pool,) = compared["pools"]
        assert (compared["findings"], pool["kubeletCapacity"], pool["held"]) == ([], 2, 1)

        sources = ["kube-system/sriovdp-config"]
        release.install(
            {"existingConfigMaps": sources, "agent": release.agent | {"nodes": "labelled"}}
        )
        assert release.pods(AGENT) == []
        kubectl("label", "node", "lab", "verbena.dev/agent=true")
        wait_for(lambda: "another program is using" in release.logs(AGENT), 60, "the agent to wait")
        simulated.run_pod("second", {VF: 1})
        assert simulated.variable("second", "SERVED_BY") == "old"
        kubectl.delete("pod", "second")
    release.ready(AGENT)
    kubectl.wait_allocatable(VF, 2)
    simulated.run_pod("ours", {VF: 1})
    assert simulated.variable("ours", "PCIDEVICE_EXAMPLE_COM_VF") in RAIL0

    assert [each["code"] for each in verbena("uninstall", "--node=lab")["findings"]] == ["cdi-kept"]
    assert (release.pods(AGENT), sockets(simulated)) == ([], [])
    assert release.plugin.read_text() == "the old plugin"
    with old_plugin():
        kubectl.wait_allocatable(VF, 2)
        # A container that restarts needs the CDI file that was kept.
        nodes = simulated.nodes("ours")
        kubectl.exec("ours", "kill", "1", check=False)
        wait_for(
            lambda: containers(kubectl, "ours")[0][1] and simulated.nodes("ours") == nodes,
            60,
            "a restart",
        )
        assert containers(kubectl, "elder") == before


def test_the_writer_reaches_an_opensm_on_its_host(release, tmp_path):
    (tmp_path / "opensm").mkdir()
    with opensm.Subnet(release.lab.namespaces, tmp_path / "opensm") as subnet:
        policy = {"namespaces": {"default": ["0x21"]}}
        controller = {"enabled": True, "replicas": 1, "backend": "opensm", "pkeyPolicy": policy}
        writer = {
            "nodeSelector": {"kubernetes.io/hostname": "lab"},
            "partitionsFile": str(subnet.partitions),
        }
        values = {"config": POOLS, "agent": {"nodes": "labelled"}, "controller": controller}
        release.install(values | {"opensmWriter": writer})
        release.ready(CONTROLLER)
        release.ready("verbena-opensm-writer")
        release.api(
            "POST", NETWORKS, manifests.network("team", {"type": "ib-sriov", "pkey": "0x21"})
        )
        (guid,) = guids(release.api("POST", PODS, pod("a", "team")))
        wait_for(lambda: is_ready(release.api("GET", f"{PODS}/a")), 30, "the gate to lift")
        subnet.plug(1, guid)
        wait_for(lambda: 0x8021 in subnet.pkeys(1), 30, "opensm to apply it")
        account = f"--as=system:serviceaccount:verbena:{CONTROLLER}"
        refused = release.kubectl(
            "delete", "configmap", "-n", "verbena", "verbena-pools", account, check=False
        )
        assert "only its own ConfigMaps" in refused.stderr


def test_the_applied_output_of_helm_template_is_a_working_install(release, simulated):
    controller = {"enabled": True, "replicas": 1, "hostNetwork": True, "webhookPort": 10260}
    controller["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": "default"}}
    agent = release.agent | {"shimDir": "/opt/verbena"}
    release.apply_template({"config": POOLS, "agent": agent, "controller": controller})
    release.ready(CONTROLLER)
    release.ready(AGENT)
    release.kubectl.wait_allocatable(VF, 2)
    simulated.run_pod("job", {VF: 1})
    assert simulated.variable("job", "PCIDEVICE_EXAMPLE_COM_VF") in RAIL0
    assert release.kubectl.get("-n", "verbena", "jobs")["items"] == []
    assert release.plugin.read_bytes() == (simulated.root / "opt/verbena/verbena-shim").read_bytes()
    release.api("POST", NETWORKS, manifests.network("templated", {"type": "ib-sriov"}))
    assert guids(release.api("POST", PODS, pod("guid", "templated")))
    elsewhere = "/api/v1/namespaces/kube-public/pods"
    release.api("POST", elsewhere, pod("unchecked", "[oops"), dryRun="All")


def test_an_unusable_pool_config_fails_the_install_with_its_finding(release):
    config = "resourceList:\n- resourceName: vf\n  selectors: {vendors: 15b3, isRdma: perhaps}\n"
    words = "install", "verbena", product.CHART, "--create-namespace"
    refused = release.helm(*words, values={"config": config}, check=False)
    assert refused.returncode and "/etc/verbena/config:3" in refused.stdout + refused.stderr
    assert "isRdma" in refused.stdout + refused.stderr
    assert release.kubectl.get("-n", "verbena", "daemonsets")["items"] == []


def test_pools_follow_the_nodes_labels_and_its_key_of_the_operators_config_map(release):
    kubectl, source = release.kubectl, ("-n", "kube-system", "configmap", "device-plugin-config")
    keys = {"lab": config(exclusive("vf", "rail0")), "other": config(exclusive("vf", "rail1"))}
    kubectl("create", *source, *(f"--from-literal={node}={text}" for node, text in keys.items()))
    release.callback(kubectl.delete, *source)
    release.callback(kubectl, "label", "node", "lab", "role-")
    pools = json.loads(config(exclusive("gpu", "rail1", nodeSelector={"role": "gpu"})))
    values = {"config": pools, "existingConfigMaps": ["kube-system/device-plugin-config"]}
    release.install(values | {"agent": release.agent})
    kubectl.wait_allocatable(VF, len(RAIL0), 90)
    assert kubectl.allocatable().get("example.com/gpu", "0") == "0"
    kubectl("label", "node", "lab", "role=gpu")
    kubectl.wait_allocatable("example.com/gpu", len(RAIL1))
