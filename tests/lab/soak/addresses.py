"""Addresses that come and go through the IPAM plugin, as a stock plugin would ask for them."""

import itertools
import json
from collections import Counter

_FOLDER = "/run/lab-soak-cni"
_MOST = 10
# Few addresses, so that each is soon used again, and a leak soon runs them out.
_IPAM = {"type": "verbena-ipam", "subnet": "10.81.0.0/28", "blockSize": 4}
_NETWORK = {"cniVersion": "1.0.0", "name": "soak", "type": "macvlan", "ipam": _IPAM}
_SIZE = 14


class Leases:
    """All nodes share one subnet."""

    def __init__(self, nodes, random):
        self.counts = Counter()
        self._nodes, self._random = nodes, random
        self._numbers = itertools.count()
        self._held = {}  # By node and container
        self._failed = []  # Those whose DEL is still owed
        for node in nodes:
            node.lab.run(node.verbena, "install-cni", _FOLDER)

    def churn(self):
        self._failed = [each for each in self._failed if _call("DEL", *each).returncode]
        if len(self._held) < _MOST and self._random.random() < 0.65:
            self._add(self._random.choice(self._nodes))
        elif self._held:
            self._failed.append(holder := self._random.choice(list(self._held)))
            del self._held[holder]

    def assert_none_leaked(self):
        """The whole subnet can still be had. This leaves nothing held."""
        self._release_all()
        for node in self._nodes:
            while len(self._held) < _SIZE and self._add(node):
                pass
        assert len(self._held) == _SIZE
        self._release_all()

    def _add(self, node):
        holder = node, f"lease-{next(self._numbers)}"
        done = _call("ADD", *holder)
        if done.returncode:
            self._failed.append(holder)
            self.counts["addresses refused"] += 1
            return False
        (ip,) = json.loads(done.stdout)["ips"]
        assert ip["address"] not in self._held.values(), f"held twice: {ip} in {self._held}"
        self._held[holder] = ip["address"]
        self.counts["addresses given"] += 1
        return True

    def _release_all(self):
        for holder in (*self._held, *self._failed):
            assert _call("DEL", *holder).returncode == 0
        self._held, self._failed = {}, []


def _call(command, node, container):
    env = {
        "CNI_COMMAND": command,
        "CNI_CONTAINERID": container,
        "CNI_NETNS": "/none",
        "CNI_IFNAME": "net1",
        "VERBENA_SOCKET": node.socket,
    }
    words = "env", *map("=".join, env.items()), f"{_FOLDER}/verbena-ipam"
    return node.lab.run(*words, stdin=json.dumps(_NETWORK), check=False)
