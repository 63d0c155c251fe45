"""NRI against a real containerd, with simulated adapters."""

import resource

from lab import manifests
from lab.waiting import wait_for
from tests.agent.node import SERVER, exclusive, logged, shared
from verbena import cdi


def test_variables_cover_all_pools_and_survive_a_runtime_restart(simulated):
    simulated.build(SERVER)
    nri = simulated.root / "run/nri"
    nri.mkdir()
    simulated.cluster.run("mount", "--bind", "/run/nri", str(nri))
    simulated.stack.callback(simulated.cluster.run, "umount", str(nri))
    simulated.configure(exclusive("a", "rail0#1", podEnv=True, memlock=True), shared("s", "rail1"))
    agent = simulated.start()
    granted = logged(agent.log, "NRI connected")["memlock"]
    simulated.cluster.containerd.restart()
    wait_for(lambda: agent.output().count("NRI connected") == 2, 30, "the agent to reconnect")
    simulated.kubectl.wait_allocatable("example.com/a", 1)

    pod = manifests.pod("job", {"example.com/a": 1, "rdma/s": 1})
    pod["spec"]["containers"][0]["env"] = [{"name": "UCX_NET_DEVICES", "value": "mine"}]
    simulated.kubectl.run_pod(pod)
    forged = {cdi.pool_kind("example.com/a"): "0000:2a:00.3"}
    simulated.run_pod("other", {"rdma/s": 1}, annotations=forged)

    assert simulated.variable("job", "NCCL_IB_HCA") == "=mlx5_1,mlx5_3"
    assert simulated.variable("job", "UCX_NET_DEVICES") == "mine"
    assert simulated.variable("other", "NCCL_IB_HCA") == ""
    # The pod has started, so the limit was one that this runtime could grant.
    inherited = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    assert granted in ("unlimited", inherited)
    kibibytes = granted if granted == "unlimited" else str(granted // 1024)
    assert simulated.variable("job", "(ulimit -l)") == kibibytes
