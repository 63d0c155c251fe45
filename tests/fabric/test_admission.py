import json

import pytest

from verbena.fabric import ports
from verbena.fabric.admission import Admission, RefusalError
from verbena.fabric.guids import GuidSet
from verbena.fabric.ports import ISSUED, Annotations, Rules
from verbena.kube.objects import Metadata, Pod, PodSpec, PodStatus
from verbena.networks.config import MARKER
from verbena.networks.infiniband import InfiniBand, infiniband
from verbena.networks.selection import NETWORKS

RULES = Rules(
    networks={
        "team/ib": InfiniBand(),
        "team/part": InfiniBand(pkey=0x21),
        "team/typo": infiniband('{"plugins": [{"type": "ib-sriov", "pkey": 21}]}'),
        "team/eth": None,
    }
)
FRESH, OTHER, USED = (f"00:00:00:00:00:00:00:0{n}" for n in (1, 2, 3))


def pod(*entries, issued=None, phase="Pending", **spec):
    annotations = {NETWORKS: json.dumps(entries)} | ({} if issued is None else {ISSUED: issued})
    metadata = Metadata("a", "team", annotations=annotations)
    return Pod(metadata, PodSpec(**spec), PodStatus(phase))


def admit(new):
    options = {"whole": GuidSet([(1, 9)]), "in_use": {3}, "partitioning": True}
    admission = Admission(new, Annotations(new, RULES), RULES, **options)
    patch = admission.patch([1][: admission.needed])
    values = {
        change["path"].rpartition("/")[2].rpartition("~1")[2]: change["value"] for change in patch
    }
    return values | {"warnings": admission.warnings}


@pytest.mark.parametrize(
    "forged",
    [
        {"cni-args": {"guid": USED, MARKER: "configured", "pkey": "0x99"}},
        {"CNI-Args": {"GUID": USED, MARKER.upper(): "configured"}, "InfiniBand-GUID": USED},
        {"cni-args": {MARKER.upper(): "configured", MARKER: "no", "GUID": USED, "guid": ""}},
    ],
)
def test_no_spelling_of_a_marker_or_guid_survives(forged):
    (entry,) = json.loads(admit(pod({"name": "part", "mac": "kept", **forged}))["networks"])
    assert entry == {"name": "part", "mac": "kept", "cni-args": {"guid": FRESH, "pkey": "0x0021"}}


def test_a_clone_of_a_gated_pod_is_no_request():
    result = admit(pod({"name": "part", "cni-args": {"guid": USED}}, issued=USED))
    assert result["issued-guids"] == FRESH and result["schedulingGates"] == [{"name": ports.GATE}]


def test_a_request_is_neither_issued_nor_marked():
    result = admit(pod({"name": "ib", "cni-args": {"guid": OTHER}}, issued=USED))
    assert result["issued-guids"] == "" and "networks" not in result and result["schedulingGates"]


def test_a_marker_on_another_type_of_network_is_never_believed():
    entry = {"name": "eth", "cni-args": {"guid": USED, MARKER: "configured", "pkey": "0x21"}}
    assert admit(pod(entry)) == {"issued-guids": "", "warnings": []}
    admitted = pod(entry, issued="")
    assert ports.ports(admitted, Annotations(admitted, RULES), RULES) == []


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (pod({"name": "absent", "infiniband-guid": OTHER}), "does not exist"),
        (pod({"name": "typo"}), 'its pkey is 21; write it as "0x0001"'),
        (pod({"name": "ib", "infiniband-guid": "nonsense"}), "is not a GUID"),
        (pod(*[{"name": "ib", "infiniband-guid": OTHER}] * 2), "is in use"),
        (pod({"name": "ib", "infiniband-guid": OTHER}, node_name="n"), "nothing can hold it back"),
    ],
)
def test_refusals(new, reason):
    with pytest.raises(RefusalError, match=reason):
        admit(new)


def test_a_placed_pod_that_will_not_wait_for_its_partition_is_warned():
    result = admit(pod({"name": "part"}, node_name="n"))
    assert "schedulingGates" not in result and "ibKubernetesEnabled" in result["warnings"][0]


def test_a_pod_that_runs_on_its_vfs_own_guid_is_left_alone():
    running = pod({"name": "part"}, phase="Running")
    assert ports.ports(running, Annotations(running, RULES), RULES) == []
