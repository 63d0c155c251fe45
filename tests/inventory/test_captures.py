"""Captures of real machines, made by the hwloc and ghw projects."""

import subprocess
from collections import Counter

from verbena.inventory.model import Port
from verbena.inventory.scan import scan
from verbena.linux.host import Host


def devices_in(public, archive, tmp_path):
    command = ["tar", "--no-same-owner", "-xf", public / "sysfs" / archive, "-C", tmp_path]
    subprocess.run(command, check=True)
    root = tmp_path if (tmp_path / "sys").is_dir() else next(tmp_path.iterdir())
    devices = scan(Host(root)).devices
    assert not any(device.unreadable for device in devices.values())
    return devices


def test_connectx3_beside_a_coprocessor(public, tmp_path):
    devices = devices_in(public, "mlx4-xeon.tar.bz2", tmp_path)
    assert {id: [n.name for n in device.netdevs] for id, device in devices.items()} == {
        "0000:02:00.0": ["eth0"],
        "0000:02:00.3": ["eth1"],
        "0000:82:00.0": ["ib0"],
    }
    hca = devices["0000:82:00.0"]
    assert (hca.pci_class, hca.driver, hca.numa_node) == ("0280", "mlx4_core", 1)
    assert (hca.pcie_path, hca.netdevs[0].link_type) == (("0000:80:02.2",), "infiniband")
    (rdma,) = hca.rdma_devices
    assert (rdma.name, rdma.uverbs) == ("mlx4_0", "uverbs0")
    assert rdma.ports == (
        Port(
            number=1,
            state="ACTIVE",
            phys_state="LinkUp",
            link_layer="InfiniBand",
            rate="56 Gb/sec (4X FDR)",
            pkey=0xFFFF,
            guid="00:02:c9:03:00:f9:bf:a1",
            umad="umad0",
            issm="issm0",
        ),
    )


def test_i350_whose_capture_has_no_sriov_links(public, tmp_path):
    devices = devices_in(public, "i350-vfs.tar.gz", tmp_path)
    assert Counter((d.vendor, d.device, d.driver) for d in devices.values()) == {
        ("14e4", "1639", "bnx2"): 4,
        ("8086", "1521", "igb"): 2,
        ("8086", "1520", "igbvf"): 8,
    }


def test_virtio_on_a_host_with_a_wide_domain(public, tmp_path):
    (device,) = devices_in(public, "wide-pci-domain.tar.bz2", tmp_path).values()
    assert (device.id, device.driver, device.numa_node) == ("0000:00:03.0", "virtio-pci", None)
    assert [netdev.name for netdev in device.netdevs] == ["ens3"]
