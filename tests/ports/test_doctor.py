"""`doctor node` on links that are degraded, and on links that only look so."""

import json
import shutil
import time
from types import SimpleNamespace

import pytest

from tests.command import verbena
from tests.ports.rails import DOWNSTREAM, PFS, SWITCHES, Rails
from verbena.doctor import hostfacts, node
from verbena.inventory.scan import scan
from verbena.journal.folder import StateFolder
from verbena.linux import netns
from verbena.linux.host import Host
from verbena.pools.config import load_config
from verbena.pools.spec import Config
from verbena.ports import history
from verbena.ports.survey import findings_of, survey

OLDER = {"port-down", "zero-guid"}


@pytest.fixture
def rails(tmp_path):
    return Rails.simulated(tmp_path / "host")


def examined(rails, config=None):
    host = Host(rails.root)
    inventory = scan(host, every_attribute=True)
    found = node.examine(inventory, hostfacts.gather(host, inventory), config or Config())
    return [each for each in found if each.code not in OLDER]


def said(rails, config=None):
    return {(each.code, each.severity, each.subject) for each in examined(rails, config)}


@pytest.mark.parametrize("link", ["ether", "infiniband"])
def test_each_degraded_rail_is_named_and_a_snapshot_says_the_same(tmp_path, link):
    rails = Rails.simulated(tmp_path / "host", link)
    assert said(rails) == set()
    rails.set_rate(PFS[0], 100)
    rails.set_pcie(PFS[1], 32, 4)
    rails.count(PFS[2], link_downed=211)
    rails.set_netdev(PFS[3], mtu=1500)

    flags = "doctor", "node", "-o", "json", "--host-root"
    result = verbena(*flags, rails.root, "--snapshot", tmp_path / "copy")
    found = {each["code"]: each for each in json.loads(result.stdout)["findings"]}
    assert result.returncode == 1
    assert {code: each["subject"] for code, each in found.items()} == {
        "link-slow": "rail0",
        "pcie-degraded": "rail1",
        "link-flapping": "rail2",
        "mtu-mismatch": "rail3",
    }
    assert "100 Gb/s" in found["link-slow"]["message"]
    assert "32 GT/s x4" in found["pcie-degraded"]["message"]
    assert "211 times" in found["link-flapping"]["message"]
    assert verbena(*flags, tmp_path / "copy").stdout == result.stdout


@pytest.mark.parametrize("rdma", [False, True])
def test_an_adapter_in_a_pod_is_read_from_that_pods_sysfs(tmp_path, monkeypatch, rdma):
    outside, inside = (Rails.simulated(tmp_path / name) for name in ("host", "pod"))
    outside.host.move_into_pod(PFS[1], rdma=rdma)
    if rdma:  # The simulation leaves the files that `Rails` has added.
        shutil.rmtree(next(outside.function(PFS[1]).glob("infiniband/*")))
    host = Host(outside.root)
    inventory = scan(host, every_attribute=True)

    def found():
        findings = findings_of(survey(host, inventory), inventory, Config())
        return [(each.code, each.subject) for each in findings]

    def namespace(root):
        return SimpleNamespace(mount_sysfs=lambda mounts: f"{root}/sys")

    subject = inventory.devices[PFS[1]].rdma_devices[0].name
    assert inventory.devices[PFS[1]].rdma_away == rdma
    assert found() == [("skipped", subject)]

    monkeypatch.setattr(netns, "each", lambda host: map(namespace, (outside.root, inside.root)))
    host.live = True
    assert found() == []
    inside.set_netdev(PFS[1], speed=100000)
    assert found() == [("link-slow", subject)]
    if rdma:
        inside.set_rdma(PFS[1], "ports/1", state="1: DOWN")
        assert found() == [("port-down", subject)]


def test_an_ethernet_interfaces_speed_counts_too(rails):
    rails.set_netdev(PFS[1], speed=100000)
    assert said(rails) == {("link-slow", "error", "rail1")}


def test_most_rails_may_be_the_slow_ones(rails):
    for address in PFS[:3]:
        rails.set_rate(address, 200)
    assert {subject for _, _, subject in said(rails)} == {"rail0", "rail1", "rail2"}


def test_a_storage_adapter_of_another_board_may_be_slower(rails):
    rails.set_rate(PFS[3], 200)
    rails.set_netdev(PFS[3], mtu=1500)
    rails.set_rdma(PFS[3], board_id="MT_0000000834")
    assert said(rails) == set()


def test_an_uncabled_port_and_an_idle_vf_are_not_judged(tmp_path):
    rails = Rails.simulated(tmp_path / "host", rail3={"carrier": False, "mtu": 1500, "vfs": 0})
    rails.set_rate(PFS[3], 10)
    rails.set_pcie(PFS[3], 2, 16)
    rails.count(PFS[3], symbol_error=65535, link_downed=40)
    rails.set_rate("0000:19:00.2", 10)
    rails.count("0000:19:00.2", link_downed=211)
    assert said(rails) == set()


