"""What goes wrong during a soak. Each fault returns once its victim is back."""

import signal
import threading
import time
from collections import Counter
from typing import NamedTuple

KILLS = "agent", "rollout", "controller"


class Fault(NamedTuple):
    kind: str
    node: object = None


class Faults:
    def __init__(self, lab, nodes, fabric, start_controller, random):
        self.counts = Counter()
        self.possible = [Fault("controller"), Fault("api_server")]
        self.possible += [Fault(kind, node) for node in nodes for kind in node.faults]
        self._lab, self._fabric = lab, fabric
        self._start_controller = start_controller
        self._random, self._cheap = random, nodes[0].cheap_faults
        # A dead controller's GUIDs take two minutes to return, which a short run overlaps.
        self._deck = [self.possible[0], *self._shuffled(self.possible[1:])]
        self._active = set()
        # Kubelet exits if it starts without containerd.
        self._runtime = {node: threading.Lock() for node in nodes}
        # A kill is for the newest agent, and waits until that one has taken over.
        self._agents = {node: threading.Lock() for node in nodes}

    def by_kind(self):
        return Counter(fault.kind for fault in self.counts.elements())

    def draw(self, spared=()):
        """From a shuffled deck, so that even a short run has every kind. Faults may overlap."""
        cards = [fault for fault in self.possible if fault.kind not in spared]
        free = set(cards) - self._active
        if not free & set(self._deck):
            self._deck = self._shuffled(cards + 2 * [c for c in cards if c.kind in self._cheap])
        if fault := next((fault for fault in self._deck if fault in free), None):
            self._deck.remove(fault)
            self._active.add(fault)
            return fault, self._random.uniform(0, 6)
        return None

    def inflict(self, fault, seconds):
        where = fault.node.name if fault.node else ""
        print(time.strftime("%H:%M:%S", time.gmtime()), fault.kind, where, flush=True)
        getattr(self, f"_{fault.kind}")(fault.node, seconds)
        self.counts[fault] += 1
        self._active.remove(fault)

    def _shuffled(self, cards):
        return self._random.sample(cards, len(cards))

    def _agent(self, node, seconds):
        with self._agents[node]:
            node.kill_agent()

    def _rollout(self, node, seconds):
        with self._agents[node]:
            node.roll_out()

    def _vf_count(self, node, seconds):
        node.change_vf_count()

    def _controller(self, node, seconds):
        assert self._fabric.replicas[0].kill() == -signal.SIGKILL, "it had exited by itself"
        time.sleep(seconds)
        self._start_controller()

    def _kubelet(self, node, seconds):
        with self._runtime[node]:
            node.lab.kubelet.restart(kill=True)

    def _containerd(self, node, seconds):
        with self._runtime[node]:
            node.lab.containerd.restart(kill=True)

    def _api_server(self, node, seconds):
        self._lab.api_server.stop(kill=True)
        time.sleep(seconds)
        self._lab.api_server.start()
        # After many outages their watches back off for so long that few pods would start.
        for client in (self._lab.scheduler, self._lab.controller_manager):
            client.restart(kill=True)

    def _full_disk(self, node, seconds):
        ballast = f"{node.state}/ballast"
        filled = node.lab.run("dd", "if=/dev/zero", f"of={ballast}", "bs=4k", check=False)
        assert "No space left" in filled.stderr
        time.sleep(5 + 2 * seconds)
        node.lab.run("rm", ballast)
