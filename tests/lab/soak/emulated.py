"""The node of the VM lab, where each pod has an interface and an address."""

import json

from lab.vm.guest.cni import REFERENCE_PLUGINS
from lab.vm.hardware import PFS
from tests.agent.node import config, exclusive, shared
from tests.lab.guest import CONFIG
from tests.lab.multus import Multus, selecting
from tests.lab.soak.node import CHILD, CLAIMED, PLACED, PLUGIN, RESOURCE, Node

PKEY = 0x1  # The lab's InfiniBand port is in this partition.

_LEASES = "/var/lib/cni/networks"


class _Emulated(Node):
    SECONDS_A_FAULT, SECONDS_A_CHECK, PATIENCE = 15, 6, 300
    # A guest that is always restarting its daemons would start few pods.
    cheap_faults = "api_server", "full_disk"
    annotations = selecting("rail")

    def __init__(self, guest, pools, adapters, network, parameters):
        super().__init__(guest.vm)
        self._multus = Multus(guest.vm)
        self._multus.install()
        self._multus.define("rail", RESOURCE, {"cniVersion": "1.0.0", **network})
        guest.vm.write(CONFIG, json.dumps(json.loads(config(*pools)) | {"adapters": adapters}))
        flags = f"--isolate --kubeconfig=/etc/lab/kubeconfig --cni-bin-dir={REFERENCE_PLUGINS}"
        self._serve("verbena", CONFIG, flags, parameters)

    def is_whole(self, container):
        is_attached = container.role == CHILD or container.attached == container.granted
        return is_attached and container.uverbs and container.address

    def at_rest(self):
        left = f"shopt -s nullglob; echo /run/verbena/tombstones/* {_LEASES}/*/10.80.*"
        return super().at_rest() + self._bash(left)

    def close(self):
        try:
            self.lab.kubectl("delete", "pods", "--all", timeout=180)
            # A containerd that is killed while it makes a sandbox may leave its namespace.
            self._bash("ip -all netns delete")
            self._multus.remove()
        finally:
            super().close()


class EthernetAdapters(_Emulated):
    """VFs that another program has made, with VLANs, soft RoCE and host-local."""

    roles = PLUGIN, CLAIMED
    devices = 2 * Node.vfs

    def __init__(self, guest):
        for pf in PFS:
            guest.hardware.set_vfs(pf, self.vfs, up=False)
        guest.hardware.add_rxe(*(f"{pf}v{vf}" for pf in PFS for vf in range(self.vfs)))
        pools = exclusive(PLUGIN, "pf0"), exclusive(CLAIMED, "pf1", api="dra")
        link = {"vlan": 80, "mtu": 1400}
        network = {"type": "sriov", "ipam": _host_local(10, self.vfs), **link}
        parameters = {CLAIMED: {"ipam": _host_local(20, self.vfs), **link}}
        super().__init__(guest, pools, [], network, parameters)

    def at_rest(self):
        return super().at_rest() + self._bash("""
            shopt -s nullglob
            echo /sys/bus/pci/drivers/igbvf/0*/{net,infiniband}/*
            cat /sys/class/net/pf?v?/{mtu,address}
            for pf in pf0 pf1; do ip link show $pf | grep vf; done
        """)


class InfinibandAdapters(_Emulated):
    """Declared VFs, with GUIDs from the controller, and children of the Ethernet adapter pf1."""

    roles = PLUGIN, CLAIMED, PLACED, CHILD
    vfs = 2
    devices = 4 * vfs

    def __init__(self, guest):
        guest.hardware.add_rxe("pf1")
        guest.vm.infiniband.load()
        pools = (
            _of_vfs(PLUGIN, "0-1"),
            _of_vfs(CLAIMED, "2-3", api="dra"),
            _of_vfs(PLACED, "4-5", api="dra"),
            shared(CHILD, "pf1", slots=self.vfs, resourcePrefix="example.com", api="dra"),
        )
        adapters = [{"selectors": {"pciAddresses": [PFS["pf0"]]}, "numVfs": 3 * self.vfs}]
        link = {"pkey": hex(PKEY), "link_state": "enable"}
        network = {"type": "ib-sriov", "ipam": _host_local(10, self.vfs), **link}
        parameters = {
            CLAIMED: {"ipam": _host_local(20, self.vfs), **link},
            PLACED: {"ipam": _verbena_ipam(83), **link},
            CHILD: {"ipam": _verbena_ipam(84), "vlan": 84},
        }
        super().__init__(guest, pools, adapters, network, parameters)

    def is_whole(self, container):
        return super().is_whole(container) and (container.guid or container.role == CHILD)

    def at_rest(self):
        """Names change with every rebind. A VF that was made anew has another inode."""
        return super().at_rest() + self._bash(f"""
            ip -json link | grep -o '"\\(node\\|port\\) guid":"[^"]*"\\|"link_state":"[^"]*"'
            ip -oneline link show type vlan
            ls /sys/class/infiniband | wc -l
            ls -d /sys/bus/pci/drivers/lab_ib/0*/net/* | cut -d/ -f7
            stat -c %i /sys/bus/pci/devices/{PFS["pf0"]}/virtfn*
        """)


def _of_vfs(name, indexes, **keys):
    selectors = {"rootDevices": [f"{PFS['pf0']}#{indexes}"], "isRdma": True}
    return exclusive(name, **keys) | {"selectors": selectors}


def _host_local(first, vfs):
    """Few addresses, so that each is soon used again, and a leak soon runs them out."""
    ipam = {"type": "host-local", "subnet": "10.80.0.0/24"}
    return ipam | {"rangeStart": f"10.80.0.{first}", "rangeEnd": f"10.80.0.{first + vfs + 1}"}


def _verbena_ipam(number):
    return {"type": "verbena-ipam", "subnet": f"10.{number}.0.0/29", "blockSize": 8}
