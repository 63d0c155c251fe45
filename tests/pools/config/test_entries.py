import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from verbena.findings import InputError
from verbena.pools.config import keys
from verbena.pools.spec import Parent, Selector

ADDRESS = "0000:18:00.1"


def exclusive(selectors="{}", rest=""):
    return f"resourceList:\n- resourceName: a\n  selectors: {selectors}\n  {rest}"


def shared(selectors="{vendors: 15b3}", rest="rdmaHcaMax: 1"):
    return exclusive(selectors, rest).replace("resourceList", "configList")


def selectors_of(config):
    return [replace(selector, places={}) for selector in config.pools[0].selectors]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("vendors: 0x15B3", Selector(vendors=("15b3",))),
        ("DEVICES: [1017, 0010, 1e10]", Selector(devices=("1017", "0010", "1e10"))),
        ("drivers: [e100, vfio-pci], vendors: null", Selector(drivers=("e100", "vfio-pci"))),
        ("pciAddresses: [18:00.1, 0000:18:00.1]", Selector(pci_addresses=(ADDRESS,))),
        ("pciAddresses: 10000:AF:00.0", Selector(pci_addresses=("10000:af:00.0",))),
        ("acpiIndexes: [101]", Selector(acpi_indexes=("101",))),
        ("pfNames: [off, Eth0]", Selector(pf_names=(Parent("off"), Parent("Eth0")))),
        ("pfNames: [eth0#0,2-7]", Selector(pf_names=(Parent("eth0", ((0, 0), (2, 7))),))),
        ("rootDevices: '18:00.1#1-3'", Selector(root_devices=(Parent(ADDRESS, ((1, 3),)),))),
        ("linkTypes: [IB, Ethernet]", Selector(link_types=("infiniband", "ether"))),
        ("ddpProfiles: ICE COMMS", Selector(ddp_profiles=("ICE COMMS",))),
        ("pKeys: [0x1, '0x0001', 7FFF, 32769]", Selector(pkeys=(1, 0x7FFF, 0x8001))),
        ("IsRdma: 'true', NeedVhostNet: on", Selector(is_rdma=True, need_vhost_net=True)),
        ("isRdma: off, vdpaType: VHost", Selector(vdpa_type="vhost")),
        ("vendors: 8086, Vendors: 8086", Selector(vendors=("8086",))),
    ],
)
def test_selector_spellings(load, written, expected):
    config, findings = load(exclusive(f"{{{written}}}", "SelectorObj: null"))
    assert (selectors_of(config), findings) == ([expected], [])


def test_pool_keys(load):
    rest = """resourcePrefix: example.com
  deviceType: auxNetDevice
  excludeTopology: true
  allowUplink: true
  additionalInfo: {"*": {Token: 0010}, "18:00.1": {token: b}}"""
    config, findings = load(exclusive("[{auxTypes: sf}, {auxTypes: [SF]}]", rest))
    [pool] = config.pools
    assert (pool.resource, pool.device_type, findings) == ("example.com/a", "auxNetDevice", [])
    assert pool.exclude_topology and pool.allow_uplink
    assert pool.additional_info == {"*": {"Token": "0010"}, ADDRESS: {"token": "b"}}
    assert selectors_of(config) == [Selector(aux_types=("sf",))] * 2


def test_selectors_of_another_device_type_are_dropped(load):
    text = exclusive("{acpiIndexes: 3, pfNames: eth0, isRdma: false}", "deviceType: accelerator")
    config, [finding] = load(text)
    assert selectors_of(config) == [Selector(acpi_indexes=("3",))]
    assert (finding.code, finding.message.split()[0]) == ("selector-ignored", "pfNames")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (exclusive("[{}, {}]", "isRdma: true"), [Selector(is_rdma=True)] * 2),
        (exclusive("", "rootDevices: [18:00.1]"), [Selector(pci_addresses=(ADDRESS,))]),
        (
            exclusive("", "rootDevices: [18:00.1]\n  sriovMode: true\n  deviceType: vfio"),
            [Selector(root_devices=(Parent(ADDRESS),), drivers=("vfio-pci",))],
        ),
        (shared("{}", "devices: [ib0]\n  rdmaHcaMax: 1"), [Selector(if_names=("ib0",))]),
    ],
)
def test_legacy_keys(load, text, expected):
    config, findings = load(text)
    assert selectors_of(config) == expected
    assert {finding.code for finding in findings} == {"legacy-key"}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (exclusive("{pfName: a}"), "mean pfNames?"),
        (exclusive("{deviceIDs: 1017}"), "here is devices"),
        (exclusive("{excludeTopology: true}"), "belongs in a resourceList pool"),
        (exclusive(rest="vendors: 15b3"), "under selectors"),
        (exclusive(rest="rdmaHcaMax: 1"), "in a configList pool"),
        (shared("{vendors: 15b3, pfNames: a}"), "here is ifNames"),
    ],
)
def test_unknown_keys(load, text, advice):
    [finding] = load(text)[1]
    assert (finding.code, finding.severity) == ("unknown-key", "warning")
    assert advice in finding.fix


