"""A node under soak: a supervised agent, two pools of VFs, and what its kernel shows."""

import re
from typing import NamedTuple

from lab import dra
from lab.vm.guest.cni import REFERENCE_PLUGINS
from lab.waiting import wait_for
from tests.agent.node import exclusive
from tests.command import VERBENA
from tests.lab.guest import CONFIG
from tests.lab.multus import Multus, selecting

VFS = 4  # In each pool
APIS = "plugin", "claimed"
RESOURCE = "example.com/plugin"

_PID = "/run/lab-agent.pid"
_LEASES = "/var/lib/cni/networks"
# One line for the first process of each container that was granted a device
_CONTAINERS = r"""
for file in $(grep -lz '^PCIDEVICE_' /proc/[0-9]*/environ 2>/dev/null); do
    process=${file%/environ}
    read -r name <$process/comm && [ $name = sh ] && mapfile -t cgroups <$process/cgroup || continue
    while read -rd '' entry; do
        case $entry in PCIDEVICE_*_INFO=*) ;; PCIDEVICE_*) granted=$entry ;; esac
    done <$file
    link=$(nsenter -n$process/ns/net ip -d address show net1) || link=
    nodes=($process/root/dev/infiniband/uverbs*)
    [ -e $process/ns/net ] && echo ${process#/proc/} $granted ${cgroups[*]} ${nodes[*]} $link
done 2>/dev/null; true
"""


class Container(NamedTuple):
    pid: int
    api: str
    granted: str
    uverbs: str
    attached: str
    address: str


class Node:
    annotations = None

    def __init__(self, lab, root=""):
        self.lab = lab
        self.state = f"{root}/var/lib/verbena"
        self.socket = f"{root}/run/verbena/agent.sock"
        self._records = f"{self.state}/{{attachments,claims}}/* /run/cdi/*claim*"

    def _serve(self, verbena, pools, flags, **devices):
        self.verbena = verbena
        self._bash(f"mount -m -t tmpfs -o size=8m,mode=711 state {self.state}", check=True)
        classes = self.lab.run(verbena, "device-classes", f"--config={pools}").stdout
        self.lab.kubectl("apply", "--server-side", "-f", "-", stdin=classes)
        claim = dra.claim("", dra.request("r", "claimed.example.com"), **devices)
        self.lab.kubectl.apply(dra.new("ResourceClaimTemplate", "rail", {"spec": claim["spec"]}))
        agent = f"{verbena} agent --config={pools} --use-cdi --ipam-namespace=default {flags}"
        self._command, self.agents = agent, []
        self._start_agent()

    def _start_agent(self):
        """As a DaemonSet's pod, it is started again whenever it is killed."""
        agent = f"{self._command} --generation={len(self.agents)}"
        loop = f"trap 'kill $!; wait; exit' TERM; while :; do {agent} & echo $! >{_PID}; wait; done"
        self.agents.append(self.lab.spawn("sh", "-c", loop))

    def roll_out(self):
        self._start_agent()
        old, new = self.agents[-2:]
        wait_for(lambda: '"started"' in new.output(), 300, "the new agent to take over")
        old.stop()

    def output(self):
        return "".join(agent.output() for agent in self.agents)

    def close(self):
        self.agents[-1].stop()
        self.lab.kubectl.delete("resourceclaimtemplates,resourceslices,deviceclasses", "--all")
        self.lab.kubectl.delete("configmaps", "--all")
        self._bash(f"umount --lazy {self.state}", check=True)

    def kill_agent(self):
        self._bash(f"kill -9 $(<{_PID})")

    def footprint(self):
        """The agent's PID, resident KiB and open descriptors."""
        script = f"cd /proc/$(<{_PID}) && pwd && grep VmRSS status && ls fd | wc -l"
        return tuple(map(int, re.findall(r"\d+", self._bash(script))))

    def containers(self):
        """By the pod's UID."""
        found = {}
        for line in self._bash(_CONTAINERS, check=True).splitlines():
            pid, api, granted = re.match(r"(\d+) \S+_([A-Z]+)=(\S+)", line).groups()
            shown = (
                ",".join(re.findall(pattern, line))
                for pattern in (r"uverbs\d+", r"parentdev (\S+)", r"inet (\S+)")
            )
            uid = re.search("/pod([0-9a-f-]{36})", line)[1]
            found[uid] = Container(int(pid), api.lower(), granted, *shown)
        return found

    def at_rest(self):
        return self._bash(f"shopt -s nullglob; echo {self._records}")

    def _bash(self, script, check=False):
        return self.lab.run("bash", "-c", script, check=check, timeout=180).stdout


