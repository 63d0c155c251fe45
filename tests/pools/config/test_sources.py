import pytest

from verbena.pools.config import load_config

PUBLIC = {
    "network-operator-values-v24.7.yaml": ("rdma/rdma_shared_device_a", []),
    "nicclusterpolicy-full.yaml": ("rdma/rdma_shared_device_a nvidia.com/hostdev", []),
    "rdma-shared.yaml": (
        "rdma/hca_shared_devices_a rdma/hca_shared_devices_b",
        [("legacy-key", 13)],
    ),
    "sriovdp-ddp.yaml": ("intel.com/e800_default intel.com/e800_comms", []),
    "sriovdp-dpdk.yaml": ("intel.com/intel_x710vfio", []),
    "sriovdp-rdma-v3.1.yaml": ("intel.com/mlnx_rdma", [("legacy-key", 12)]),
    "sriovdp-rdma.yaml": ("mellanox.com/mlnx_rdma intel.com/intel_rdma", []),
    "sriovdp-stock.yaml": (
        "intel.com/intel_sriov_netdevice intel.com/intel_sriov_dpdk "
        "intel.com/mlnx_sriov_rdma intel.com/brcm_sriov_bnxt",
        [],
    ),
    "sriovdp-vdpa.yaml": ("intel.com/vdpa_mlx_virtio intel.com/vdpa_mlx_vhost", [("syntax", 10)]),
}
BARE = "resourceList:\n- resourceName: a\n  selectors: {}\n"


def test_public_configs(public):
    paths = sorted((public / "configs").iterdir())
    assert set(PUBLIC) <= {path.name for path in paths}
    for path in paths:
        config, findings = load_config([path])
        resources = " ".join(pool.resource for pool in config.pools)
        found = resources, [(finding.code, finding.line) for finding in findings]
        assert found == PUBLIC.get(path.name, found)


def test_config_map_among_other_objects(load):
    text = """\
kind: ServiceAccount
---
kind: ConfigMap
data:
  notes: "{ not a config"
  pools: |
    {"resourceList": [{
      "resourceName": "vf",
      "isRdma": true,
      "selectors": {
        "pfNames": ["p4p1"]}}]}
"""
    config, [finding] = load(text, resource_prefix="mellanox.com")
    [pool] = config.pools
    assert (pool.resource, pool.place.line) == ("mellanox.com/vf", 8)
    assert pool.selectors[0].is_rdma
    assert {k: p.line for k, p in pool.selectors[0].places.items()} == {"isRdma": 9, "pfNames": 11}
    assert (finding.code, finding.subject, finding.line) == ("legacy-key", "mellanox.com/vf", 9)


@pytest.mark.parametrize("kind", ["NicClusterPolicy", "NicNodePolicy"])
def test_policies(load, kind):
    plugin = {"image": "x", "useCdi": True, "config": BARE}
    config, findings = load({"kind": kind, "spec": {"sriovDevicePlugin": plugin}})
    assert [(pool.resource, pool.use_cdi) for pool in config.pools] == [("intel.com/a", True)]
    assert findings == []


def test_helm_values_take_the_charts_defaults(load):
    config, findings = load("""\
rdmaSharedDevicePlugin:
  resources:
  - {name: a, ifNames: [ibs1]}
  - {name: b, deviceIDs: [1017], rdmaHcaMax: 10}
sriovDevicePlugin: {deploy: true, useCdi: true}
""")
    assert [(p.resource, p.slots, p.use_cdi, p.selectors[0].is_rdma) for p in config.pools] == [
        ("rdma/a", 63, False, False),
        ("rdma/b", 10, False, False),
        ("nvidia.com/hostdev", 0, True, True),
    ]
    assert [pool.selectors[0].devices for pool in config.pools] == [(), ("1017",), ()]
    assert findings == []


def test_helm_exclusive_entries_need_deploy(load, refused):
    text = "sriovDevicePlugin:\n  resources: [{name: a, devices: 101e, allowUplink: true}]\n"
    assert [finding.code for finding in refused(text)][:2] == ["no-pools", "not-deployed"]
    config, [finding] = load(text + "  deploy: true\n")
    [pool] = config.pools
    assert (pool.resource, pool.allow_uplink) == ("nvidia.com/a", True)
    assert pool.selectors[0].is_rdma
    assert (finding.code, finding.severity) == ("not-deployed", "info")


def test_flattened_helm_values(refused):
    [finding] = refused("rdmaSharedDevicePlugin:\ndeploy: true\nresources:\n- name: a\nifNames: b")
    assert (finding.code, finding.line) == ("lost-indentation", 1)


@pytest.mark.parametrize("text", ["kind: DaemonSet", "resourceList: []", "{}"])
def test_each_file_needs_a_pool(refused, text):
    [finding] = refused(BARE, text)
    assert (finding.code, finding.file[-1]) == ("no-pools", "1")


def test_duplicate_pools_name_both_places(refused):
    [finding] = refused(BARE, "\n" + BARE)
    assert (finding.code, finding.subject) == ("duplicate-pool", "intel.com/a")
    assert "/0:2 " in finding.message and "/1:3." in finding.message


def test_a_file_given_twice_is_read_once(tmp_path):
    (tmp_path / "a").write_text(BARE)
    (tmp_path / "link").symlink_to("a")
    assert len(load_config([tmp_path / "a", tmp_path / "link"])[0].pools) == 1


def test_problems_of_all_files_are_reported_together(refused):
    findings = refused("a: [", "resourceList:\n- resourceName: a\n- selectors: {isRdma: maybe}")
    assert [(f.code, f.file[-1], f.line) for f in findings] == [
        ("syntax", "0", 1),
        ("missing-key", "1", 2),
        ("missing-key", "1", 3),
        ("bad-value", "1", 3),
    ]


def test_a_flood_of_problems_stops_reading(refused):
    findings = refused("resourceList:\n" + "- x\n" * 5000)
    assert (len(findings), findings[-1].code) == (1002, "limit")


@pytest.mark.parametrize(("written", "seconds"), [([], 60), ([0], 0), ([0, 300, 90], 90)])
def test_the_shortest_rescan_interval_wins(load, written, seconds):
    texts = [f"periodicUpdateInterval: {each}" for each in written]
    assert load("\n---\n".join([BARE, *texts]))[0].rescan_seconds == seconds
