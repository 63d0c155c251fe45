"""The guest's hardware, as QEMU's command line."""

import json
import socket
from collections.abc import Mapping
from pathlib import Path

from lab.errors import LabError
from lab.namespaces import Namespaces
from lab.vm import trees
from lab.vm.disk import Parts

_NODE_MEBIBYTES = 1536


def prepare(namespaces: Namespaces, guest: int = 0) -> None:
    """Give the lab's bridge a port for the guest with that number."""
    script = f"""
        mkdir -p /dev/net
        [ -e /dev/net/tun ] || mknod /dev/net/tun c 10 200
        ip tuntap add guest{guest} mode tap
        ip link set guest{guest} master node0 up
    """
    namespaces.run("sh", "-ec", script)


def accelerator(namespaces: Namespaces, parts: Parts) -> str:
    """KVM if QEMU can create a machine with it, and emulation otherwise."""
    # With neither flag, /dev/kvm may open and still be unable to run a stock kernel.
    if {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()):
        namespaces.run("mknod", "/dev/kvm", "c", "10", "232")
        trial = [*_program(parts), "-machine", "q35", "-accel", "kvm", "-S", "-monitor", "stdio"]
        if namespaces.run(*trial, stdin="quit\n", check=False).returncode == 0:
            return "kvm"
    return "tcg"


def command(
    parts: Parts, accelerator: str, logs: Path, variables: Mapping[str, object], guest: int = 0
) -> list[str]:
    """The kernel passes `variables` on to guest/init.sh."""
    given = " ".join(f"{name}={value}" for name, value in variables.items())
    mac = f"52:54:00:12:34:{0x56 + guest:x}"
    options = [
        # The IOMMU remaps interrupts only with a split interrupt controller.
        ("-machine", "q35,kernel-irqchip=split"),
        ("-accel", "kvm" if accelerator == "kvm" else "tcg,thread=multi"),
        # Newer models tempt programs into vector instructions, which are slow to emulate.
        ("-cpu", "host" if accelerator == "kvm" else "Nehalem"),
        ("-smp", "2,sockets=2"),
        ("-m", f"{2 * _NODE_MEBIBYTES}M"),
        ("-device", "intel-iommu,intremap=on,caching-mode=on"),
        *_numa_node(0, guest),
        *_numa_node(1, guest),
        ("-drive", f"id=disk,if=none,format=raw,snapshot=on,file={_escaped(parts.disk)}"),
        ("-device", "virtio-blk-pci,drive=disk,bus=pcie.0,addr=1"),
        ("-fsdev", f"local,id=logs,security_model=none,path={_escaped(logs)}"),
        ("-device", "virtio-9p-pci,fsdev=logs,mount_tag=logs,bus=pcie.0,addr=2"),
        ("-netdev", f"tap,id=mgmt,ifname=guest{guest},script=no,downscript=no"),
        ("-device", f"virtio-net-pci,netdev=mgmt,mac={mac},romfile=,bus=pcie.0,addr=3"),
        ("-serial", f"file:{logs}/console.log"),
        ("-qmp", f"unix:{_escaped(monitor(logs))},server=on,wait=off"),
        ("-kernel", str(parts.kernel)),
        ("-initrd", str(parts.initrd)),
        (
            "-append",
            "console=ttyS0 loglevel=4 panic=-1 intel_iommu=on iommu=pt"
            # Hardening and watchdogs only cost time here.
            " mitigations=off init_on_alloc=0 nowatchdog no_timer_check tsc=reliable apparmor=0"
            " audit=0 psi=0 hardened_usercopy=off randomize_kstack_offset=off norandmaps"
            # Emulation makes it dear to clear a huge page, and to set a timer for each short sleep.
            " transparent_hugepage=never numa_balancing=disable highres=off"
            f" {given}",
        ),
    ]
    return [*_program(parts), "-no-reboot", *(word for option in options for word in option)]


def monitor(logs: Path) -> Path:
    return logs.with_name("qmp.sock")


def allow_reboot(logs: Path, allowed: bool) -> None:
    """Otherwise QEMU exits at a reboot, which is how a panic shows."""
    action = {"reboot": "reset" if allowed else "shutdown"}
    _execute(logs, "set-action", action)


def join_hub(logs: Path, tap: str) -> None:
    """Make a new tap device a port of the adapters' hub."""
    scripts = {"script": "no", "downscript": "no"}
    _execute(logs, "netdev_add", {"type": "tap", "id": "tap", "ifname": tap} | scripts)
    _execute(logs, "netdev_add", {"type": "hubport", "id": "out", "hubid": 0, "netdev": "tap"})


def leave_hub(logs: Path) -> None:
    for name in ("out", "tap"):
        _execute(logs, "netdev_del", {"id": name})


def _execute(logs: Path, name: str, arguments: Mapping[str, object]) -> None:
    requests = {"execute": "qmp_capabilities"}, {"execute": name, "arguments": arguments}
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("r") as lines:
        connection.settimeout(30)
        connection.connect(str(monitor(logs)))
        for request in requests:
            connection.sendall(json.dumps(request).encode())
            reply = next(r for r in map(json.loads, lines) if r.keys() & {"return", "error"})
            if "error" in reply:
                raise LabError(f"QEMU refused {request}: {reply['error']}")


def _numa_node(n: int, guest: int) -> list[tuple[str, str]]:
    """A CPU, memory and an adapter. One hub joins the adapters, and `join_hub` extends it."""
    return [
        ("-object", f"memory-backend-ram,id=ram{n},size={_NODE_MEBIBYTES}M"),
        ("-numa", f"node,nodeid={n},cpus={n},memdev=ram{n}"),
        (
            "-device",
            f"pxb-pcie,id=root{n},bus_nr={0x40 * (n + 1)},numa_node={n},bus=pcie.0,addr={8 + n}",
        ),
        ("-device", f"pcie-root-port,id=port{n},bus=root{n},chassis={n + 1}"),
        ("-netdev", f"hubport,id=wire{n},hubid=0"),
        ("-device", f"igb,bus=port{n},netdev=wire{n},mac=02:00:00:0{guest}:0{n}:ff"),
    ]


def _program(parts: Parts) -> list[str]:
    modules = f"QEMU_MODULE_DIR={parts.qemu / trees.LIBRARIES}/qemu"
    firmware = ["-L", f"{parts.qemu}/usr/share/qemu", "-L", f"{parts.qemu}/usr/share/seabios"]
    qemu = trees.program(parts.qemu, "qemu-system-x86_64")
    return ["env", modules, *qemu, *firmware, "-nodefaults", "-display", "none"]


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")
