"""The shim as a runtime runs it, with an agent on a simulated host and with none."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.agent.node import RAIL0, Node, exclusive
from tests.attach.rig import request
from tests.command import verbena
from tests.waiting import until
from verbena.attach.kinds import PLUGINS
from verbena.cni import wire
from verbena.linux.host import Host
from verbena.networks.result import VERSIONS

CONFIG = {"cniVersion": "1.1.0", "name": "net", "deviceID": RAIL0[0]}
# As release 0.1.0. The lab's test of the upgrade runs that release itself.
WITHOUT_IPAM = """
from verbena.cni import wire
wire._MAGICS = (b"VRB1",)
"""


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    node.kubelet.start()
    node.configure(exclusive("rail", "rail0"))
    yield node
    node.close()


@pytest.fixture
def call(node, tmp_path):
    assert verbena("install-cni", tmp_path / "bin").returncode == 0

    def call(command, config=CONFIG, program="sriov", **variables):
        environment = {
            "VERBENA_SOCKET": Host(node.root).path(wire.SOCKET),
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": "abc",
            "CNI_IFNAME": "net1",
            "CNI_NETNS": str(tmp_path / "gone"),
        }
        result = subprocess.run(
            [tmp_path / "bin" / program],
            input=config if isinstance(config, str) else json.dumps(config),
            env=environment | variables,
            capture_output=True,
            text=True,
        )
        output = json.loads(result.stdout or "{}")
        assert result.returncode == ("code" in output)
        return output | ({"log": result.stderr} if result.stderr else {})

    return call


@pytest.mark.parametrize(
    ("config", "version"),
    [({"CNIVERSION": "0.4.0"}, "0.4.0"), ("", "1.1.0"), ({"cniVersion": '"'}, "1.1.0")],
)
def test_version_needs_no_agent(call, config, version):
    assert call("VERSION", config) == {"cniVersion": version, "supportedVersions": list(VERSIONS)}


def test_oversized_input_is_refused_without_an_agent(call):
    assert "1 MiB" in call("ADD", " " * (wire.MAX_CONFIG + 1))["details"]
    assert "256 KiB" in call("ADD", **dict.fromkeys("ABC", "x" * 100_000))["msg"]


def test_without_an_agent_only_del_succeeds_and_the_next_agent_carries_it_out(call, node):
    Host(node.root).path("/var/run").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(call, ["ADD", "CHECK", "STATUS", "DEL"])
        assert [output.get("code") for output in outputs] == [11, 11, 50, None]
    (tombstone,) = Host(node.root).path(wire.TOMBSTONES).iterdir()
    assert tombstone.stat().st_mode & 0o777 == 0o600
    left = wire.decode(tombstone.read_bytes())
    assert (left.program, left.environment["CNI_COMMAND"]) == ("sriov", "DEL")
    assert json.loads(left.config) == CONFIG
    cache = Host(node.root).path("/var/lib/cni/sriov/abc-net1")
    cache.parent.mkdir(parents=True)
    cache.write_text(json.dumps(CONFIG))
    node.start()
    until(lambda: not tombstone.exists(), "the tombstone to be settled")
    assert not cache.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="running a plugin in the host's root needs root")
def test_a_hung_ipam_plugin_holds_up_neither_add_nor_sigterm_and_ends_with_the_agent(call, node):
    host = Host(node.root)
    source = """#include <stdio.h>
        #include <unistd.h>
        int main(void) {
            FILE *file = fopen("/pid", "w");
            fprintf(file, "%d", getpid());
            fclose(file);
            return sleep(100);
        }"""
    compiler = ["cc", "-static", "-x", "c", "-o", node.root / "hung", "-"]
    subprocess.run(compiler, input=source, text=True, check=True)
    variables = {"CNI_COMMAND": "DEL", "CNI_CONTAINERID": "old", "CNI_IFNAME": "net1"}
    config = json.dumps(CONFIG | {"ipam": {"type": "hung"}}).encode()
    tombstone = host.path(wire.TOMBSTONES) / "1"
    tombstone.parent.mkdir(parents=True)
    tombstone.write_bytes(request(variables | {"CNI_PATH": "/"}, config, "sriov"))
    agent, pid_file = node.start(), node.root / "pid"
    pid = until(lambda: pid_file.exists() and pid_file.read_text(), "the plugin")
    program = Path("/proc", pid, "exe")
    assert call("ADD", CONFIG | {"vlan": 5000})["code"] == 7
    assert program.exists()
    agent.terminate()
    assert agent.wait(20) == 0
    until(lambda: not program.exists(), "the plugin to end")
    assert tombstone.exists()


def test_the_agents_answers_and_log_reach_the_runtime(call, node):
    node.start()
    socket = Host(node.root).path(wire.SOCKET)
    until(socket.exists, "the agent's socket")
    assert socket.stat().st_mode & 0o777 == 0o600
    assert call("STATUS") == call("DEL") == {}
    refusal = call("ADD", CONFIG | {"cniVersion": "0.3.1", "spoofchk": "yes", "vlna": 1})
    assert (refusal["cniVersion"], refusal["code"]) == ("0.3.1", 7)
    assert "spoofchk" in refusal["msg"]
    assert "did you mean vlan?" in refusal["log"]
    assert call("ADD", CNI_CONTAINERID="../abc")["code"] == 4
    assert "not a network namespace" in call("ADD", CNI_NETNS=str(node.config))["msg"]
    assert call("ADD", "{")["code"] == 6
    assert call("DEL", json.dumps(CONFIG).ljust(wire.MAX_CONFIG)) == {}
    assert not Host(node.root).path(wire.TOMBSTONES).exists()


@pytest.mark.parametrize("main", ["sriov", "macvlan"])
def test_after_a_rollback_verbena_ipam_lets_pods_end_and_tells_new_ones_why_not(call, node, main):
    node.start(patch=WITHOUT_IPAM)
    until(Host(node.root).path(wire.SOCKET).exists, "the agent's socket")
    config = CONFIG | {"type": main, "ipam": {"type": "verbena-ipam", "subnet": "10.9.0.0/24"}}
    assert call("DEL", config, "verbena-ipam") == {}
    for command, code in (("ADD", 7), ("CHECK", 7), ("STATUS", 50)):
        refusal = call(command, config, "verbena-ipam")
        assert refusal["code"] == code and "has no verbena-ipam" in refusal["msg"]
    assert call("STATUS") == {}


def test_install_keeps_what_it_replaces_and_restore_puts_it_back(tmp_path):
    (tmp_path / "sriov").write_text("the old plugin")
    (tmp_path / "sriov").chmod(0o750)
    (tmp_path / "ipoib").symlink_to("sriov")
    assert "kept as" in verbena("install-cni", tmp_path).stdout
    assert verbena("install-cni", tmp_path).stdout.count("up to date") == len(
        [*PLUGINS, "verbena-ipam"]
    )
    (tmp_path / "rdma").write_text("installed since")
    for _ in range(2):
        assert verbena("install-cni", "--restore", tmp_path).returncode == 0
        assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
            "sriov": "the old plugin",
            "ipoib": "the old plugin",
            "rdma": "installed since",
        }
    assert (tmp_path / "sriov").stat().st_mode & 0o777 == 0o750
    assert (tmp_path / "ipoib").is_symlink()


def test_install_explains_a_folder_that_it_cannot_use(tmp_path):
    (tmp_path / "file").touch()
    result = verbena("install-cni", tmp_path / "file/bin")
    assert result.returncode
    assert "Cannot change" in result.stderr