class SimulatedAdapters(Node):
    """In the cluster lab, where pods are quick but get no network and no isolation."""

    SECONDS_A_FAULT, SECONDS_A_CHECK, PATIENCE = 6, 1, 15

    def __init__(self, simulated):
        super().__init__(simulated.cluster, simulated.root)
        adapters = [
            {"address": f"0000:{bus}:00.0", "model": "connectx-6", "netdev": name, "vfs": VFS}
            for bus, name in (("2a", "pf0"), ("5c", "pf1"))
        ]
        simulated.build({"adapters": adapters}, proc=True)
        simulated.configure(*_pools())
        self._serve(VERBENA, simulated.config, f"--host-root={simulated.root}")

    def is_whole(self, container):
        return re.fullmatch(r"uverbs\d+", container.uverbs)

    def close(self):
        try:
            self.lab.kubectl("delete", "pods", "--all", timeout=180)
        finally:
            super().close()


class EmulatedAdapters(Node):
    """In the VM lab, where each pod's VF is attached and has an address."""

    SECONDS_A_FAULT, SECONDS_A_CHECK, PATIENCE = 15, 6, 300
    annotations = selecting("rail")

    def __init__(self, guest):
        super().__init__(guest.vm)
        self._multus = Multus(guest.vm)
        self._multus.install()
        for pf in ("pf0", "pf1"):
            guest.hardware.set_vfs(pf, VFS, up=False)
        guest.hardware.add_rxe(*(f"pf{pf}v{vf}" for pf in (0, 1) for vf in range(VFS)))
        guest.configure(*_pools())
        network = {"cniVersion": "1.0.0", "type": "sriov", **_network(10)}
        self._multus.define("rail", RESOURCE, network)
        flags = "--isolate --kubeconfig=/etc/lab/kubeconfig --node-name=lab"
        flags += f" --cni-bin-dir={REFERENCE_PLUGINS}"
        opaque = {"driver": "verbena.dev", "parameters": _network(20)}
        self._serve("verbena", CONFIG, flags, config=[{"opaque": opaque}])

    def is_whole(self, container):
        return container.attached == container.granted and container.uverbs and container.address

    def at_rest(self):
        return super().at_rest() + self._bash(f"""
            shopt -s nullglob
            echo /sys/bus/pci/drivers/igbvf/0*/{{net,infiniband}}/*
            cat /sys/class/net/pf?v?/{{mtu,address}}
            for pf in pf0 pf1; do ip link show $pf | grep vf; done
            echo /run/verbena/tombstones/* {_LEASES}/*/10.80.*
        """)

    def close(self):
        try:
            self.lab.kubectl("delete", "pods", "--all", timeout=180)
            # A containerd that is killed while it makes a sandbox may leave its namespace.
            self._bash("ip -all netns delete")
            self._multus.remove()
        finally:
            super().close()


def _pools():
    return exclusive("plugin", "pf0"), exclusive("claimed", "pf1", api="dra")


def _network(first):
    """Few addresses, so that each is soon used again, and a leak soon runs them out."""
    ipam = {"type": "host-local", "subnet": "10.80.0.0/24"}
    ipam |= {"rangeStart": f"10.80.0.{first}", "rangeEnd": f"10.80.0.{first + VFS + 1}"}
    return {"ipam": ipam, "vlan": 80, "mtu": 1400}
