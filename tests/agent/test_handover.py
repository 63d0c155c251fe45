"""Two agents on one node, as in a rollout."""

import pytest

from tests.agent.node import RAIL0, RAIL1, config, events, exclusive, logged
from tests.waiting import until

POOL = "example.com/a"
SCAN_FAILS = """
from verbena.agent import main
def scan(host): raise SystemExit(3)
main.scan = scan
"""
NEVER_READY = """
from verbena.agent import main, wiring
main._TRIAL_SECONDS = 0.5
wiring.Agent.obstacles = lambda self: ["something is amiss"]
"""


@pytest.fixture
def old(node):
    node.configure(exclusive("a", "rail0"))
    agent = node.start("--generation=1")
    node.kubelet.expect(POOL, RAIL0)
    until((node.root / "run/verbena/handover.sock").exists)
    until((node.root / "run/verbena/agent.sock").exists)
    return agent


def successor(node, generation=2, **keys):
    """It offers other devices, which shows who serves."""
    usual, node.config = node.config, node.config.with_name("new.json")
    node.config.write_text(config(exclusive("a", "rail1")))
    started = node.root.with_name("started")
    agent = node.start(f"--generation={generation}", f"--started-file={started}", **keys)
    node.config = usual
    return agent, started


def test_the_old_agent_yields_stands_by_and_serves_again_if_the_new_one_ends(node, old):
    new, started = successor(node)
    node.kubelet.expect(POOL, RAIL1)
    until(started.exists)
    logged(old.log, "waiting to take over")
    assert old.poll() is None

    new.kill()
    new.wait()
    assert not started.exists()
    node.kubelet.expect(POOL, RAIL0)


def test_a_held_device_stays_held_across_the_hand_over(node, old):
    node.kubelet.allocate(POOL, RAIL0[0], pod="job")
    successor(node)
    node.logged("pool registered")
    # A plugin that has just registered has no list yet.
    until(lambda: {RAIL0[0], *RAIL1} <= set(node.kubelet.plugins[POOL].devices or ()))


@pytest.mark.parametrize("generation", [0, 1])
def test_an_agent_yields_only_to_a_later_generation(node, old, generation):
    successor(node, generation)
    node.logged("waiting to take over")
    assert not any("yielded" in each["event"] for each in events(old.log))
    node.kubelet.expect(POOL, RAIL0)


def test_an_agent_that_cannot_yield_is_waited_for(node):
    node.configure(exclusive("a", "rail0"))
    old = node.start()
    node.kubelet.expect(POOL, RAIL0)
    _, started = successor(node)
    until(started.exists)
    node.kubelet.expect(POOL, RAIL0)
    old.terminate()
    node.kubelet.expect(POOL, RAIL1)


def test_an_agent_that_could_not_serve_never_asks(node, old):
    new, started = successor(node, patch=SCAN_FAILS)
    assert new.wait(30) == 3
    until((node.root / "var/lib/verbena/config.json").exists)
    node.config.write_text("{")
    unusable = node.start("--generation=2", f"--started-file={started}")
    node.agents.remove(unusable)  # Its log ends in plain text.
    assert unusable.wait(30) == 2 and "goes on" in unusable.log.read_text()
    assert not started.is_symlink()
    assert not any("yielded" in each["event"] for each in events(old.log))


def test_an_agent_that_does_not_become_ready_gives_the_node_back(node, old):
    new, _ = successor(node, patch=NEVER_READY)
    node.agents.remove(new)  # Its log ends in plain text.
    assert new.wait(30) == 2 and "something is amiss" in new.log.read_text()
    node.kubelet.expect(POOL, RAIL0)
