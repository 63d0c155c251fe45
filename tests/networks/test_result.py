import pytest
from hypothesis import given
from hypothesis import strategies as st

from verbena.cnierror import CniError
from verbena.networks.result import VERSIONS, parse, render

V4, V6 = {"address": "192.0.2.5/24", "gateway": "192.0.2.1"}, {"address": "2001:db8::5/64"}
INTERFACE = {"name": "net1", "mac": "02:00:00:00:00:01", "sandbox": "/run/netns/a"}
LATEST = {
    "interfaces": [INTERFACE | {"mtu": 9000, "pciID": "0000:3b:00.2"}],
    "ips": [V4 | {"interface": 0}, V6 | {"interface": 0}],
    "routes": [{"dst": "10.0.0.0/8", "table": 7}],
    "dns": {"domain": "example.com"},
}
ROUTES = [{"dst": "10.0.0.0/8"}]
FIRST = {
    "ip4": {"ip": V4["address"], "gateway": V4["gateway"], "routes": ROUTES},
    "ip6": {"ip": V6["address"]},
    "dns": LATEST["dns"],
}
STABLE = LATEST | {"interfaces": [INTERFACE], "routes": ROUTES}
MIDDLE = STABLE | {"ips": [ip | {"version": v} for ip, v in zip(LATEST["ips"], "46", strict=True)]}
SHAPES = dict(zip(VERSIONS, [FIRST, FIRST, MIDDLE, MIDDLE, MIDDLE, STABLE, LATEST], strict=True))

KEYS = "ips ip4 ip address gateway routes dst gw table interfaces name dns"
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "x", "192.0.2.1", "10.0.0.0/8", "::/0"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=8,
)


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version_is_written_and_read_in_its_shape(version):
    expected = SHAPES[version] | {"cniVersion": version}
    assert render(parse(LATEST, "it"), version) == expected
    assert render(parse(expected, "it"), version) == expected


def test_a_chain_points_later_addresses_at_the_later_interface():
    chained = parse(LATEST, "it").followed_by(parse(LATEST, "it"))
    assert [ip.interface for ip in chained.ips] == [0, 0, 1, 1]


def test_a_gateway_must_be_of_its_addresss_family():
    with pytest.raises(CniError, match="not an IPv6 address"):
        parse({"ips": [V4 | V6]}, "it")


@given(st.sampled_from([*LATEST, "ip4"]), JSON, st.sampled_from(VERSIONS))
def test_whatever_is_accepted_can_be_written_and_read_again(key, value, version):
    try:
        result = parse(LATEST | {key: value}, "it")
    except CniError as error:
        assert error.code == 6
    else:
        written = render(result, version)
        assert render(parse(written, "it"), version) == written
