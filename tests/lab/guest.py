"""The real agent in the VM lab. The lab's reset ends whatever this starts."""

from lab import manifests
from lab.vm.userland import RDMA_IMAGE
from tests.agent.node import config

CONFIG = "/etc/verbena/config.json"


class GuestNode:
    def __init__(self, vm):
        self.vm = vm
        self.kubectl = vm.kubectl
        self.hardware = vm.hardware

    def configure(self, *pools):
        self.vm.write(CONFIG, config(*pools))

    def start(self, *flags):
        return self.vm.spawn("verbena", "agent", f"--config={CONFIG}", *flags)

    def pod(self, name, limits=None, *, image=RDMA_IMAGE, **keys):
        return manifests.pod(name, limits, image=image, **keys)

    def run_pod(self, name, limits=None, **keys):
        return self.run_pods(self.pod(name, limits, **keys))[0]

    def run_pods(self, *pods):
        """Start them together, which is quicker than one by one."""
        self.kubectl.apply(*pods)
        return [self.kubectl.wait_running(pod["metadata"]["name"], 180) for pod in pods]

    def nodes(self, pod):
        return set(self.kubectl.exec(pod, "ls", "/dev/infiniband").stdout.split())

    def variable(self, pod, name):
        return self.kubectl.exec(pod, "sh", "-c", f"echo ${name}").stdout.strip()
