"""Multus as the guest's CNI plugin: the lab's stand-in, or the binary that LAB_MULTUS names."""

import json
import os
from pathlib import Path

import yaml

import lab.multus
from lab.manifests import NETWORK_CRD, network
from lab.multus import PREFIX
from lab.waiting import wait_for

_FOLDER = "/run/lab-multus"
_LAUNCHER = f"""#!/usr/bin/python3 -IS
import sys
sys.path.append("{_FOLDER}")
from multus.plugin import main
main()
"""
_LEASES = "/var/lib/cni/networks"
_OWN_LEASES = "-not", "-path", f"{_LEASES}/lab", "-not", "-path", f"{_LEASES}/lab/*"


class Multus:
    def __init__(self, vm):
        self.vm = vm
        self.kubectl = vm.kubectl
        self._config = vm.node.cni_configs / "00-multus.conflist"
        self._plugins = []

    def install(self):
        """Verbena's plugins too."""
        vm = self.vm
        self.kubectl.apply(NETWORK_CRD)
        vm.run("verbena", "install-cni", vm.node.cni_plugins)
        if real := os.environ.get("LAB_MULTUS"):
            self.add_plugin("multus", Path(real).read_bytes())
        else:
            for module in Path(lab.multus.__file__).parent.glob("*.py"):
                vm.write(f"{_FOLDER}/multus/{module.name}", module.read_text())
            self.add_plugin("multus", _LAUNCHER)
        kubeconfig = yaml.safe_load(vm.control_plane.kubeconfig.read_text())
        vm.write(f"{_FOLDER}/kubeconfig", json.dumps(kubeconfig), 0o600)
        plugin = {
            "type": "multus",
            "kubeconfig": f"{_FOLDER}/kubeconfig",
            "cniDir": f"{_FOLDER}/cache",
            "delegates": [json.loads(vm.read(vm.node.cni_configs / "10-lab.conflist"))],
        }
        config = {"cniVersion": "1.0.0", "name": "multus", "plugins": [plugin]}
        vm.write(self._config, json.dumps(config))
        self.kubectl(
            "wait", "--for=condition=Established", f"crd/{NETWORK_CRD['metadata']['name']}"
        )

    def remove(self):
        """The agent must still run, to release the pods' networks."""
        try:
            self.delete_pods()
        finally:
            self.vm.run("rm", "-rf", self._config, _FOLDER, *self._plugins)
            self.vm.run("find", _LEASES, "-mindepth", "1", *_OWN_LEASES, "-delete", check=False)
            self.vm.run("verbena", "install-cni", "--restore", self.vm.node.cni_plugins)
            self.kubectl.delete("crd", NETWORK_CRD["metadata"]["name"])

    def add_plugin(self, name, program):
        self._plugins.append(path := self.vm.node.cni_plugins / name)
        self.vm.write(path, program, 0o755)

    def define(self, name, resource, config):
        self.kubectl.apply(network(name, config, resource))

    def delete_pods(self):
        """Return once every sandbox is torn down, a force-deleted pod's too."""
        self.kubectl("delete", "pods", "--all", timeout=180)
        wait_for(lambda: not self.sandboxes(), 120, "the sandboxes to go")

    def sandboxes(self):
        return set(self.vm.run("ls", "/run/netns", check=False).stdout.split())

    def leases(self):
        """The addresses that host-local has given out, except on the default network."""
        find = "find", _LEASES, *_OWN_LEASES, "-name", "[0-9]*", "-printf", "%f\n"
        return set(self.vm.run(*find).stdout.split())


def selecting(networks):
    """A pod's annotations, in the short form for a string and in JSON for a list."""
    return {f"{PREFIX}/networks": networks if isinstance(networks, str) else json.dumps(networks)}


def status(pod):
    """The entries of network-status, by interface."""
    entries = json.loads(pod["metadata"]["annotations"][f"{PREFIX}/network-status"])
    return {entry["interface"]: entry for entry in entries}
