"""The guest under soak: a supervised agent, two pools of VFs, and what its kernel shows."""

import re
from typing import NamedTuple

from lab import dra
from lab.vm.guest.cni import REFERENCE_PLUGINS
from tests.agent.node import exclusive
from tests.lab.guest import CONFIG

VFS = 4  # In each pool
RESOURCE = "example.com/plugin"
STATE = "/var/lib/verbena"

_PID = "/run/lab-agent.pid"
_LEASES = "/var/lib/cni/networks"
# One line for the first process of each container that was granted a device
_CONTAINERS = r"""
for file in $(grep -lz '^PCIDEVICE_' /proc/[0-9]*/environ 2>/dev/null); do
    process=${file%/environ}
    read -r name <$process/comm && [ $name = sh ] && read -r cgroup <$process/cgroup || continue
    while read -rd '' entry; do
        case $entry in PCIDEVICE_*_INFO=*) ;; PCIDEVICE_*) granted=${entry#*=} ;; esac
    done <$file
    link=$(nsenter -n$process/ns/net ip -d address show net1) || link=
    [ -e $process/ns/net ] && echo ${process#/proc/} $cgroup $granted $link
done 2>/dev/null; true
"""
_AT_REST = f"""
shopt -s nullglob
echo /sys/bus/pci/drivers/igbvf/0*/{{net,infiniband}}/*
cat /sys/class/net/pf?v?/{{mtu,address}}
for pf in pf0 pf1; do ip link show $pf | grep vf; done
echo {STATE}/{{attachments,claims}}/* /run/cdi/*claim* /run/verbena/tombstones/* {_LEASES}/*/10.80.*
"""


class Container(NamedTuple):
    pid: int
    granted: str
    attached: str | None
    address: str | None


class Node:
    def __init__(self, guest, multus):
        self.vm = vm = guest.vm
        for pf in ("pf0", "pf1"):
            guest.hardware.set_vfs(pf, VFS, up=False)
        guest.hardware.add_rxe(*(f"pf{pf}v{vf}" for pf in (0, 1) for vf in range(VFS)))
        vm.shell(f"mount -m -t tmpfs -o size=8m,mode=711 state {STATE}")
        guest.configure(exclusive("plugin", "pf0"), exclusive("claimed", "pf1", api="dra"))
        multus.define("rail", RESOURCE, {"cniVersion": "1.0.0", "type": "sriov", **_network(10)})
        classes = vm.run("verbena", "device-classes", f"--config={CONFIG}").stdout
        guest.kubectl("apply", "--server-side", "-f", "-", stdin=classes)
        config = [{"opaque": {"driver": "verbena.dev", "parameters": _network(20)}}]
        claim = dra.claim("", dra.request("r", "claimed.example.com"), config=config)
        guest.kubectl.apply(dra.new("ResourceClaimTemplate", "rail", {"spec": claim["spec"]}))
        flags = (
            f"--kubeconfig=/etc/lab/kubeconfig --node-name=lab --cni-bin-dir={REFERENCE_PLUGINS}"
        )
        agent = f"verbena agent --config={CONFIG} --use-cdi --isolate {flags}"
        self.agent = vm.spawn("sh", "-c", f"while :; do {agent} & echo $! >{_PID}; wait; done")

    def close(self):
        self.vm.shell(f"umount --lazy {STATE}")

    def kill_agent(self):
        self.vm.run("kill", "-9", self.vm.read(_PID).strip(), check=False)

    def footprint(self):
        """The agent's PID, resident KiB and open descriptors."""
        script = f"cd /proc/$(<{_PID}); pwd; grep VmRSS status; ls fd | wc -l"
        return tuple(map(int, re.findall(r"\d+", self.vm.shell(script, check=False).stdout)))

    def containers(self):
        """By the pod's UID."""
        found = {}
        for line in self.vm.run("bash", "-c", _CONTAINERS, timeout=180).stdout.splitlines():
            pid, cgroup, granted, *_ = line.split()
            attached, address = (re.search(f"{key} (\\S+)", line) for key in ("parentdev", "inet"))
            uid = re.search("/pod([0-9a-f-]{36})", cgroup)[1]
            found[uid] = Container(
                int(pid), granted, attached and attached[1], address and address[1]
            )
        return found

    def at_rest(self):
        return self.vm.shell(_AT_REST, check=False).stdout


def _network(first):
    """Few addresses, so that each is soon used again, and a leak soon runs them out."""
    ipam = {"type": "host-local", "subnet": "10.80.0.0/24"}
    ipam |= {"rangeStart": f"10.80.0.{first}", "rangeEnd": f"10.80.0.{first + VFS + 1}"}
    return {"ipam": ipam, "vlan": 80, "mtu": 1400}
