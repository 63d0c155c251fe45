"""Pods of every kind come and go while things are killed. `make soak` runs it for long."""

import contextlib
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import median

import pytest

from lab import controller
from lab.controller import PODS
from lab.ufm import FakeUfm
from lab.waiting import wait_for
from tests.lab.fabric import Fabric, small_range
from tests.lab.soak import emulated
from tests.lab.soak.addresses import Leases
from tests.lab.soak.admission import Admissions
from tests.lab.soak.faults import KILLS, Faults
from tests.lab.soak.footprints import Footprints, metric
from tests.lab.soak.pods import DevicePods, GuidPods
from tests.lab.soak.simulated import SimulatedAdapters

SECONDS = 60 * float(os.environ.get("SOAK_MINUTES") or 1.5)
FAULTS = int(os.environ.get("SOAK_FAULTS") or 0)  # In place of the minutes
SEED = int(os.environ.get("SOAK_SEED") or 1)
GUIDS = 31  # From 32 on, a replica keeps some in its block.

pytestmark = [pytest.mark.soak, pytest.mark.timeout(SECONDS + 30 * FAULTS + 900)]


def test_nothing_is_lost_in_the_cluster_lab(cluster, simulated):
    soak(cluster, SimulatedAdapters(simulated))


@pytest.mark.slow
def test_nothing_is_lost_on_two_nodes(cluster, simulated, second_node):
    soak(cluster, SimulatedAdapters(simulated), SimulatedAdapters(second_node))


@pytest.mark.slow
def test_nothing_is_lost_in_the_vm_lab(vm, guest):
    soak(vm, emulated.EthernetAdapters(guest))


@pytest.mark.slow
def test_nothing_is_lost_on_infiniband(vm, guest):
    soak(vm, emulated.InfinibandAdapters(guest))


def soak(lab, *nodes):
    values = controller.GUIDS | {"placement": True}
    with contextlib.ExitStack() as stack:
        for node in nodes:
            stack.callback(node.close)
        fabric = stack.enter_context(Fabric(lab, balanced=False, values=values))
        ufm = stack.enter_context(FakeUfm())
        stack.callback(lab.api_server.start)
        run = stack.enter_context(Run(lab, nodes, fabric, ufm))
        run.start()
        run.inflict_faults()
        run.assert_pods_still_start()
        run.assert_all_comes_back()
        run.assert_logs_are_clean()


def show(counts):
    for name, count in sorted(counts.items()):
        print(f"{count:6} {name}")


