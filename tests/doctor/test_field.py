"""The cases from the field, each held to its expected.md. Case 09 also runs in the lab."""

import shutil

import pytest
import yaml

from tests.command import verbena, verbena_json
from tests.doctor.helpers import case, errors, found, text
from verbena.demo.simulation import simulate


def host_of(folder, root):
    """A simulated host with the functions that the case's node.yaml lists."""
    listed = yaml.safe_load((folder / "node.yaml").read_text())["devices"]
    adapters = []
    for pf in (each for each in listed if each["function"] == "pf"):
        vfs = [each for each in listed if each.get("parent") == pf["pci"]]
        adapter = {"address": pf["pci"], "model": "connectx-7", "vfs": len(vfs)}
        adapter |= {key: pf[key] for key in ("device", "netdev", "link")}
        adapter["zeroGuid"] = [
            n for n, vf in enumerate(vfs) if vf.get("portGuid", "").startswith("00:00")
        ]
        adapter |= {"firstVf": vfs[0]["pci"]} if vfs else {}
        adapters.append(adapter)
    return simulate({"adapters": adapters}, root)


def checked(number, root, status=1):
    host_of(case(number), root)
    files = case(number) / "config.json", case(number) / "manifests.yaml"
    return found("check", *files, f"--host-root={root}", status=status)


def test_both_wrong_selectors_are_named(tmp_path):
    host_of(case(1), tmp_path)
    config = f"--config={case(1) / 'config.json'}"
    findings = found("doctor", "node", f"--host-root={tmp_path}", config)
    said = text(each for listed in findings.values() for each in listed)
    for word in ("pciAddresses", "101e", "mlx5_ib", "mlx5_core"):
        assert word in said


def test_a_network_that_names_another_resource(tmp_path):
    findings = checked(3, tmp_path)
    assert errors(findings) == {"resource-mismatch"}
    assert "example.com/rail0" in findings["resource-mismatch"][0]["fix"]


def test_a_pf_among_vfs(tmp_path):
    findings = checked(4, tmp_path)
    assert errors(findings) == {"pf-in-vf-pool"}
    said = text(findings["pf-in-vf-pool"])
    assert "0000:5c:00.0" in said and '"devices": ["101e"]' in said
    assert "0000:2a:00.0" not in said


@pytest.fixture
def stale(tmp_path):
    """The spec was right until two VFs came back in the other order."""
    adapters = [
        {"address": "0000:20:00.0", "model": "connectx-7", "vfs": 2},
        {"address": "0000:2a:00.0", "model": "connectx-7", "vfs": 3, "firstVf": "0000:2a:00.1"},
    ]
    root = tmp_path / "host"
    host = simulate({"adapters": adapters}, root)
    (root / "etc/cdi").mkdir(parents=True)
    shutil.copy(case(6) / "cdi-spec.json", root / "etc/cdi")
    assert "stale-cdi" not in found("doctor", "node", f"--host-root={root}", status=0)
    host.swap_uverbs("0000:2a:00.1", "0000:2a:00.2")
    return root


def test_a_cdi_spec_whose_nodes_all_exist_can_be_stale(stale):
    first, second = found("doctor", "node", f"--host-root={stale}")["stale-cdi"]
    assert (first["subject"], second["subject"]) == ("0000:2a:00.1", "0000:2a:00.2")
    assert "now has uverbs5" in first["message"] and "now has uverbs4" in second["message"]


def test_a_snapshot_replays_without_the_hosts_other_files(stale, tmp_path):
    (stale / "etc/shadow").write_text("hush")
    saved = tmp_path / "snapshot"
    first = found("doctor", "node", f"--host-root={stale}", f"--snapshot={saved}")
    devices = verbena_json("devices", f"--host-root={stale}")
    assert verbena("doctor", "node", f"--host-root={stale}", f"--snapshot={saved}").returncode == 2
    shutil.rmtree(stale)
    assert found("doctor", "node", f"--host-root={saved}") == first
    assert verbena_json("devices", f"--host-root={saved}") == devices
    assert not (saved / "etc").exists()


def test_a_zero_guid_that_nothing_replaces(tmp_path):
    findings = checked(8, tmp_path)
    assert errors(findings) == {"zero-guid"}
    said = text(findings["zero-guid"])
    assert "0000:2a:00.2" in said and "0000:2a:00.1" not in said and "GUID is not valid" in said


def test_one_network_twice_is_valid():
    assert not errors(found("check", case(9) / "manifests.yaml", status=0))


@pytest.mark.parametrize(
    ("number", "code", "words"),
    [
        (10, "memlock", ["8 MiB", "IPC_LOCK is not in effect", "2000", "LimitMEMLOCK=infinity"]),
        (11, "gid-mismatch", ["index 7", "7 on worker-0", "11 on worker-1", "Remove"]),
        (12, "mtu-mismatch", ["4096 on worker-0", "1024 on worker-1", "4200"]),
        (14, "socket-fallback", ["TCP", "mlx5_0", "library loaded", "Request a resource"]),
    ],
)
def test_logs(number, code, words):
    findings = found("doctor", "log", case(number))
    assert errors(findings) == {code}
    assert [word for word in words if word not in text(findings[code])] == []
    assert "hugepage" not in text(findings[code])


def test_a_log_alone_makes_mtu_only_a_candidate():
    findings = found("doctor", "log", case(12) / "nccl.log", status=0)
    assert "Candidates" in text(findings["mtu-mismatch"])
    assert "both ends" in text(findings["mtu-mismatch"])


def test_no_aligned_pair():
    result = verbena("fit", case(15) / "cluster.yaml", case(15) / "claim.yaml")
    assert result.returncode == 1
    for word in ("pcieRoot", "notebook", "data-loader", "alone"):
        assert word in result.stdout
