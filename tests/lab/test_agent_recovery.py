"""Capacity comes back by itself, and no device gets two holders."""

import pytest

from lab import manifests
from lab.waiting import wait_for
from tests.agent.node import RAIL0, SERVER, exclusive, logged, shared

A, B = "example.com/a", "example.com/b"


@pytest.fixture
def agent(simulated):
    simulated.build(SERVER, proc=True)
    simulated.configure(exclusive("a", "rail0"), shared("hca", "rail1"))
    agent = simulated.start("--use-cdi")
    logged(agent.log, "pool registered", resource=A)
    simulated.kubectl.wait_allocatable(A, 2)
    return agent


def hold_one(simulated, pod="job", **keys):
    simulated.run_pod(pod, {A: 1}, **keys)
    return simulated.variable(pod, "PCIDEVICE_EXAMPLE_COM_A")


def assert_served(simulated):
    """The node's status may lag, so prove it with a change and a new pod."""
    simulated.host.set_vfs("0000:2a:00.0", 3)
    simulated.exposure.sync()
    simulated.kubectl.wait_allocatable(A, 3)
    simulated.kubectl.wait_allocatable("rdma/hca", 3)
    simulated.run_pod("new", {A: 1, "rdma/hca": 1})


def assert_undisturbed(simulated):
    (status,) = simulated.kubectl.wait_running("job")["status"]["containerStatuses"]
    assert status["restartCount"] == 0


def test_kubelet_restarts(simulated, agent):
    held = hold_one(simulated)
    for kill in (False, True):
        registrations = agent.output().count("pool registered")
        simulated.cluster.kubelet.restart(kill=kill)
        wait_for(
            lambda before=registrations: agent.output().count("pool registered") >= before + 2,
            30,
            "both pools to register again",
        )
    assert_served(simulated)
    assert simulated.variable("new", "PCIDEVICE_EXAMPLE_COM_A") != held
    assert_undisturbed(simulated)
    assert "unhealthy" not in agent.output()


def test_the_agent_is_killed_with_a_vf_inside_a_pod(simulated, agent):
    held = hold_one(simulated)
    simulated.host.move_into_pod(held, rdma=True)
    agent.kill()
    simulated.kubectl.wait_allocatable(A, 0)

    simulated.start("--use-cdi")

    simulated.kubectl.wait_allocatable(A, 2)
    assert hold_one(simulated, "new") != held
    assert_undisturbed(simulated)


def test_an_old_and_a_new_agent_overlap(simulated, agent):
    hold_one(simulated)
    successor = simulated.start("--use-cdi")
    logged(successor.log, "waiting to take over")
    agent.stop()
    logged(successor.log, "pool registered", resource=A)
    assert_served(simulated)
    assert_undisturbed(simulated)


def test_a_lost_link_lowers_allocatable(simulated, agent):
    simulated.host.set_link("rail0", False)
    simulated.kubectl.wait_allocatable(A, 0)
    assert simulated.kubectl.capacity()[A] == "2"
    simulated.host.set_link("rail0", True)
    simulated.kubectl.wait_allocatable(A, 2)


def test_a_held_vf_that_the_config_moves_goes_to_no_second_pod(simulated, agent):
    kubectl = simulated.kubectl
    held = hold_one(simulated)
    simulated.configure(exclusive("b", "rail0"))
    kubectl.wait_allocatable(B, 1)
    simulated.run_pod("second", {B: 1})
    assert {held, simulated.variable("second", "PCIDEVICE_EXAMPLE_COM_B")} == set(RAIL0)
    kubectl.apply(manifests.pod("third", {B: 1}))
    wait_for(lambda: f"Insufficient {B}" in kubectl.describe("third"), 30, "third to be refused")

    kubectl.delete("pod", "job")

    kubectl.wait_running("third")
    assert simulated.variable("third", "PCIDEVICE_EXAMPLE_COM_B") == held


def test_a_force_deleted_pods_devices_wait_for_its_end(simulated, agent):
    stubborn = ["sleep", "31536000"]  # As PID 1 it ignores SIGTERM.
    simulated.run_pod("job", {A: 2}, command=stubborn, terminationGracePeriodSeconds=8)
    holds = simulated.root / "var/lib/verbena/holds.json"
    wait_for(lambda: "default/job" in holds.read_text(), 30, "the agent to learn the holder")
    # It sees the node's processes, so it can tell whether its predecessor is still there.
    look = ["sh", "-c", "ps | grep -c 'sleep 3153600[0]' > /tmp/rivals; sleep 600"]
    simulated.kubectl.apply(manifests.pod("next", {A: 1}, command=look, hostPID=True))

    simulated.kubectl.delete("pod", "job", force=True)

    simulated.kubectl.wait_running("next")
    assert simulated.kubectl.exec("next", "cat", "/tmp/rivals").stdout == "0\n"
