"""What each key does on a real kernel: settings.py VF VF VFIO-VF PF."""

import sys

from cni import Attachment, host_local
from common import assert_as_before, host_state, ip, leases, records, sh, until

FIRST, SECOND, VFIO, PF = sys.argv[1:]


def sriov(container, vf, ifname="net1", **keys):
    return Attachment(container, [{"type": "sriov", "deviceID": vf, **keys}], ifname)


def vf_info(index):
    return ip("link show pf0")[0]["vfinfo_list"][index]


def every_setting():
    keys = {"vlan": 7, "vlanQoS": 3, "spoofchk": "off", "trust": "on", "max_tx_rate": 100}
    ipam = host_local("192.0.2.0/24", "2001:db8::/64", routes=[{"dst": "198.51.100.0/24"}])
    attachment = sriov("a", FIRST, mac="02:00:00:00:00:0A", mtu=1400, ipam=ipam, **keys)
    attachment.must("ADD")
    info, (link,) = vf_info(0), ip("-n a address show net1")
    assert info["vlan_list"] == [{"vlan": 7, "qos": 3}], info
    assert (info["spoofchk"], info["trust"], info["rate"]["max_tx"]) == (False, True, 100), info
    assert link["address"] == info["address"] == "02:00:00:00:00:0a"
    assert link["mtu"] == 1400
    assert {"192.0.2.2", "2001:db8::2"} <= {address["local"] for address in link["addr_info"]}
    assert ip("-n a route show 198.51.100.0/24")[0]["gateway"] == "192.0.2.1"
    interface = {"name": "net1", "mac": "02:00:00:00:00:0a", "sandbox": "/run/netns/a"}
    assert attachment.result["interfaces"] == [interface]
    attachment.must("CHECK")

    refusal = sriov("b", FIRST).call("ADD")
    assert (refusal["code"], "pod lab/a" in refusal["msg"]) == (11, True), refusal
    sriov("b", FIRST).must("DEL")
    sh("ip -n a address delete 192.0.2.2/24 dev net1")
    assert "192.0.2.2/24" in attachment.call("CHECK")["msg"]
    sh("ip -n a link set net1 down name renamed mtu 1300")
    attachment.must("DEL")


def settings_that_the_driver_refuses():
    for keys in ({"link_state": "disable"}, {"min_tx_rate": 10}, {"mtu": 60000}):
        error = sriov("a", FIRST, vlan=9, ipam=host_local(), **keys).call("ADD")
        assert error["code"] == 999, error


def refusals():
    assert "is a PF" in sriov("a", PF).call("ADD")["msg"]
    sh("ip route add default dev pf0v1 metric 9")
    assert "uplink" in sriov("a", SECOND).call("ADD")["msg"]
    sh("ip route delete default dev pf0v1")
    assert "already has an interface lo" in sriov("a", FIRST, "lo").call("ADD")["msg"]


def dpdk():
    attachment = sriov("a", VFIO, vlan=5, mac="02:00:00:00:00:05", ipam=host_local())
    attachment.must("ADD")
    assert vf_info(2)["vlan_list"] == [{"vlan": 5}]
    assert attachment.result["interfaces"][0]["mac"] == "02:00:00:00:00:05"
    assert len(attachment.result["ips"]) == len(leases()) == 1
    attachment.must("DEL")


def two_rails_on_one_subnet():
    keys = {"sourceRouting": True, "ipam": host_local(routes=[{"dst": "0.0.0.0/0"}])}
    rails = [sriov("a", FIRST, "net1", **keys), sriov("a", SECOND, "net2", **keys)]
    for rail in rails:
        rail.must("ADD")
    for rail in rails:
        source = rail.result["ips"][0]["address"].partition("/")[0]
        for target in ("192.0.2.200", "203.0.113.1"):
            assert ip(f"-n a route get {target} from {source}")[0]["dev"] == rail.ifname
    assert not ip("-n a route show default")
    assert sh("ip netns exec a cat /proc/sys/net/ipv4/conf/net2/arp_ignore") == "1\n"
    for rail in rails:
        rail.must("DEL")
    assert len(ip("-n a rule")) == 3


def a_new_address_is_announced():
    """A neighbour that knew the address under another MAC learns the new one."""
    sriov("b", SECOND).must("ADD")
    stale = "lladdr 02:00:00:00:00:99 dev net1 nud stale"
    sh("ip -n b address add 192.0.2.9/24 dev net1; ip -n b address add 2001:db8::9/64 dev net1")
    sh(f"ip -n b neigh add 192.0.2.77 {stale}; ip -n b neigh add 2001:db8::77 {stale}")
    until(lambda: "LOWER_UP" in ip("-n b link show net1")[0]["flags"], "carrier")
    addresses = [{"address": "192.0.2.77/24"}, {"address": "2001:db8::77/64"}]
    attachment = sriov("a", FIRST, ipam={"type": "static", "addresses": addresses})
    attachment.must("ADD")
    mac = attachment.result["interfaces"][0]["mac"]
    until(lambda: [n.get("lladdr") for n in ip("-n b neigh")].count(mac) >= 2, "announcements", 20)
    attachment.must("DEL")
    sriov("b", SECOND).must("DEL")


def a_dead_sandbox_is_swept():
    sh("ip netns add c")
    sriov("c", FIRST, vlan=9, mtu=1400, ipam=host_local()).must("ADD")
    sh("ip netns delete c")
    until(lambda: not records(), "the sweep")


sh("ip netns add a; ip netns add b")
before = host_state()
for scenario in (
    every_setting,
    settings_that_the_driver_refuses,
    refusals,
    dpdk,
    two_rails_on_one_subnet,
    a_new_address_is_announced,
    a_dead_sandbox_is_swept,
):
    scenario()
    assert_as_before(before, scenario.__name__)
    print("passed:", scenario.__name__, flush=True)
