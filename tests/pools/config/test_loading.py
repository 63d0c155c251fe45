import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from verbena.findings import InputError
from verbena.pools.config import load_config
from verbena.pools.spec import Parent, Selector


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")

    def load(*texts):
        paths = [folder / f"{number}.yaml" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return load_config(paths)

    return load


def exclusive(selectors, more=""):
    return f"resourceList:\n- resourceName: a\n  selectors: {selectors}\n  {more}"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (
            "{vendors: 0x15B3, DEVICES: [1017, 0010]}",
            {"vendors": ("15b3",), "devices": ("1017", "0010")},
        ),
        (
            "{pciAddresses: [0000:18:00.1, 3B:00.2]}",
            {"pci_addresses": ("0000:18:00.1", "0000:3b:00.2")},
        ),
        (
            "{pfNames: [eth0#0,2-7, eth1]}",
            {"pf_names": (Parent("eth0", ((0, 0), (2, 7))), Parent("eth1"))},
        ),
        ("{rootDevices: '0000:18:00.0#3'}", {"root_devices": (Parent("0000:18:00.0", ((3, 3),)),)}),
        (
            "{pKeys: [0x1, '0xABCD'], linkTypes: InfiniBand}",
            {"pkeys": (1, 0xABCD), "link_types": ("infiniband",)},
        ),
        (
            "[{IsRdma: 'true', NeedVhostNet: true, drivers: null}]",
            {"is_rdma": True, "need_vhost_net": True},
        ),
        (
            "{acpiIndexes: [101], ddpProfiles: ICE COMMS Package}",
            {"acpi_indexes": ("101",), "ddp_profiles": ("ICE COMMS Package",)},
        ),
        ("{vdpaType: vhost}", {"vdpa_type": "vhost"}),
        ("{}", {}),
    ],
)
def test_selectors_mean_what_the_writer_meant(load, written, meant):
    config, findings = load(exclusive(written))
    assert [replace(s, places={}) for s in config.pools[0].selectors] == [Selector(**meant)]
    assert not findings


SHARED = '{"configList": [{"resourceName": "a", "rdmaHcaMax": 7, "selectors": {"ifNames": "ib0"}}]}'


@pytest.mark.parametrize(
    "source",
    [
        SHARED,
        f"kind: DaemonSet\n---\nkind: ConfigMap\ndata:\n  x: y\n  config.json: |\n    {SHARED}",
        f"kind: NicClusterPolicy\nspec:\n  rdmaSharedDevicePlugin:\n    config: '{SHARED}'",
        "rdmaSharedDevicePlugin:\n  resources:\n  - {name: a, rdmaHcaMax: 7, ifNames: [ib0]}",
    ],
)
def test_every_source_gives_the_same_pool(load, source):
    (pool,) = load(source)[0].pools
    assert (pool.resource, pool.shared, pool.slots) == ("rdma/a", True, 7)
    assert pool.selectors[0].if_names == ("ib0",)


def test_helm_values_have_the_charts_defaults(load):
    values = "rdmaSharedDevicePlugin: {useCdi: true}\nsriovDevicePlugin: {deploy: true}"
    shared, hostdev = load(values)[0].pools
    assert (shared.resource, shared.slots, shared.use_cdi) == (
        "rdma/rdma_shared_device_a",
        63,
        True,
    )
    assert (hostdev.resource, hostdev.selectors[0].is_rdma) == ("nvidia.com/hostdev", True)


@pytest.mark.parametrize(
    ("text", "code", "line", "advice"),
    [
        (exclusive("{vendor: [15b3]}"), "unknown-key", 3, "Did you mean vendors?"),
        (exclusive("{ifNames: [ib0]}"), "unknown-key", 3, "pfNames"),
        (exclusive("{}", "isRdma: true"), "legacy-key", 4, "into selectors"),
        (exclusive("{devices: ['0000:2a:00.2']}"), "selector-wrong-field", 3, "pciAddresses"),
        (exclusive("{pfNames: a}", "deviceType: accelerator"), "selector-ignored", 3, "netDevice"),
        ('{"resourceList": [{\n{"resourceName": "a", "selectors": {}}]}', "syntax", 2, "braces"),
    ],
)
def test_a_usable_config_with_a_finding(load, text, code, line, advice):
    config, (finding,) = load(text)
    assert (len(config.pools), finding.code, finding.line) == (1, code, line)
    assert advice in finding.fix


def test_pool_level_is_rdma_is_honoured(load):
    (pool,) = load(exclusive("[{}, {drivers: x}]", "isRdma: true"))[0].pools
    assert [selector.is_rdma for selector in pool.selectors] == [True, True]


@pytest.mark.parametrize(
    ("texts", "code", "line"),
    [
        (["resourceList:\n- resourceName: a"], "missing-key", 2),
        (["resourceList:\n- resourceName: ../a\n  selectors: {}"], "bad-name", 2),
        ([exclusive("{}", "resourcePrefix: ../x")], "bad-name", 4),
        ([exclusive("{pfNames: 'eth0#7-2'}")], "bad-range", 3),
        ([exclusive("{isRdma: true, vdpaType: vhost}")], "selector-conflict", 3),
        ([exclusive("{vendors: {a: b}}")], "bad-value", 3),
        ([exclusive("{}", "deviceType: gpu")], "bad-value", 4),
        ([SHARED.replace("7", "-1")], "bad-value", 1),
        ([SHARED, "\n" + SHARED], "duplicate-pool", 2),
        (["resourceList: []"], "no-pools", 1),
        (["rdmaSharedDevicePlugin:\ndeploy: true\nresources:\n- name: a"], "lost-indentation", 1),
    ],
)
def test_an_unusable_config(load, texts, code, line):
    with pytest.raises(InputError) as refusal:
        load(*texts)
    assert (refusal.value.findings[0].code, refusal.value.findings[0].line) == (code, line)


keys = st.sampled_from(
    [
        "resourceName",
        "selectors",
        "vendors",
        "pfNames",
        "pKeys",
        "isRdma",
        "deviceType",
        "additionalInfo",
        "rdmaHcaMax",
        "devices",
        "rootDevices",
        "ifNames",
        "*",
    ]
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("a1#-,:.x", max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=4),
)


@given(st.sampled_from(["resourceList", "configList"]), st.dictionaries(keys, anything))
def test_any_pool_loads_or_is_refused_with_its_place(load, kind, pool):
    try:
        config, _ = load(json.dumps({kind: [{"resourceName": "a"} | pool]}))
    except InputError as refusal:
        assert all(finding.line and finding.fix for finding in refusal.findings)
    else:
        assert config.pools[0].selectors
