import os

import pytest

from verbena.demo.simulation import shipped_hosts, simulate
from verbena.findings import InputError

PF = "0000:2a:00.0"
VF0, VF1, VF2, VF3 = (f"0000:2a:00.{n}" for n in range(2, 6))
PCI = "sys/bus/pci/devices"
NET = "sys/class/net"
IB = "sys/class/infiniband"


def rail(**keys):
    return {"address": PF, "model": "connectx-6", "netdev": "rail0", "vfs": 4} | keys


EVERYTHING = {
    "adapters": [
        rail(
            vfs=6,
            vfio=[1],
            uio=[2],
            unbound=[3],
            vhostVdpa=[4],
            virtioVdpa=[5],
            subfunctions=[88],
            switchdev=True,
            acpiIndex=7,
        ),
        {"address": "0000:01:00.0", "model": "x710", "netdev": "eno1", "vfs": 1},
        {"address": "0000:01:00.1", "model": "x710", "netdev": "eno2", "vfs": 1},
        {"address": "10000:00:04.0", "vendor": "8086", "device": "0d5c", "class": "12"},
    ],
    "bonds": {"bond0": ["eno1", "eno2"]},
    "vlans": {"bond0.7": "bond0"},
    "bridges": {"br0": ["bond0.7"]},
    "softRoce": {"rxe0": "eno1"},
    "uplink6": "br0",
}


class Files:
    def __init__(self, root):
        self.root = root

    def read(self, path):
        return (self.root / path).read_text().removesuffix("\n")

    def ls(self, path):
        return sorted(os.listdir(self.root / path))

    def target(self, path):
        return os.readlink(self.root / path)

    def has(self, path):
        return os.path.lexists(self.root / path)

    def all(self):
        for folder, folders, names in os.walk(self.root):
            for name in folders + names:
                yield os.path.relpath(f"{folder}/{name}", self.root)

    def contents(self):
        def content(path):
            if (self.root / path).is_symlink():
                return self.target(path)
            return None if (self.root / path).is_dir() else self.read(path)

        return {path: content(path) for path in self.all()}

    def assert_links_resolve(self):
        links = [path for path in self.all() if (self.root / path).is_symlink()]
        assert len(links) > 50
        assert self.target("var/run") == "/run"
        for path in set(links) - {"var/run"}:
            assert (self.root / path).resolve(strict=True).is_relative_to(self.root / "sys"), path


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path.resolve() / "host")


@pytest.fixture
def host(files):
    return simulate({"adapters": [rail(link="infiniband", numa=0, vfio=[3])]}, files.root)


@pytest.mark.parametrize("description", [*shipped_hosts(), EVERYTHING])
def test_every_link_resolves_inside_the_tree(files, description):
    simulate(description, files.root)
    files.assert_links_resolve()


def test_four_hca(files):
    simulate("four-hca", files.root)
    assert files.target(f"{IB}/mlx5_1") == (
        "../../devices/pci0000:1a/0000:1a:02.0/0000:1b:00.0/0000:1c:08.0/0000:2e:00.0"
        "/0000:2f:00.0/0000:30:00.0/infiniband/mlx5_1"
    )
    assert files.ls(f"{IB}/mlx5_1/device/net") == ["ibs1"]
    assert files.read("sys/class/infiniband_verbs/uverbs1/ibdev") == "mlx5_1"
    nodes = {"issm1": "231:65", "rdma_cm": "10:58", "umad1": "231:1", "uverbs1": "231:193"}
    assert {name: files.read(f"dev/infiniband/{name}") for name in nodes} == nodes
    assert not files.has(f"{PCI}/0000:68:00.0/infiniband")
    assert files.read("proc/net/route").splitlines()[1].split()[:2] == ["eno1", "00000000"]
    assert files.ls("var/lib/kubelet") == ["device-plugins", "plugins_registry", "pod-resources"]


def test_eight_rail(files):
    simulate("eight-rail", files.root)
    assert len(files.ls(IB)) == 72
    assert files.ls(f"{IB}/mlx5_7/device/net") == ["rail7"]
    assert files.ls(f"{IB}/mlx5_8/device/net") == ["rail0v0"]
    assert [files.read(f"{NET}/rail{n}v7/device/numa_node") for n in range(8)] == list("00001111")
    assert files.read(f"{IB}/mlx5_0/ports/1/gid_attrs/types/1") == "RoCE v2"
    assert files.read(f"{IB}/mlx5_0/ports/1/gid_attrs/ndevs/1") == "rail0"
    assert files.read(f"{NET}/bond0/bonding/slaves") == "eno1 eno2"
    nodes = [files.read(f"dev/infiniband/{name}") for name in files.ls("dev/infiniband")]
    assert len(set(nodes)) == 72 * 3 + 1


