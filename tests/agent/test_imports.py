"""A feature that is off costs the agent no import."""

import signal

from tests.agent.node import RAIL0, exclusive
from tests.waiting import until

POOL = "example.com/rail-a"
METRICS = "--metrics-address=127.0.0.1:0"
ONLY_FOR = {
    "metrics": ("prometheus_client", "http.server", "verbena.endpoints"),
    "counters": ("verbena.monitor.counters",),
    "NRI": ("verbena.nri.plugin", "verbena.nri.proto"),
    "DRA": ("verbena.dra.driver",),
    "the API server": ("verbena.kube", "httpx2", "aiohttp", "cryptography"),
    "Events": ("verbena.monitor.events",),
    "declared adapters": ("verbena.adapters", "verbena.reconciler.adapters"),
    "a config in YAML": ("yaml",),
    "other commands": ("verbena.allocator", "verbena.controller", "verbena.doctor", "rich"),
}
LIST_ON_SIGNAL = """
import pathlib, signal, sys
file = pathlib.Path({path!r})
signal.signal(signal.SIGUSR1, lambda *_: file.write_text(" ".join([*sys.modules, "END"])))
"""


def features_loaded(node, *flags, **keys):
    """By an agent that has served an Allocate."""
    listing = node.root.with_name("modules")
    node.configure(exclusive("rail-a", "rail0", **keys))
    agent = node.start(*flags, patch=LIST_ON_SIGNAL.format(path=str(listing)))
    node.kubelet.expect(POOL, RAIL0)
    node.kubelet.allocate(POOL, RAIL0[0])
    agent.send_signal(signal.SIGUSR1)
    until(lambda: listing.exists() and listing.read_text().endswith("END"), "its modules")
    modules = set(listing.read_text().split())
    return {feature for feature, names in ONLY_FOR.items() if modules.intersection(names)}


def test_an_agent_with_device_plugin_pools_loads_nothing_else(node):
    assert features_loaded(node, "--use-cdi") == set()


def test_metrics_load_only_their_own_modules(node):
    assert features_loaded(node, METRICS) == {"metrics", "counters"}


def test_counters_that_are_off_are_not_loaded(node):
    assert features_loaded(node, METRICS, "--no-counters") == {"metrics"}


def test_a_pool_that_needs_nri_loads_it(node):
    assert features_loaded(node, memlock=True) == {"NRI"}


def test_an_agent_that_takes_over_loads_no_more_than_one_that_starts_alone(node):
    node.configure(exclusive("rail-b", "rail1"))
    node.start("--generation=1")
    until((node.root / "run/verbena/handover.sock").exists)
    node.config = node.config.with_name("new.json")  # So only the new agent has the pool.
    assert features_loaded(node, "--generation=2", METRICS, "--no-counters") == {"metrics"}