@pytest.mark.parametrize(
    ("key", "field", "value", "home"),
    [
        ("devices", "devices", "0000:2A:00.2", "pciAddresses"),
        ("pciAddresses", "pci_addresses", "101e", "to devices"),
        ("rootDevices", "root_devices", "rail0", "pfNames"),
        ("pfNames", "pf_names", ADDRESS, "rootDevices"),
        ("drivers", "drivers", "ens1f0", "pfNames"),
        ("vendors", "vendors", "15b3:101e", "101e in devices"),
    ],
)
def test_misplaced_values_are_kept_and_reported(load, key, field, value, home):
    config, [finding] = load(exclusive(f"{{{key}: ['{value}']}}"))
    assert [str(each) for each in getattr(selectors_of(config)[0], field)] == [value]
    assert (finding.code, finding.severity) == ("selector-wrong-field", "error")
    assert (finding.subject, finding.line) == ("intel.com/a", 3)
    assert home in finding.fix


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        (exclusive(""), "missing-key", 3),
        (exclusive("[]"), "missing-key", 3),
        (exclusive("eth0"), "bad-value", 3),
        (exclusive("{vendors: {a: b}}"), "bad-value", 3),
        (exclusive("{vendors: [null]}"), "bad-value", 3),
        (exclusive("{devices: [1017 1018]}"), "bad-value", 3),
        (exclusive("{pKeys: 8001}"), "bad-value", 3),
        (exclusive("{pfNames: 'eth0#7-2'}"), "bad-range", 3),
        (exclusive("{pfNames: 'eth0#'}"), "bad-range", 3),
        (exclusive("{isRdma: true, vdpaType: vhost}"), "selector-conflict", 3),
        (exclusive(rest="deviceType: gpu"), "bad-value", 4),
        (exclusive(rest="deviceType: auxNetDevice"), "missing-key", 3),
        (exclusive(rest="RESOURCENAME: b"), "duplicate-key", 4),
        (shared("{vendors: []}"), "missing-key", 3),
        (shared(rest="rdmaHcaMax: -1"), "bad-value", 4),
        (shared(rest="rdmaHcaMax: 100001"), "bad-value", 4),
        (shared(rest="devices: ib0\n  rdmaHcaMax: 1"), "selector-conflict", 4),
    ],
)
def test_refusals(refused, text, code, line):
    assert [(finding.code, finding.line) for finding in refused(text)] == [(code, line)]


@pytest.mark.parametrize(
    ("rest", "slots", "codes"), [("rdmaHcaMax: '10'", 10, []), ("", 0, ["no-capacity"])]
)
def test_slots(load, rest, slots, codes):
    config, findings = load(shared(rest=rest))
    assert (config.pools[0].slots, [finding.code for finding in findings]) == (slots, codes)


@pytest.mark.parametrize("name", ["../a", "a/b", "a b", "_a", "a" * 64, "é"])
def test_bad_names(refused, name):
    [finding] = refused({"resourceList": [{"resourceName": name, "selectors": {}}]})
    assert finding.code == "bad-name"


@pytest.mark.parametrize("prefix", ["..", "a/b", "A.com", "x.kubernetes.io", "a" * 245])
def test_bad_prefixes(refused, prefix):
    [written] = refused(exclusive(rest=f"resourcePrefix: {prefix}"))
    [flag] = refused(exclusive(), resource_prefix=prefix)
    assert (written.code, written.line) == ("bad-name", 4)
    assert (flag.code, flag.subject) == ("bad-name", "--resource-prefix")


def test_names_that_share_a_variable(load):
    [finding] = load({"resourceList": [{"resourceName": n, "selectors": {}} for n in "aA"]})[1]
    assert (finding.code, finding.subject) == ("variable-clash", "intel.com/A")


@given(st.integers(0, 0xFFFF), st.sampled_from(["{:04x}", "0x{:04X}", "'{:04X}'"]))
def test_every_id_survives_yaml(load, number, form):
    config, _ = load(exclusive(f"{{devices: [{form.format(number)}]}}"))
    assert selectors_of(config) == [Selector(devices=(f"{number:04x}",))]


JUNK = st.recursive(
    st.sampled_from([None, True, -1, 1.5, "", "a", "a#1", ADDRESS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("*"), inner),
    max_leaves=3,
)


@given(
    st.sampled_from(["resourceList", "configList"]),
    st.dictionaries(st.sampled_from(keys.EXCLUSIVE_POOL.keys + keys.EXCLUSIVE_POOL.silent), JUNK),
    st.dictionaries(st.sampled_from(list(keys.APPLIES_TO)), JUNK, max_size=3),
)
def test_a_pool_is_loaded_or_refused_but_never_dropped(load, kind, pool, selector):
    try:
        config, _ = load({kind: [{"resourceName": "a", "selectors": selector, **pool}]})
    except InputError as error:
        assert all(finding.line and finding.fix for finding in error.findings)
    else:
        assert [bool(pool.selectors) for pool in config.pools] == [True]