def test_functions_have_the_kernels_formats(files, host):
    values = [files.read(f"{PCI}/{VF0}/{name}") for name in ("vendor", "device", "class")]
    assert values == ["0x15b3", "0x101c", "0x020700"]
    assert files.target(f"{PCI}/{PF}") == f"../../../devices/pci0000:00/0000:00:01.0/{PF}"
    assert files.target(f"{PCI}/{PF}/virtfn3") == f"../{VF3}"
    assert files.target(f"{PCI}/{VF0}/physfn") == f"../{PF}"
    assert files.target(f"{PCI}/{VF3}/driver") == "../../../../bus/pci/drivers/vfio-pci"
    assert files.target(f"{NET}/rail0v0/device") == f"../../../{VF0}"
    assert files.target(f"{PCI}/{VF3}/iommu_group") == "../../../../kernel/iommu_groups/4"
    assert files.ls("dev/vfio") == ["4", "vfio"]
    assert files.read(f"{NET}/rail0/type") == "32"
    assert files.read(f"{NET}/rail0/flags") == "0x1003"
    assert files.read(f"{NET}/rail0v0/flags") == "0x1002"


def test_vfs_run_on_into_the_next_bus(files):
    simulate({"adapters": [rail(model="x710", vfs=256)]}, files.root)
    assert files.target(f"{PCI}/{PF}/virtfn6") == "../0000:2a:01.0"
    assert files.target(f"{PCI}/{PF}/virtfn255") == "../0000:2b:00.1"


def test_ports_pkeys_and_guids(files):
    adapter = rail(
        link="infiniband", ports=2, uverbs=1, pkey=0x12, guid="0c42a10300160540", zeroGuid=[0]
    )
    simulate({"adapters": [adapter]}, files.root)
    assert files.read(f"{IB}/mlx5_0/node_guid") == "0c42:a103:0016:0540"
    assert files.read(f"{IB}/mlx5_0/ports/2/gids/0") == "fe80:0000:0000:0000:0c42:a103:0016:0541"
    assert files.read(f"{NET}/rail0d1/address").endswith("0c:42:a1:03:00:16:05:41")
    assert files.read(f"{IB}/mlx5_0/ports/1/pkeys/0") == "0x0012"
    assert files.read(f"{PCI}/{PF}/infiniband_mad/umad2/port") == "2"
    assert files.ls(f"{PCI}/{VF1}/infiniband_verbs") == ["uverbs2"]
    assert files.ls(f"{PCI}/{VF1}/infiniband_mad") == ["issm3", "umad3"]
    assert files.read(f"{IB}/mlx5_1/node_guid") == "0000:0000:0000:0000"
    assert [files.read(f"{IB}/mlx5_{n}/ports/1/state") for n in (1, 2)] == ["1: DOWN", "4: ACTIVE"]


def test_other_kinds_of_device(files):
    simulate(EVERYTHING, files.root)
    assert files.ls(f"{PCI}/{VF2}/uio") == ["uio0"]
    assert not files.has(f"{PCI}/{VF3}/driver")
    assert files.ls("dev") == ["infiniband", "net", "uio0", "vfio", "vhost-net", "vhost-vdpa-0"]
    assert files.has("sys/bus/vdpa/drivers/vhost_vdpa/vdpa0/vhost-vdpa-0")
    assert files.ls("sys/bus/vdpa/drivers/virtio_vdpa/vdpa1/virtio0/net") == ["virtio0"]
    assert files.read("sys/bus/auxiliary/devices/mlx5_core.sf.2/sfnum") == "88"
    names = [files.read(f"{NET}/{n}/phys_port_name") for n in ("rail0", "rail0r3", "rail0rs88")]
    assert names == ["p0", "pf0vf3", "pf0sf88"]
    assert files.read(f"{PCI}/{PF}/acpi_index") == "7"
    assert files.target(f"{PCI}/0000:01:00.1/virtfn0") == "../0000:01:10.1"
    assert files.target(f"{PCI}/10000:00:04.0") == "../../../devices/pci10000:00/10000:00:04.0"
    assert files.read(f"{PCI}/10000:00:04.0/class") == "0x120000"
    assert not files.has(f"{PCI}/10000:00:04.0/net")
    assert files.target(f"{IB}/rxe0") == "../../devices/virtual/infiniband/rxe0"
    assert files.read(f"{IB}/rxe0/parent") == "eno1"


