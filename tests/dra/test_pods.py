"""What the driver reads from a claim's pods, and writes to them."""

import json
from types import SimpleNamespace

import pytest

from tests.apiserver import ApiServer, asynchronous, eventually, running
from tests.attach.rig import Rig
from tests.dra.rig import Driver
from verbena.dra.network_status import NetworkStatuses
from verbena.kube.objects import POD
from verbena.networks.selection import NETWORK_STATUS
from verbena.notifier import Notifier


@pytest.fixture
def driver(tmp_path, monkeypatch):
    return Driver(Rig(tmp_path, monkeypatch))


def test_a_pod_groups_claim_is_for_those_pods_of_the_node_that_name_it(driver):
    def pod(name, claim, phase="Pending"):
        spec = {"resourceClaims": [{"name": "nic"}]}
        spec["containers"] = [{"resources": {"claims": [{"name": "nic"}]}}]
        status = {"resourceClaimStatuses": [{"name": "nic", "resourceClaimName": claim}]}
        metadata = POD.new(name, "team", uid=f"uid-{name}")
        return metadata | {"spec": spec, "status": status | {"phase": phase}}

    driver.allocate("a")
    driver.stored["a"]["status"]["reservedFor"] = [
        {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "job", "uid": "g"}
    ]
    driver.stored["pods"] = 403
    assert "set dra.podGroups in the chart" in driver.call("prepare", "a")[0]
    pods = [pod("ours", "a"), pod("ended", "a", "Succeeded"), pod("other", "b")]
    driver.stored["pods"] = {"metadata": {}, "items": pods}
    assert driver.call("prepare", "a") == [""]
    prepared = driver.claims.prepared["uid-a"]
    assert (prepared.pods, prepared.containers) == ({"uid-ours": "ours"}, ((("a", ""),),))


def test_whereabouts_needs_the_network_status(driver):
    driver.allocate("a", parameters={"ipam": {"type": "whereabouts", "range": "192.0.2.0/24"}})
    assert "dra.networkStatus in the chart" in driver.call("prepare", "a")[0]
    driver.network_status = True
    assert driver.call("prepare", "a") == [""]


@pytest.mark.parametrize(
    ("before", "kept"), [(None, []), ("[oops", []), ('[{"name": "lab"}]', [{"name": "lab"}])]
)
def test_a_claims_addresses_join_multuss_in_the_network_status(driver, before, kept):
    driver.allocate("a", parameters={"interface": "rail0", "ipam": {"type": "lease"}})
    driver.call("prepare", "a")
    driver.hook("a")
    claims = SimpleNamespace(changes=Notifier(), prepared=driver.claims.prepared)

    @asynchronous
    async def written():
        async with ApiServer() as server:
            annotations = {NETWORK_STATUS: before} if before else {}
            server.put(POD, POD.new("pod-a", "team", uid="p", annotations=annotations))
            async with running(NetworkStatuses(server.connect(), claims).run()):
                await eventually(lambda: any(r.status for r in server.requested("patch")))
            stored = server.get(POD, "pod-a", "team")["metadata"]["annotations"]
            *others, ours = json.loads(stored[NETWORK_STATUS])
            assert (others, ours["interface"], ours["ips"]) == (kept, "rail0", ["192.0.2.5"])

    written()