class Run:
    def __init__(self, lab, nodes, fabric, ufm):
        self.lab, self.nodes, self.fabric, self.ufm = lab, nodes, fabric, ufm
        self.devices = DevicePods(fabric.api, nodes, Random(SEED))
        self.guid_pods = GuidPods(fabric, ufm, Random(SEED))
        self.leases = Leases(nodes, Random(SEED))
        self.footprints = Footprints(nodes, fabric)
        self.pace, self.counts = Random(SEED), Counter()
        self.faults = Faults(lab, nodes, fabric, self.start_controller, self.pace)
        self.interval = nodes[0].SECONDS_A_FAULT / len(nodes)
        self.total = FAULTS or int(SECONDS / self.interval)
        self.threads = ThreadPoolExecutor(len(self.faults.possible) + 5)
        self.churn, self.work = [], []
        self.churn_ends, self.all_ends = threading.Event(), threading.Event()
        self.earlier_logs, self.began = set(lab.logs.iterdir()), time.monotonic()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.churn_ends.set()
        self.all_ends.set()
        self.threads.shutdown()
        minutes = (time.monotonic() - self.began) / 60
        print(f"\nSeed {SEED}, {minutes:.1f} minutes, {self.faults.counts.total()} faults")
        show(self.faults.by_kind())
        show(self.devices.counts + self.guid_pods.counts + self.leases.counts + self.counts)

    def start_controller(self, wait=False):
        flags = "--quarantine=1", "--resync=2", "--claims", "--placement"
        self.fabric.start_on(self.ufm, *small_range(GUIDS), *flags, wait=wait)

    def repeat(self, step, seconds, until):
        def loop():
            while not until.wait(seconds):
                step()

        self.work.append(self.threads.submit(loop))
        return self.work[-1]

    def raise_failures(self):
        for each in self.work:
            each.done() and each.result()

    def start(self):
        self.repeat(self.answer_writes, 0.05, self.all_ends)
        self.start_controller(wait=True)
        wait_for(self.all_is_offered, 180, "the pools", interval=1)
        self.at_rest = [node.at_rest() for node in self.nodes]
        self.devices.start_lasting()
        wait_for(self.devices.lasting_are_running, 240, "the lasting pods", interval=2)
        self.log_starts = [node.lab.kubelet.log.stat().st_size for node in self.nodes]
        for step, seconds in (
            (self.devices.churn, 1),
            (self.guid_pods.churn, 1),
            (self.leases.churn, self.nodes[0].SECONDS_A_CHECK / 2),
            (self.watch, self.nodes[0].SECONDS_A_CHECK),
        ):
            self.churn.append(self.repeat(step, seconds, self.churn_ends))

    def answer_writes(self):
        self.counts["VF counts changed"] += sum(bool(n.answer_writes()) for n in self.nodes)

    def all_is_offered(self):
        assert [node.offered() for node in self.nodes] == [node.devices for node in self.nodes]
        return True

    def watch(self):
        earlier, members = self.devices.staying(), set(self.ufm.partitions.get(emulated.PKEY, ()))
        for uid in self.devices.check().keys() & earlier.keys() & self.devices.staying().keys():
            guid = earlier[uid].guid.replace(":", "")
            assert not guid or int(guid, 16) in members, f"{earlier[uid]} left its partition"
        self.footprints.sample()

    def inflict_faults(self):
        inflicted = []
        while len(inflicted) < self.total:
            time.sleep(self.pace.uniform(0, 2 * self.interval))
            is_late = len(inflicted) >= max(self.total * 2 / 3, len(self.faults.possible))
            if fault := self.faults.draw(KILLS if is_late else ()):
                inflicted.append(self.threads.submit(self.faults.inflict, *fault))
                self.work.append(inflicted[-1])
            self.raise_failures()
        for each in inflicted:
            each.result()
        assert self.faults.counts.keys() == set(self.faults.possible)

    def assert_pods_still_start(self):
        names = [f"{role} pods ran" for role in self.nodes[0].roles]
        ran, counts = Counter(self.devices.counts), self.devices.counts
        wait_for(
            lambda: all(counts[name] > ran[name] for name in names),
            300,
            "a new pod of each role after the last fault",
        )
        lasting = wait_for(self.devices.lasting, 180, "the lasting pods", interval=2)
        self.churn_ends.set()
        for each in self.churn:
            each.result()
        assert self.guid_pods.counts["pods got a GUID"] and self.leases.counts["addresses given"]
        assert lasting.items() <= self.devices.running().items()
        one, other, *_ = lasting.values()
        if other.address:
            ping = "ping", "-c1", "-w30", other.address.partition("/")[0]
            self.lab.run("nsenter", f"--target={one.pid}", "--net", *ping)

    def assert_all_comes_back(self):
        self.leases.assert_none_leaked()
        self.fabric.api("DELETE", PODS)

        def all_is_back():
            assert [node.at_rest() for node in self.nodes] == self.at_rest
            assert metric(self.fabric, 'verbena_guids{state="free"}') == GUIDS
            assert not self.ufm.partitions
            assert not self.lab.kubectl.get("resourceclaims")["items"]
            return self.all_is_offered()

        wait_for(all_is_back, 300, "every VF, address and GUID to be free", interval=2)
        self.raise_failures()
        self.footprints.sample()
        if self.total * self.interval >= 600:
            self.footprints.assert_flat()  # In a shorter life, caches are still filling.

    def assert_logs_are_clean(self):
        own_logs = set(self.lab.logs.glob("verbena-*.log")) - self.earlier_logs
        assert not any("Traceback" in log.read_text() for log in own_logs)
        explained, gaps = set(), []
        for node, start in zip(self.nodes, self.log_starts, strict=True):
            assert "Traceback" not in node.output()
            replaced = sum(self.faults.counts[kind, node] for kind in KILLS)
            assert node.output().count('"started"') <= replaced + 1
            log = node.lab.kubelet.log.read_bytes()[start:].decode(errors="replace")
            admissions = Admissions(log, node.vfs)
            self.counts += admissions.counts(self.devices.seen)
            explained |= admissions.causes.keys()
            gaps += admissions.gaps
        print(f"{len(gaps)} gaps in a plugin: median {median(gaps):.1f} s, most {max(gaps):.1f} s")
        assert self.devices.denied <= explained
