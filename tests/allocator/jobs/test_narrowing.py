import pytest

from lab import dra, jobs
from tests.allocator.helpers import scenario_of
from verbena.allocator.jobs.narrowing import NarrowingError, narrowed
from verbena.allocator.objects import Allocation


def narrow(devices, spec, chosen, named=()):
    cluster = scenario_of(dra.resource_slice(jobs.NIC, "n", devices)).cluster
    results = [{"request": r, "driver": jobs.NIC, "pool": "n", "device": d} for r, d in chosen]
    allocation = Allocation(result={"devices": {"results": results}})
    found = narrowed(
        {"devices": spec}, allocation, cluster.node_devices("n"), jobs.RAIL, set(named)
    )
    scenario_of(dra.new("ResourceClaim", "valid", found))
    return found["devices"]


TWINS = [dra.device(f"d{n}", {"rail": f"r{n // 2}"}) for n in range(4)]


def test_constraints_and_config_follow_a_divided_request_and_leave_with_an_alternative():
    options = [{"name": name, "deviceClassName": "nic", "count": 2} for name in "ab"]
    opaque = {"opaque": {"driver": jobs.NIC, "parameters": {}}}
    spec = {
        "requests": [{"name": "nic", "firstAvailable": options}],
        "constraints": [
            {"matchAttribute": dra.ROOT, "requests": [name]} for name in ("nic/a", "nic")
        ],
        "config": [opaque, opaque | {"requests": ["nic/b"]}],
    }
    found = narrow(TWINS, spec, [("nic/b", "d0"), ("nic/b", "d2")])
    assert [(r["name"], len(r["firstAvailable"])) for r in found["requests"]] == [
        ("nic", 1),
        ("nic-part-2", 1),
    ]
    assert [each["requests"] for each in found["constraints"]] == [["nic", "nic-part-2"]]
    assert [each.get("requests") for each in found["config"]] == [None, ["nic/b", "nic-part-2/b"]]


def test_a_request_that_a_container_names_is_refused_rather_than_given_other_rails():
    spec = {"requests": [dra.request("nic", "nic", count=2)]}
    with pytest.raises(NarrowingError, match="name the whole claim"):
        narrow(TWINS, spec, [("nic", "d0"), ("nic", "d2")], named=["nic"])
    assert len(narrow(TWINS, spec, [("nic", "d0"), ("nic", "d1")], named=["nic"])["requests"]) == 1


def test_a_request_with_the_most_selectors_keeps_them_all():
    spec = {"requests": [dra.request("nic", "nic", *["true"] * 31, "false // a comment")]}
    selectors = narrow(TWINS, spec, [("nic", "d0")])["requests"][0]["exactly"]["selectors"]
    assert len(selectors) == 32 and selectors[-1]["cel"]["expression"].startswith("(false")
