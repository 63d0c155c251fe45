"""Parallel ADD and DEL, with namespaces deleted early and DELs repeated late.

Usage: churn.py CYCLES SPARE,SPARE... VF...
"""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cni import Attachment, host_local
from common import assert_as_before, host_state, records, sh, until

CYCLES, VFS = int(sys.argv[1]), sys.argv[3:]
# RDMA devices with low numbers. Each that goes leaves a gap, so that moves renumber the others.
SPARES = sys.argv[2].split(",")


def assert_own_node(vf):
    """A container is created from the CDI entry as it stands when ADD returns."""
    (path,) = Path("/run/cdi").glob("*.json")
    (entry,) = (
        device for device in json.loads(path.read_text())["devices"] if device["name"] == vf
    )
    nodes = [node["path"].rpartition("/")[2] for node in entry["containerEdits"]["deviceNodes"]]
    (uverbs,) = (node for node in nodes if node.startswith("uverbs"))
    assert Path(f"/sys/class/infiniband_verbs/{uverbs}/device").resolve().name == vf
    return uverbs


def churn(worker):
    vf, chance, earlier, nodes = VFS[worker], random.Random(worker), None, set()
    for cycle in range(CYCLES // len(VFS)):
        name, vlan = f"w{worker}c{cycle}", 100 + cycle
        sriov = {"type": "sriov", "deviceID": vf, "vlan": vlan, "ipam": host_local()}
        attachment = Attachment(name, [sriov, {"type": "rdma", "deviceID": vf}])
        sh(f"ip netns add {name}")
        # Kubelet, too, tries again.
        until(lambda a=attachment: added(a), f"ADD for {name}", 120)
        nodes.add(assert_own_node(vf))
        if worker == 0 and cycle % 8 == 1 and SPARES:
            sh(f"rdma link delete {SPARES.pop()}")
        if earlier and chance.random() < 0.3:
            earlier.must("DEL")
            attachment.must("CHECK")
        ending = chance.choice(["in order", "in order", "namespace first", "no DEL"])
        if ending == "in order":
            attachment.must("DEL")
        sh(f"ip netns delete {name}")
        if ending == "namespace first":
            attachment.must("DEL")
        earlier = attachment
    return nodes


def added(attachment):
    if error := attachment.call("ADD"):
        assert error["code"] == 11, error
        attachment.must("DEL")
    return not error


before = host_state()[0], [name for name in host_state()[1] if name not in SPARES]
with ThreadPoolExecutor(len(VFS)) as executor:
    seen = list(executor.map(churn, range(len(VFS))))
until(lambda: not records(), "the sweep")
for spare in SPARES:
    sh(f"rdma link delete {spare}")
assert_as_before(before, "at the end")
print(f"renumbered: {sum(len(nodes) > 1 for nodes in seen)}")
