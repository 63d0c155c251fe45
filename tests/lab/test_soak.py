"""Pods churn over both APIs while things are killed. `make soak` runs it for half an hour."""

import contextlib
import os
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import median

import pytest

from lab.controller import PODS
from lab.ufm import FakeUfm
from lab.waiting import wait_for
from tests.lab.fabric import Fabric, small_range
from tests.lab.soak.addresses import Leases
from tests.lab.soak.admission import Admissions
from tests.lab.soak.faults import KILLS, KINDS, Faults
from tests.lab.soak.node import RESOURCE, VFS, EmulatedAdapters, SimulatedAdapters
from tests.lab.soak.pods import DevicePods, GuidPods

SECONDS = 60 * float(os.environ.get("SOAK_MINUTES") or 1.5)
SEED = int(os.environ.get("SOAK_SEED") or 1)
GUIDS = 24

pytestmark = [pytest.mark.soak, pytest.mark.timeout(SECONDS + 900)]


def test_nothing_is_lost_in_the_cluster_lab(simulated):
    soak(SimulatedAdapters(simulated))


@pytest.mark.slow
def test_nothing_is_lost_in_the_vm_lab(guest):
    soak(EmulatedAdapters(guest))


def soak(node):
    with contextlib.closing(node), Fabric(node.lab, balanced=False) as fabric, FakeUfm() as ufm:
        try:
            run(node, fabric, ufm)
        finally:
            node.lab.api_server.start()


def metric(fabric, name):
    found = re.search(f"^{re.escape(name)} (.+)", fabric.endpoint("metrics"), re.MULTILINE)
    return found and float(found[1])


def show(counts):
    for name, count in sorted(counts.items()):
        print(f"{count:6} {name}")


def controller_footprint(fabric):
    names = "start_time_seconds", "resident_memory_bytes", "open_fds"
    started, resident, descriptors = (metric(fabric, f"process_{name}") for name in names)
    return (started, resident / 1024, descriptors) if started and resident and descriptors else ()


def assert_flat(name, samples):
    """Over the life of its last process, which is spared for the last third of the run."""
    life = [each for each in samples if len(each) == 3 and each[0] == samples[-1][0]]
    third = len(life) // 3
    assert third, f"{name} did not outlive three checks"
    for column, unit, slack in ((1, "KiB", 3072), (2, "descriptors", 4)):
        early, late = (
            median(s[column] for s in part) for part in (life[third:-third], life[-third:])
        )
        print(f"{name}: {early:.0f} {unit} in mid-life, {late:.0f} at the end")
        assert late <= early + slack


def run(node, fabric, ufm):
    lab, kubectl, at_rest = node.lab, node.lab.kubectl, node.at_rest()
    earlier_logs = set(lab.logs.iterdir())

    def start_controller(wait=False):
        fabric.start_on(ufm, *small_range(GUIDS), "--quarantine=1", "--resync=2", wait=wait)

    start_controller(wait=True)
    devices = DevicePods(fabric.api, node, Random(SEED))
    guid_pods = GuidPods(fabric, ufm, Random(SEED))
    leases = Leases(node, Random(SEED))
    faults = Faults(node, fabric, start_controller, pace := Random(SEED))
    kubectl.wait_allocatable(RESOURCE, VFS, 120)
    devices.start_lasting()
    wait_for(lambda: len(node.containers()) == 2, 180, "the lasting pods", interval=2)
    devices.check()
    log_start = lab.kubelet.log.stat().st_size
    footprints = {"agent": [], "controller": []}
    stop = threading.Event()

    def watch():
        devices.check()
        footprints["agent"].append(node.footprint())
        footprints["controller"].append(controller_footprint(fabric))

    def repeat(step, seconds):
        while not stop.wait(seconds):
            step()

    with ThreadPoolExecutor(len(KINDS) + 4) as threads:
        loops = (
            (devices.churn, 1),
            (guid_pods.churn, 1),
            (leases.churn, 0.5),
            (watch, node.SECONDS_A_CHECK),
        )
        work = [threads.submit(repeat, *loop) for loop in loops]
        started = time.monotonic()
        try:
            for turn in range(int(SECONDS / node.SECONDS_A_FAULT)):
                at = (turn + pace.random()) * node.SECONDS_A_FAULT
                time.sleep(max(0, started + at - time.monotonic()))
                sparing = at > SECONDS * 2 / 3 and turn >= len(KINDS)
                if fault := faults.draw([k for k in KINDS if not (sparing and k in KILLS)]):
                    work.append(threads.submit(faults.inflict, *fault))
                for each in work:
                    each.done() and each.result()
            time.sleep(max(0, started + SECONDS - time.monotonic()))
            for each in work[len(loops) :]:
                each.result()
            ran = Counter(devices.counts)
            wait_for(
                lambda: all(devices.counts[k] > ran[k] for k in ran if k.endswith("pods ran")),
                300,
                "a new pod on each API after the last fault",
            )
            lasting = wait_for(devices.lasting, 180, "the lasting pods", interval=2)
        finally:
            stop.set()
            print(f"\nSeed {SEED}, {SECONDS / 60:g} minutes, {faults.counts.total()} faults")
            show(faults.counts + devices.counts + guid_pods.counts + leases.counts)
    for each in work:
        each.result()

    assert faults.counts.keys() == set(KINDS) and guid_pods.counts["pods got a GUID"]
    assert leases.counts["addresses given"]
    leases.assert_none_leaked()
    assert lasting.items() <= node.containers().items()
    one, other = lasting.values()
    if other.address:
        ping = "ping", "-c1", "-w30", other.address.partition("/")[0]
        lab.run("nsenter", f"--target={one.pid}", "--net", *ping)

    fabric.api("DELETE", PODS)

    def all_is_back():
        assert node.at_rest() == at_rest
        assert metric(fabric, 'verbena_guids{state="free"}') == GUIDS and not ufm.partitions
        (published,) = kubectl.get("resourceslices")["items"]
        assert len(published["spec"]["devices"]) == VFS == int(kubectl.allocatable()[RESOURCE])
        for name, sample in (
            ("agent", node.footprint()),
            ("controller", controller_footprint(fabric)),
        ):
            footprints[name].append(sample)
        return True

    wait_for(all_is_back, 300, "every VF, address and GUID to be free", interval=2)
    own_logs = set(lab.logs.glob("verbena-*.log")) - earlier_logs
    logs = node.output(), *(log.read_text() for log in own_logs)
    assert not any("Traceback" in log for log in logs)
    assert node.output().count('"started"') <= faults.counts["agent"] + faults.counts["rollout"] + 1
    if SECONDS >= 600:  # In a shorter life, caches are still filling.
        for name, samples in footprints.items():
            assert_flat(name, samples)
    admissions = Admissions(lab.kubelet.log.read_bytes()[log_start:].decode(errors="replace"), VFS)
    gaps = admissions.gaps
    print(f"{len(gaps):6} gaps in the plugin: median {median(gaps):.1f} s, most {max(gaps):.1f} s")
    show(admissions.counts(devices.seen))
    assert devices.denied <= admissions.causes.keys()