def test_stacked_ipv6_uplink(files):
    host = simulate(EVERYTHING, files.root)
    assert files.has(f"{NET}/br0/lower_bond0.7/lower_bond0/lower_eno2/upper_bond0")
    assert len(files.read("proc/net/route").splitlines()) == 1
    routes = [line.split() for line in files.read("proc/net/ipv6_route").splitlines()]
    assert [(r[1], r[8], r[9]) for r in routes] == [
        ("00", "00000003", "br0"),
        ("00", "00200200", "lo"),
    ]
    host.set_link("eno1", False)
    assert files.read(f"{NET}/br0/carrier") == "1"
    host.set_link("eno2", False)
    assert files.read(f"{NET}/br0/carrier") == "0"


def test_modules_and_modes(files):
    description = {
        "adapters": [rail(vfs=1, vfio=[0])],
        "rdmaNetnsMode": "exclusive",
        "noiommu": True,
        "missingModules": ["rdma_ucm", "ib_umad", "tun"],
    }
    simulate(description, files.root)
    assert files.read("sys/module/ib_core/parameters/netns_mode") == "N"
    assert files.ls("dev/infiniband") == ["uverbs0"]
    assert files.ls("dev/vfio") == ["noiommu-1", "vfio"]
    for path in ("sys/module/rdma_ucm", "sys/class/infiniband_mad", "dev/net"):
        assert not files.has(path)


def test_set_link_touches_only_what_changes(files, host):
    def stamps():
        stats = {path: os.lstat(files.root / path) for path in files.all()}
        return {p: (s.st_ino, s.st_mtime_ns) for p, s in stats.items() if before[p] is not None}

    before = files.contents()
    old = stamps()
    host.set_link("rail0", False)
    assert files.read(f"{NET}/rail0/carrier") == "0"
    assert [files.read(f"{IB}/mlx5_{n}/ports/1/state") for n in (0, 1)] == ["1: DOWN"] * 2
    touched = {path for path, stamp in stamps().items() if stamp != old[path]}
    assert touched == {path for path, value in files.contents().items() if value != before[path]}
    host.set_link("rail0", True)
    assert files.contents() == before


def test_set_vfs(files, host):
    before = files.contents()
    host.set_vfs(PF, 6)
    assert files.read(f"{PCI}/{PF}/sriov_numvfs") == "6"
    assert files.ls(f"{PCI}/{PF}/virtfn5/net") == ["rail0v5"]
    files.assert_links_resolve()
    host.set_vfs(PF, 4)
    assert files.contents() == before


def test_rebinding_takes_the_lowest_free_numbers(files, host):
    host.bind(VF0, None)
    assert not files.has("dev/infiniband/uverbs1")
    assert not files.has(f"{PCI}/{VF0}/net")
    host.bind(VF3, "mlx5_core")
    assert files.ls(f"{PCI}/{VF3}/infiniband_verbs") == ["uverbs1"]
    assert files.ls("dev/vfio") == ["vfio"]
    files.assert_links_resolve()


def test_unbinding_a_pf_removes_its_vfs(files, host):
    host.bind(PF, None)
    assert files.ls(PCI) == ["0000:00:01.0", PF]
    assert files.read(f"{PCI}/{PF}/sriov_numvfs") == "0"


@pytest.mark.parametrize("rdma", [False, True])
def test_into_a_pod_and_back(files, host, rdma):
    before = files.contents()
    host.move_into_pod(VF0, rdma=rdma)
    assert files.ls(f"{PCI}/{VF0}/net") == []
    assert files.ls(f"{PCI}/{VF0}/infiniband") == ([] if rdma else ["mlx5_1"])
    assert files.has("sys/class/infiniband_verbs/uverbs1"), "as on the VM lab's kernel"
    assert files.read("dev/infiniband/uverbs1") == "231:193"
    files.assert_links_resolve()
    host.return_from_pod(VF0)
    assert files.contents() == before


def test_swap_uverbs(files, host):
    host.swap_uverbs(VF0, VF1)
    assert files.read("sys/class/infiniband_verbs/uverbs1/ibdev") == "mlx5_2"
    assert files.read("sys/class/infiniband_mad/umad2/ibdev") == "mlx5_1"
    assert files.ls(f"{PCI}/{VF0}/infiniband_verbs") == ["uverbs2"]
    files.assert_links_resolve()


