"""What goes wrong during a soak. Each fault returns once its victim is back."""

import signal
import threading
import time
from collections import Counter

KILLS = "agent", "rollout", "controller"
KINDS = *KILLS, "kubelet", "containerd", "api_server", "full_disk"
# Dealt more often, since a guest that is always restarting its daemons would start few pods.
_CHEAP = ("api_server", "full_disk") * 2


class Faults:
    def __init__(self, node, fabric, start_controller, random):
        self.counts = Counter()
        self._node, self._lab, self._fabric = node, node.lab, fabric
        self._start_controller = start_controller
        self._random = random
        # A dead controller's GUIDs take two minutes to return, which a short run overlaps.
        self._deck = sorted(random.sample(KINDS, len(KINDS)), key="controller".__ne__)
        self._active = set()
        self._runtime = threading.Lock()  # Kubelet exits if it starts without containerd.
        self._agents = threading.Lock()  # Only one of them has its PID on file.

    def draw(self, kinds):
        """From a shuffled deck, so that even a short run has every kind. Faults may overlap."""
        free = set(kinds) - self._active
        if not free & set(self._deck):
            cards = [*kinds, *_CHEAP]
            self._deck = self._random.sample(cards, len(cards))
        if kind := next((kind for kind in self._deck if kind in free), None):
            self._deck.remove(kind)
            self._active.add(kind)
            return kind, self._random.uniform(0, 6)
        return None

    def inflict(self, kind, seconds):
        print(time.strftime("%H:%M:%S", time.gmtime()), kind, flush=True)
        getattr(self, f"_{kind}")(seconds)
        self.counts[kind] += 1
        self._active.remove(kind)

    def _agent(self, seconds):
        with self._agents:
            self._node.kill_agent()

    def _rollout(self, seconds):
        with self._agents:
            self._node.roll_out()

    def _controller(self, seconds):
        assert self._fabric.replicas[0].kill() == -signal.SIGKILL, "it had exited by itself"
        time.sleep(seconds)
        self._start_controller()

    def _kubelet(self, seconds):
        with self._runtime:
            self._lab.kubelet.restart(kill=True)

    def _containerd(self, seconds):
        with self._runtime:
            self._lab.containerd.restart(kill=True)

    def _api_server(self, seconds):
        self._lab.api_server.stop(kill=True)
        time.sleep(seconds)
        self._lab.api_server.start()

    def _full_disk(self, seconds):
        ballast = f"{self._node.state}/ballast"
        filled = self._lab.run("dd", "if=/dev/zero", f"of={ballast}", "bs=4k", check=False)
        assert "No space left" in filled.stderr
        time.sleep(5 + 2 * seconds)
        self._lab.run("rm", ballast)