def test_a_declared_mtu_may_differ(rails, tmp_path):
    rails.set_netdev(PFS[3], mtu=1500)
    file = tmp_path / "config.json"
    entry = {"selectors": {"pfNames": ["rail3"]}, "mtu": 1500, "rail": "storage"}
    file.write_text(json.dumps({"adapters": [entry]}))
    config, _ = load_config([str(file)])
    assert said(rails, config) == set()
    rails.set_rate(PFS[3], 100)
    assert said(rails, config) == {("link-slow", "error", "storage")}


def test_a_pcie_link_is_held_to_the_lesser_of_its_ends(rails):
    rails.set_pcie(DOWNSTREAM[0], 16, 16, most=(16, 16))
    rails.set_pcie(PFS[0], 16, 16)
    assert said(rails) == set()
    rails.set_pcie(PFS[0], 16, 8)
    assert said(rails) == {("pcie-degraded", "error", "rail0")}


def test_a_switchs_own_link_concerns_every_rail_behind_it(rails):
    rails.set_pcie(SWITCHES[1][1], 32, 8, most=(32, 16))
    assert {each.subject for each in examined(rails)} == {"rail2", "rail3"}
    assert all(SWITCHES[1][1] in each.message for each in examined(rails))


def test_a_narrow_pcie_link_that_still_carries_the_port_is_only_a_warning(rails):
    for address in PFS:
        rails.set_rate(address, 100)
    rails.set_pcie(PFS[0], 32, 8)
    assert said(rails) == {("pcie-degraded", "warning", "rail0")}


@pytest.mark.parametrize("text", ["Unknown", "", "nan GT/s", "inf GT/s", "-1", "0", b"\xff\xfe"])
def test_a_value_that_makes_no_sense_raises_no_alarm(rails, text):
    rails.write(rails.function(PFS[0]), current_link_speed=text, current_link_width=text)
    rails.set_netdev(PFS[0], speed=text)
    assert said(rails) == set()


def test_counts_that_every_rail_has_come_from_the_switch_or_from_age(rails):
    for address in PFS:
        rails.count(address, link_downed=60, symbol_error=4000)
    assert said(rails) == set()
    rails.count(PFS[1], symbol_error=60000)
    assert said(rails) == {("link-errors", "warning", "rail1")}


def test_the_agents_history_tells_a_counter_that_is_still_from_one_that_rises(rails):
    rails.count(PFS[2], link_downed=211)
    host = Host(rails.root)
    watched = history.History()
    for each in survey(host, scan(host)).links:
        for ago in (700, 5):
            watched.add(each.link, each.rail, time.time() - ago)
    history.record_of(StateFolder(host)).write(watched)
    assert said(rails) == set()
    rails.count(PFS[2], link_downed=215)
    assert said(rails) == {("link-flapping", "error", "rail2")}


def test_counters_that_fail_or_are_full_are_not_passed_in_silence(rails):
    rails.count(PFS[0], symbol_error="N/A (no PMA)")
    for address in PFS:
        rails.count(address, link_downed=255 if address == PFS[1] else 100)
    found = {each.subject: each for each in examined(rails)}
    assert {each.code for each in found.values()} == {"skipped"}
    assert "symbol_error" in found["rail0"].message and "link_downed" in found["rail1"].message


@pytest.mark.parametrize(("control", "is_on"), [(0x001D, True), (0x0004, True), (0x0002, False)])
def test_acs_counts_only_between_an_adapter_and_a_gpu_on_its_switch(rails, control, is_on):
    rails.add_gpu(control)
    rails.write(rails.function(DOWNSTREAM[2]), config=b"")
    expected = {("pcie-acs", "warning", name) for name in ("rail0", "rail1") if is_on}
    assert said(rails) == expected


def test_a_guest_may_have_acs_on(rails):
    rails.add_gpu(0x001D)
    rails.write(rails.root / "proc", cpuinfo="flags\t: fpu hypervisor lahf_lm")
    assert said(rails) == set()


def test_a_config_space_that_only_root_can_read_is_said_to_be_unchecked(rails):
    rails.add_gpu(0)
    rails.write(rails.function(DOWNSTREAM[0]), config=bytes(64))
    assert said(rails) == {("skipped", "info", "node")}


@pytest.mark.parametrize(
    ("keys", "peermem", "cause"),
    [
        ({}, False, None),
        ({"module": "NVIDIA UNIX x86_64 Kernel Module"}, False, "proprietary"),
        ({"module": "NVIDIA UNIX x86_64 Kernel Module"}, True, None),
        ({"linux": "5.4.0-216-generic"}, False, "Linux 5.4"),
    ],
)
def test_gpudirect_needs_peermem_or_dmabuf(rails, keys, peermem, cause):
    rails.add_gpu(0, **keys)
    if peermem:
        rails.write(rails.root / "sys/module/nvidia_peermem", version="570.86")
    found = examined(rails)
    assert [each.code for each in found] == ["gpudirect-off"] * bool(cause)
    assert all(cause in each.message for each in found)