def test_other_files_are_left_alone(files, host):
    note = (files.root / PCI / VF0).resolve() / "note"
    note.write_text("mine")
    host.set_vfs(PF, 0)
    assert os.listdir(note.parent) == ["note"]
    host.set_vfs(PF, 1)
    assert note.read_text() == "mine"
    assert files.ls(f"{PCI}/{VF0}/net") == ["rail0v0"]


def test_a_link_in_the_root_is_not_followed(files, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    files.root.mkdir()
    (files.root / "dev").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="empty folder"):
        simulate("four-hca", files.root)
    assert files.ls(".") == ["dev"]
    assert files.ls("dev") == []


@pytest.mark.parametrize(
    ("description", "words"),
    [
        ({"adapters": [rail(netdev="../../x")]}, r"adapters\[0\].netdev"),
        ({"adapters": [rail(driver="..")]}, r"adapters\[0\].driver"),
        ({"adapters": [rail(bridges=["../x"])]}, r"adapters\[0\].bridges"),
        ({"softRoce": {"../x": "lo"}}, "softRoce"),
        ({"adapters": [rail(nmua=0)]}, "Did you mean numa"),
        ({"adapters": [rail(model="cx6")]}, "no model 'cx6'.*connectx-6"),
        ({"adapters": [{"address": PF}]}, "no IDs"),
        ({"adapters": [rail(vfio=[4])]}, "no VF 4"),
        ({"adapters": [rail(vfio=[1], uio=[1])]}, "two drivers"),
        ({"adapters": [rail(totalVfs=2)]}, "exceed totalVfs"),
        ({"adapters": [rail(), rail(netdev="b")]}, "Two functions"),
        ({"adapters": [rail(), rail(address="0000:3a:00.0")]}, "2 netdevs"),
        ({"adapters": [rail(netdev="fourteen-chars")]}, "at most 15"),
        ({"adapters": [rail()], "uplink": "rial0"}, "Did you mean rail0"),
        ("nine-rail", "one of eight-rail, four-hca"),
    ],
)
def test_a_bad_description_writes_nothing(files, description, words):
    with pytest.raises(InputError, match=words):
        simulate(description, files.root)
    assert not files.root.exists()


@pytest.mark.parametrize(
    ("event", "arguments", "words"),
    [
        ("bind", (VF0, "../x"), "not a driver's name"),
        ("set_vfs", (PF, 128), "0 to 127 VFs"),
        ("set_link", ("rail9", True), "no such netdev"),
        ("swap_uverbs", (VF0, VF3), "no RDMA device"),
        ("move_into_pod", ("0000:ff:00.0",), "no such function"),
    ],
)
def test_an_impossible_event_is_refused(host, event, arguments, words):
    with pytest.raises(InputError, match=words):
        getattr(host, event)(*arguments)


def test_a_file_needs_no_quotes(files, tmp_path):
    file = tmp_path / "host.yaml"
    file.write_text(
        "adapters:\n"
        "  - {address: 0000:18:00.1, model: connectx-5, device: 1019, class: 0207, numa: -1,\n"
        "     link: infiniband, netdev: ib0, pkey: 0x8012, up: false, vfs: 1}\n"
    )
    simulate(file, files.root)
    assert files.read(f"{PCI}/0000:18:00.1/device") == "0x1019"
    assert files.read(f"{PCI}/0000:18:00.1/class") == "0x020700"
    assert files.read(f"{IB}/mlx5_1/ports/1/pkeys/0") == "0x8012"
    assert files.read(f"{NET}/ib0/operstate") == "down"


def test_a_mistake_in_a_file_names_its_line(files, tmp_path):
    file = tmp_path / "host.yaml"
    file.write_text(f"adapters:\n  - address: {PF}\n    vfs: many\n")
    with pytest.raises(InputError) as raised:
        simulate(file, files.root)
    [finding] = raised.value.findings
    assert (finding.place, finding.subject) == (f"{file}:3", "adapters[0].vfs")


def test_vfs_may_be_spaced_out(files):
    simulate({"adapters": [rail(vfs=2, vfStride=2)]}, files.root)
    assert files.read(f"{PCI}/{PF}/sriov_stride") == "2"
    assert [address[-1] for address in files.ls(PCI) if address[:-1] == PF[:-1]] == ["0", "2", "4"]


def test_a_gid_stays_when_its_netdev_moves(files):
    host = simulate({"adapters": [rail()]}, files.root)
    before = files.read(f"{IB}/mlx5_0/ports/1/gids/0")
    host.move_into_pod(PF)
    assert files.read(f"{IB}/mlx5_0/ports/1/gids/0") == before
