"""A real kubelet and containerd give real pods what the agent offers."""

import json

import pytest

from lab import manifests
from tests.agent.node import SERVER, exclusive, shared

with_and_without_cdi = pytest.mark.parametrize("cdi", [[], ["--use-cdi"]], ids=["specs", "cdi"])


def rdma_nodes(*numbers):
    return {"rdma_cm"} | {f"{kind}{n}" for n in numbers for kind in ("uverbs", "umad", "issm")}


@with_and_without_cdi
def test_a_config_map_with_the_old_flags(simulated, cdi):
    adapters = [
        {"address": "0000:3b:00.0", "model": "connectx-5", "netdev": "p4p1", "vfs": 2},
        {"address": "0000:5e:00.0", "model": "connectx-5", "netdev": "p4p2", "vfs": 2},
    ]
    simulated.build({"adapters": adapters})
    selectors = {"vendors": ["15b3"], "devices": ["1018"], "pfNames": ["p4p1"]}
    pool = {"resourceName": "mlnx_sriov_rdma", "isRdma": True, "selectors": selectors}
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "sriovdp-config"}}
    config_map["data"] = {"config.json": json.dumps({"resourceList": [pool]})}
    simulated.config.write_text(json.dumps(config_map))
    simulated.start("--log-dir=sriovdp", "--log-level=10", "--resource-prefix=mellanox.com", *cdi)
    simulated.kubectl.wait_allocatable("mellanox.com/mlnx_sriov_rdma", 2)

    simulated.run_pod("job", {"mellanox.com/mlnx_sriov_rdma": 1})

    address = simulated.variable("job", "PCIDEVICE_MELLANOX_COM_MLNX_SRIOV_RDMA")
    own = {"0000:3b:00.2": 2, "0000:3b:00.3": 3}[address]
    assert simulated.nodes("job") == rdma_nodes(own)
    # No driver is behind the lab's nodes: ENXIO means that the device cgroup let the open pass.
    granted = simulated.kubectl.exec("job", "cat", f"/dev/infiniband/uverbs{own}", check=False)
    assert "No such device or address" in granted.stderr
    forge = "mknod /dev/other c 231 196 && cat /dev/other"
    assert "not permitted" in simulated.kubectl.exec("job", "sh", "-c", forge, check=False).stderr


@with_and_without_cdi
def test_the_operators_helm_values(simulated, cdi):
    simulated.build("four-hca")
    simulated.config.write_text("""
rdmaSharedDevicePlugin:
  deploy: true
  resources:
    - name: rdma_shared_device_a
      ifNames: [ibs1]
      rdmaHcaMax: 10
""")
    simulated.start(*cdi)
    simulated.kubectl.wait_allocatable("rdma/rdma_shared_device_a", 10)
    simulated.run_pod("job", {"rdma/rdma_shared_device_a": 1})
    assert simulated.nodes("job") == rdma_nodes(1)


@with_and_without_cdi
def test_one_container_with_several_pools_gets_them_all(simulated, cdi):
    simulated.build(SERVER)
    simulated.configure(
        exclusive("a", "rail0#0"),
        exclusive("b", "rail1#0"),
        exclusive("c", "rail1#2"),
        exclusive("plain", "eno1#0", rdma=False),
        shared("one", "rail0", slots=1),
        shared("two", "rail0", slots=1),
    )
    simulated.start(*cdi)
    resources = [f"example.com/{name}" for name in ("a", "b", "c", "plain")]
    limits = dict.fromkeys([*resources, "rdma/one", "rdma/two"], 1)
    for resource in limits:
        simulated.kubectl.wait_allocatable(resource, 1)

    simulated.run_pod("job", limits)

    assert simulated.nodes("job") == rdma_nodes(0, 2, 4, 6)
    assert simulated.variable("job", "PCIDEVICE_EXAMPLE_COM_PLAIN") == "0000:68:00.2"


def test_kubelet_keeps_a_containers_devices_on_one_numa_node(simulated):
    simulated.build(SERVER)
    simulated.configure(exclusive("numa", "rail0", "rail1"))
    simulated.start()
    simulated.kubectl.wait_allocatable("example.com/numa", 5)
    simulated.kubectl.run_pod(manifests.pod("job", {"example.com/numa": 3}))
    assert simulated.nodes("job") == rdma_nodes(4, 5, 6)
