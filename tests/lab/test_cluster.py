"""The lab itself: what the other tests in this folder take for granted."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lab import images, manifests
from lab.cluster import Cluster
from lab.errors import LabError, Timeout
from lab.processes import Pid
from lab.waiting import wait_for


def container_id(pod):
    return pod["status"]["containerStatuses"][0]["containerID"]


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_pod_survives_restarts_of_kubelet_and_containerd(cluster):
    before = cluster.kubectl.run_pod(manifests.pod("steady"))
    for service in (cluster.kubelet, cluster.containerd):
        old = service.pid
        service.restart()
        assert not old.alive
        assert service.running

    cluster.kubectl.run_pod(manifests.pod("later"))
    assert container_id(cluster.kubectl.wait_running("steady")) == container_id(before)
    assert cluster.kubectl.exec("steady", "hostname").stdout == "steady\n"


def test_reset_leaves_a_working_node_without_containers(cluster):
    cluster.kubectl.run_pod(manifests.pod("forced"))
    cluster.kubelet.stop(kill=True)
    cluster.kubectl.delete("pod", "forced", force=True)
    tasks = ("ctr", "--namespace=k8s.io", "tasks", "list", "--quiet")
    assert cluster.run(*tasks).stdout

    cluster.reset()
    assert cluster.running
    assert not cluster.run(*tasks).stdout


def test_pod_that_cannot_run_says_why(cluster):
    with pytest.raises(Timeout, match=r"Insufficient example\.com/absent"):
        cluster.kubectl.run_pod(manifests.pod("greedy", {"example.com/absent": 1}), timeout=3)


def test_there_is_no_route_out(cluster):
    routes = json.loads(cluster.run("ip", "-json", "route").stdout)
    assert {route["dst"] for route in routes} - {"10.244.0.0/24"} == {"10.250.0.0/24"}


def test_device_cgroup_admits_only_the_granted_node(cluster, tmp_path):
    write(tmp_path / "dev/labtest/granted")
    write(tmp_path / "dev/labtest/other")
    with cluster.expose(tmp_path):
        other = cluster.path("/dev/labtest/other").stat().st_rdev
        script = (
            f"ls /dev/labtest; mknod /dev/other c {os.major(other)} {os.minor(other)};"
            "cat /dev/labtest/granted /dev/other 2>&1"
        )
        ctr = ("ctr", "--namespace=k8s.io", "run", "--rm", "--device=/dev/labtest/granted")
        result = cluster.run(*ctr, images.BUSYBOX, "holder", "sh", "-c", script, check=False)

    assert result.stdout.splitlines() == [
        "granted",
        "cat: can't open '/dev/labtest/granted': No such device or address",
        "cat: can't open '/dev/other': Operation not permitted",
    ], result.stderr


def test_containerd_listens_for_nri_plugins(cluster):
    assert cluster.path("/var/run/nri/nri.sock").is_socket()


@pytest.mark.parametrize("link", ["/run", "../run"])
def test_exposed_folder_reaches_the_node_only_from_inside(cluster, tmp_path, link):
    write(tmp_path / "proc/net/route", "simulated")
    (tmp_path / "var").mkdir()
    (tmp_path / "var/run").symlink_to(link)
    before = sorted(tmp_path.rglob("*"))
    socket = "var/lib/kubelet/device-plugins/kubelet.sock"

    with cluster.expose(tmp_path, proc=True):
        cluster.run("test", "-S", tmp_path / socket)
        cluster.run("test", "-d", tmp_path / "proc/1")
        cluster.run("touch", tmp_path / "run/cdi/note")
        assert not (tmp_path / socket).exists()

    assert sorted(tmp_path.rglob("*")) == before
    assert str(tmp_path) not in cluster.run("cat", "/proc/self/mountinfo").stdout
    assert cluster.path(socket).is_socket()
    assert cluster.run("rm", "/var/run/cdi/note", check=False).returncode == 0


def test_exposed_nodes_follow_the_folder(cluster, tmp_path):
    def numbers():
        return {node.name: node.stat().st_rdev for node in cluster.path("/dev/labtest").iterdir()}

    for name, text in {"gone": "", "kept": "", "stated": "61:7\n"}.items():
        write(tmp_path / "dev/labtest" / name, text)
    with cluster.expose(tmp_path) as exposure:
        first = numbers()
        assert first["stated"] == os.makedev(61, 7)
        assert not Path("/dev/labtest").exists()

        (tmp_path / "dev/labtest/gone").unlink()
        write(tmp_path / "dev/labtest/added")
        write(tmp_path / "dev/labtest/stated", "61:8\n")
        exposure.sync()
        second = numbers()
        assert second.pop("added") not in first.values()
        assert second == {"kept": first["kept"], "stated": os.makedev(61, 8)}
    assert not cluster.path("/dev/labtest").exists()


def test_signals_reach_the_spawned_program(cluster):
    script = "trap 'exit 7' TERM; echo armed; while :; do sleep 0.1; done"
    polite, killed = (cluster.spawn("sh", "-c", script) for _ in range(2))
    wait_for(lambda: polite.output() and killed.output(), 10, "both traps")

    assert polite.stop() == 7
    killed.signal(signal.SIGSTOP)
    assert killed.kill() == -signal.SIGKILL
    assert not killed.pid.alive


def test_lab_of_a_killed_run_is_removed_by_the_next(cluster):
    name = f"killed-{os.getpid()}"
    script = (
        "import os; from lab.cluster import Cluster;"
        f"Cluster({name!r}).up(); os.kill(os.getpid(), 9)"
    )
    owner = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    assert owner.returncode == -signal.SIGKILL
    orphan = Cluster(name)
    try:
        orphan.kubectl.run_pod(manifests.pod("left"))
        programs = [Pid.load(file) for file in orphan.folder.glob("*.pid")]
        assert list(Path("/sys/fs/cgroup").rglob(f"verbena-lab-{name}-*"))

        # This `up` tidies first, and then finds its own name taken.
        with pytest.raises(LabError, match="in use"):
            Cluster(cluster.name).up()

        assert not any(program.alive for program in programs)
        assert not list(Path("/sys/fs/cgroup").rglob(f"verbena-lab-{name}-*"))
        assert not orphan.folder.exists()
        assert cluster.running
    finally:
        orphan.down()
