"""A node of the cluster lab, where pods are quick but get no network and no isolation."""

import json
import re

from tests.agent.node import config, exclusive
from tests.command import VERBENA
from tests.lab.soak.node import CLAIMED, PLACED, PLUGIN, Node

_DECLARED = "0000:68:00.0"


class SimulatedAdapters(Node):
    """The agent makes the placed pods' VFs, and their count changes."""

    SECONDS_A_FAULT, SECONDS_A_CHECK, PATIENCE = 6, 1, 15
    faults = *Node.faults, "vf_count"

    def __init__(self, simulated):
        super().__init__(simulated.cluster, simulated.root)
        adapters = [
            {"address": "0000:2a:00.0", "model": "connectx-6", "netdev": "pf0", "vfs": self.vfs},
            {"address": "0000:5c:00.0", "model": "connectx-6", "netdev": "pf1", "vfs": self.vfs},
            {"address": _DECLARED, "model": "x710", "netdev": "pf2"},
        ]
        simulated.build({"adapters": adapters}, proc=True)
        self._simulated, self._made = simulated, 0
        self._declare(2)
        self._serve(VERBENA, simulated.config, f"--host-root={simulated.root}")

    @property
    def devices(self):
        return 2 * self.vfs + self._declared

    def change_vf_count(self):
        self._declare(3 if self._declared == 2 else 2)

    def _declare(self, count):
        pools = config(
            exclusive(PLUGIN, "pf0"),
            exclusive(CLAIMED, "pf1", api="dra"),
            exclusive(PLACED, "pf2", rdma=False, api="dra"),
        )
        adapters = [{"selectors": {"pfNames": ["pf2"]}, "numVfs": count}]
        draft = self._simulated.config.with_suffix(".new")
        draft.write_text(json.dumps(json.loads(pools) | {"adapters": adapters}))
        draft.replace(self._simulated.config)
        self._declared = count

    def answer_writes(self):
        """True if the agent has had VFs removed, which would end a real pod's interface."""
        file = self._simulated.root / f"sys/bus/pci/devices/{_DECLARED}/sriov_numvfs"
        written = file.read_text().strip()
        if not written or int(written) == self._made:
            return False
        holders = [each for each in self.containers().values() if each.role == PLACED]
        assert not holders, f"the count went from {self._made} to {written} under {holders}"
        self._simulated.host.answer_writes()
        self._made = int(written)
        return self._made == 0

    def is_whole(self, container):
        has_nodes = re.fullmatch(r"uverbs\d+", container.uverbs) or container.role == PLACED
        return container.granted and has_nodes

    def close(self):
        try:
            self.lab.kubectl("delete", "pods", "--all", timeout=180)
        finally:
            super().close()
