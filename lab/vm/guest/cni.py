"""Calls CNI plugins as a runtime does. It runs in the guest, since a call from outside is slow."""

import json
import subprocess
from dataclasses import dataclass, field
from typing import Any

PLUGINS = "/run/lab-cni"  # Where `verbena install-cni` puts the shim
REFERENCE_PLUGINS = "/opt/cni/bin"
OLD_PLUGINS = "/run/lab-old"  # Where a benchmark puts sriov-cni
LEASES = "/run/lab-leases"

Object = dict[str, Any]


def host_local(*subnets: str, **keys: object) -> Object:
    ranges = [[{"subnet": subnet}] for subnet in subnets or ["192.0.2.0/24"]]
    return {"type": "host-local", "ranges": ranges, "dataDir": LEASES, **keys}


@dataclass
class Attachment:
    """A chain of plugins for one interface. The namespace has the container's name."""

    container: str
    chain: list[Object]
    ifname: str = "net1"
    result: Object = field(default_factory=dict)
    folder: str | None = None  # Of the chain's programs, if they are not the usual ones

    def start(self, command: str, plugin: Object, **variables: str) -> "subprocess.Popen[bytes]":
        config = {"cniVersion": "1.0.0", "name": "lab", **plugin}
        environment = {
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": self.container,
            "CNI_NETNS": f"/run/netns/{self.container}",
            "CNI_IFNAME": self.ifname,
            "CNI_PATH": f"{PLUGINS}:{REFERENCE_PLUGINS}",
            "CNI_ARGS": f"IgnoreUnknown=true;K8S_POD_NAMESPACE=lab;K8S_POD_NAME={self.container}",
            **variables,
        }
        usual = REFERENCE_PLUGINS if plugin["type"] in ("host-device", "macvlan") else PLUGINS
        folder = self.folder or usual
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            f"{folder}/{plugin['type']}", env=environment, stdin=pipe, stdout=pipe, stderr=pipe
        )
        assert process.stdin
        with process.stdin:
            previous = {"prevResult": self.result} if self.result else {}
            process.stdin.write(json.dumps(config | previous).encode())
        process.stdin = None
        return process

    def call(self, command: str) -> Object | None:
        """Run the chain, and return the error that stopped it."""
        if command == "ADD":
            self.result = {}
        for plugin in self.chain[:: -1 if command == "DEL" else 1]:
            process = self.start(command, plugin)
            output, log = process.communicate()
            if process.returncode:
                error: Object = json.loads(output) if output else {"msg": log.decode()}
                return error
            if command == "ADD":
                self.result = json.loads(output)
        return None

    def must(self, command: str) -> None:
        if error := self.call(command):
            raise RuntimeError(f"{command} for {self.container}: {error}")
