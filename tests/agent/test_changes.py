"""The host and the config change under a running agent."""

import signal

from tests.agent.node import RAIL0, RAIL1, config, exclusive, shared

POOL = "example.com/a"


def test_new_vfs_are_offered(node):
    node.host.set_vfs("0000:2a:00.0", 0)
    node.configure(exclusive("a", "rail0"))
    node.start()
    node.logged("The pool is empty")
    assert not list((node.root / "var/lib/kubelet/plugins_registry").iterdir())

    node.host.set_vfs("0000:2a:00.0", 2)
    node.kubelet.expect(POOL, RAIL0)
    node.host.set_vfs("0000:2a:00.0", 0)
    node.kubelet.expect(POOL, [])


def test_health_follows_the_link_and_the_driver(node):
    node.configure(exclusive("a", "rail0", "rail1"), shared("hca", "rail0", slots=1))
    node.start()
    node.kubelet.expect(POOL, RAIL0 + RAIL1)

    node.host.set_link("rail0", False)
    node.kubelet.expect(POOL, RAIL1, RAIL0)
    node.kubelet.expect("rdma/hca", [], ["0"])
    node.logged("unhealthy", device=RAIL0[0], reason="rail0 has no carrier")

    node.host.set_link("rail0", True)
    node.host.bind(RAIL1[0], None)
    node.kubelet.expect(POOL, RAIL0 + RAIL1[1:], RAIL1[:1])
    node.logged("unhealthy", device=RAIL1[0], reason="no driver")

    node.host.bind(RAIL1[0], "mlx5_core")
    node.kubelet.expect(POOL, RAIL0 + RAIL1)


def test_a_config_map_swap_takes_effect(node):
    volume = node.config.parent

    def project(generation, *pools):
        (volume / generation).mkdir()
        (volume / generation / "config.json").write_text(config(*pools))
        (volume / "..data_tmp").symlink_to(generation)
        (volume / "..data_tmp").replace(volume / "..data")

    project("..1", exclusive("a", "rail0"))
    node.config.symlink_to("..data/config.json")
    node.start()
    node.kubelet.expect(POOL, RAIL0)

    project("..2", exclusive("b", "rail1"))
    node.kubelet.expect("example.com/b", RAIL1)
    node.logged("pool removed", resource=POOL)


def test_the_last_good_config_stays_in_force(node):
    node.configure(exclusive("a", "rail0"))
    agent = node.start()
    node.kubelet.expect(POOL, RAIL0)

    node.config.write_text('{\n"resourceList": [{"resourceName": "a",\n')
    node.logged("the last good one stays in force")
    node.logged("", place=str(node.config), level="error")
    node.host.set_vfs("0000:2a:00.0", 1)
    node.kubelet.expect(POOL, RAIL0[:1])

    node.configure(exclusive("a", "rail1"))
    agent.send_signal(signal.SIGHUP)
    node.kubelet.expect(POOL, RAIL1)


def test_kubelet_hears_only_of_changes(node):
    node.configure(exclusive("a", "rail0"), exclusive("b", "rail1"))
    node.start()
    node.kubelet.expect(POOL, RAIL0)
    node.host.set_link("rail1", False)
    node.kubelet.expect("example.com/b", [], RAIL1)
    assert node.kubelet.plugins[POOL].updates == 1
