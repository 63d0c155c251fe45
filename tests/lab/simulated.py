"""The real agent in the cluster lab, on simulated adapters."""

import contextlib

from lab import manifests
from tests.agent.node import config
from tests.command import VERBENA, verbena
from verbena.demo.simulation import simulate


class SimulatedNode:
    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.kubectl = cluster.kubectl
        self.root = folder / "host"
        self.config = folder / "config.yaml"
        self.stack = contextlib.ExitStack()

    def build(self, description, **exposure):
        self.host = simulate(description, self.root)
        self.exposure = self.stack.enter_context(self.cluster.expose(self.root, **exposure))

    def configure(self, *pools):
        self.config.write_text(config(*pools))

    def start(self, *flags):
        command = VERBENA, "agent", f"--host-root={self.root}", f"--config={self.config}", *flags
        return self.stack.enter_context(self.cluster.spawn(*command))

    def apply_classes(self):
        classes = verbena("device-classes", f"--config={self.config}").stdout
        self.kubectl("apply", "--server-side", "-f", "-", stdin=classes)

    def run_pod(self, name, limits, **keys):
        return self.kubectl.run_pod(manifests.pod(name, limits, **keys))

    def nodes(self, pod):
        return set(self.kubectl.exec(pod, "ls", "/dev/infiniband").stdout.split())

    def variable(self, pod, name):
        return self.kubectl.exec(pod, "sh", "-c", f"echo ${name}").stdout.strip()

    def close(self):
        self.stack.close()
        for spec in self.cluster.path("/run/cdi").iterdir():
            spec.unlink()
