"""ADD plus DEL of an emulated VF in the VM lab, beside host-device and sriov-cni. Needs root."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks import old_plugins
from benchmarks.result import Result, Skipped
from lab.vm.guest import cni
from lab.vm.hardware import PFS
from lab.vm.machine import Vm
from lab.waiting import wait_for

ROUNDS = 25
HUNG_ROUNDS = 4  # Of five ADDs on each side
# By peer, for one attachment and for eight at once
LIMITS = {"host-device": (1.2, 1.0), "sriov-cni": (0.6, 0.6)}


def measure() -> Iterator[Result | Skipped]:
    peers = ["host-device"]
    if sriov_cni := old_plugins.find("sriov"):
        peers.append("sriov-cni")
    else:
        yield old_plugins.skipped("sriov-cni")
    with Vm(f"bench-{os.getpid()}") as vm:
        vm.kubelet.stop()
        vm.containerd.stop()
        vfs = [vf for pf in PFS for vf in vm.hardware.set_vfs(pf, 4, up=False)]
        pool = {"resourceName": "vf", "selectors": {"devices": ["10ca"]}}
        vm.write("/etc/pcidp/config.json", json.dumps({"resourceList": [pool]}))
        vm.run("verbena", "install-cni", cni.PLUGINS)
        if sriov_cni:
            vm.run("install", "-D", vm.put(sriov_cni), f"{cni.OLD_PLUGINS}/sriov")
        # The lab's own logs go over 9p, which no node's do.
        agent = vm.spawn("sh", "-c", "exec verbena agent --use-cdi 2>/run/agent.log")
        wait_for(lambda: vm.shell("test -S /run/verbena/agent.sock"), 60, "the agent")
        vm.put(Path(cni.__file__))
        script = vm.put(Path(cni.__file__).with_name("cni_timing.py"))
        arguments = str(ROUNDS), str(agent.pid), ",".join(peers), *vfs
        report = vm.run("python3", script, *arguments, timeout=900)
        medians = json.loads(report.stdout)
        script = vm.put(Path(cni.__file__).with_name("cni_hung.py"))
        report = vm.run("python3", script, str(HUNG_ROUNDS), *vfs, timeout=900)
        usual, beside_hung = json.loads(report.stdout)
    rows = {"median ADD plus DEL": medians["1"], "median eight at once": medians["8"]}
    for peer in peers:
        for (name, times), limit in zip(rows.items(), LIMITS[peer], strict=True):
            yield Result(name, times["verbena"], "ms", limit, (peer, times[peer]))
    name = "median ADD while IPAM hangs in an ADD, a DEL and a tombstone"
    yield Result(name, beside_hung, "ms", 1.5, ("its usual time", usual))
