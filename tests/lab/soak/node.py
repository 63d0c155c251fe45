"""A node under soak: a supervised agent, its pools, and what its kernel shows."""

import json
import re
from typing import NamedTuple

from lab import dra, jobs
from lab.waiting import wait_for

RESOURCE = "example.com/plugin"
# A pod's role names its pool. Placed pods come as jobs of two, and a child shares its adapter.
PLUGIN, CLAIMED, PLACED, CHILD = "plugin", "claimed", "placed", "child"

# One line for the first process of each container that has a role
_CONTAINERS = r"""
for file in $(grep -lz '^SOAK_ROLE=' /proc/[0-9]*/environ 2>/dev/null); do
    process=${file%/environ} role= granted=-
    read -r name <$process/comm && [ $name = sh ] && mapfile -t cgroups <$process/cgroup || continue
    while read -rd '' entry; do
        case $entry in
            SOAK_ROLE=*) role=${entry#*=} ;;
            PCIDEVICE_*_INFO=*) ;;
            PCIDEVICE_*) granted=${entry#*=} ;;
        esac
    done <$file
    link=$(nsenter -n$process/ns/net ip -d address show net1) || link=
    nodes=($process/root/dev/infiniband/uverbs*)
    [ -e $process/ns/net ] && [ "$role" ] &&
        echo ${process#/proc/} $role $granted ${cgroups[*]} ${nodes[*]} $link
done 2>/dev/null; true
"""
_SHOWN = r"uverbs\d+", r"parentdev (\S+)", r"inet (\S+)", r"link/infiniband \S{36}(\S+)"


class Container(NamedTuple):
    node: str
    pid: int
    role: str
    granted: str
    uverbs: str
    attached: str
    address: str
    guid: str

    def exclusive(self):
        """What no other container may have."""
        of_node = () if self.role == CHILD else (self.granted, self.uverbs)
        held = [(self.node, each) for each in of_node if each]
        return held + [each for each in (self.address, self.guid) if each]


class Node:
    annotations = None  # Of the device plugin's pods
    faults = "agent", "rollout", "kubelet", "containerd", "full_disk"
    cheap_faults = ()  # They are dealt more often.
    roles = PLUGIN, CLAIMED, PLACED
    vfs = 4  # In the pools of the first two roles

    def __init__(self, lab, root=""):
        self.lab, self.name = lab, lab.node.name
        self.state = f"{root}/var/lib/verbena"
        self.socket = f"{root}/run/verbena/agent.sock"
        self._records = f"{self.state}/{{attachments,claims}}/* /run/cdi/*claim*"

    def _serve(self, verbena, config, flags, parameters=None):
        """`parameters` has those of each role's DeviceClass."""
        self.verbena = verbena
        self._bash(f"mount -m -t tmpfs -o size=8m,mode=711 state {self.state}", check=True)
        classes = self.lab.run(verbena, "device-classes", f"--config={config}").stdout
        self.lab.kubectl("apply", "--server-side", "-f", "-", stdin=classes)
        for role, keys in (parameters or {}).items():
            patch = json.dumps({"spec": dra.parameters(**keys)})
            self.lab.kubectl(
                "patch", f"deviceclass/{role}.example.com", "--type=merge", "-p", patch
            )
        for role in set(self.roles) - {PLUGIN}:
            self.lab.kubectl.apply(jobs.template(role, dra.request("r", f"{role}.example.com")))
        flags += f" --use-cdi --manage-adapters --ipam-namespace=default --node-name={self.name}"
        self._command, self.agents = f"{verbena} agent --config={config} {flags}", []
        self._start_agent()

    def _start_agent(self):
        """As a DaemonSet's pod, it is started again whenever it is killed."""
        generation = len(self.agents)
        # The old agent can restart during a rollout, so each generation has files of its own.
        self._pid, self._started = (f"/run/lab-agent-{generation}.{e}" for e in ("pid", "started"))
        agent = f"{self._command} --generation={generation} --started-file={self._started}"
        once = f"{agent} & echo $! >{self._pid}; wait"
        loop = f"trap 'kill $!; wait; exit' TERM; while :; do {once}; done"
        self.agents.append(self.lab.spawn("sh", "-c", loop))

    def roll_out(self):
        """As Kubernetes does, it ends the old agent once the new one's startup probe passes."""
        self._start_agent()
        old, new = self.agents[-2:]
        probe = f"[ -e {self._started} ] && echo passed"
        wait_for(lambda: self._bash(probe), 300, "the new agent's probe", interval=0.5)
        old.stop()
        wait_for(lambda: '"started"' in new.output(), 300, "the new agent to take over")

    def output(self):
        return "".join(agent.output() for agent in self.agents)

    def close(self):
        self.agents[-1].stop()
        self.lab.kubectl.delete("resourceclaimtemplates,resourceslices,deviceclasses", "--all")
        self.lab.kubectl.delete("configmaps", "--all")
        self._bash(f"umount --lazy {self.state}", check=True)

    def kill_agent(self):
        kill = f"kill -9 $(<{self._pid}) && echo killed"
        wait_for(lambda: self._bash(kill), 60, "an agent to kill")

    def footprint(self):
        """The agent's PID, resident KiB and open descriptors."""
        script = f"cd /proc/$(<{self._pid}) && pwd && grep VmRSS status && ls fd | wc -l"
        return tuple(map(int, re.findall(r"\d+", self._bash(script))))

    def containers(self):
        """By the pod's UID."""
        found = {}
        for line in self._bash(_CONTAINERS, check=True).splitlines():
            pid, role, granted = line.split()[:3]
            shown = (",".join(re.findall(pattern, line)) for pattern in _SHOWN)
            uid = re.search("/pod([0-9a-f-]{36})", line)[1]
            found[uid] = Container(self.name, int(pid), role, granted.strip("-"), *shown)
        return found

    def offered(self):
        """The number of devices that the scheduler knows of."""
        own = f"--field-selector=spec.nodeName={self.name}"
        slices = self.lab.kubectl.get("resourceslices", own)["items"]
        published = sum(len(each["spec"].get("devices", ())) for each in slices)
        return published + int(self.lab.kubectl.allocatable().get(RESOURCE, 0))

    def answer_writes(self):
        """A real kernel does so by itself."""

    def at_rest(self):
        return self._bash(f"shopt -s nullglob; echo {self._records}")

    def _bash(self, script, check=False):
        return self.lab.run("bash", "-c", script, check=check, timeout=180).stdout
