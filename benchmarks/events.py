"""How long a change in the VM lab's kernel takes to reach kubelet. Needs root."""

import json
import os
from collections.abc import Iterator

from benchmarks.result import Result
from lab.vm.hardware import PFS
from lab.vm.machine import Vm
from verbena.kubelet.assignments import CHECKPOINT

ROUNDS, VFS = 5, 4
RESOURCE = "intel.com/vf"

# Runs in the guest. Kubelet rewrites its checkpoint, which lists healthy devices, on each update.
_STOPWATCH = f"""
import json, subprocess, sys, time
subprocess.run(sys.argv[1], shell=True, check=True)
started = time.monotonic()
while True:
    with open("{CHECKPOINT}") as checkpoint:
        healthy = json.load(checkpoint)["Data"]["RegisteredDevices"].get("{RESOURCE}") or ()
    if len(healthy) == int(sys.argv[2]):
        break
    time.sleep(0.02)
print(time.monotonic() - started)
"""


def measure() -> Iterator[Result]:
    pf = f"/sys/bus/pci/devices/{PFS['pf0']}"
    # Each change, and the healthy VFs after it. The last leads back to the start.
    changes = {
        f"writing {VFS} to sriov_numvfs": (f"echo {VFS} >{pf}/sriov_numvfs", VFS),
        "unbinding a VF": (f"cd -P {pf}/virtfn0; echo ${{PWD##*/}} >driver/unbind", VFS - 1),
        "taking the link down": ("ip link set pf0 down", 0),
        "raising the link": ("ip link set pf0 up", VFS - 1),
        "writing 0 to sriov_numvfs": (f"echo 0 >{pf}/sriov_numvfs", 0),
    }
    pool = {"resourceName": "vf", "selectors": {"pfNames": ["pf0"], "devices": ["10ca"]}}
    delays: dict[str, list[float]] = {name: [] for name in changes}
    with Vm(f"bench-{os.getpid()}") as vm:
        vm.write("/etc/pcidp/config.json", json.dumps({"resourceList": [pool]}))
        vm.hardware.set_vfs("pf0", 1)
        vm.spawn("verbena", "agent", "--use-cdi")
        vm.kubectl.wait_allocatable(RESOURCE, 1)
        vm.hardware.set_vfs("pf0", 0)
        vm.kubectl.wait_allocatable(RESOURCE, 0)
        for _ in range(ROUNDS):
            for name, (script, healthy) in changes.items():
                seconds = vm.run("python3", "-c", _STOPWATCH, script, str(healthy)).stdout
                delays[name].append(float(seconds))
    for name, seconds_taken in delays.items():
        # Raising the link only restores the start: most of its delay is the adapter's.
        if not name.startswith("raising"):
            yield Result(f"slowest of {ROUNDS} after {name}", max(seconds_taken), "s", 2)
