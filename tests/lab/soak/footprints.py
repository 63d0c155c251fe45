"""The memory and descriptors of the agents and the controller, over a run."""

import re
from collections import defaultdict
from statistics import median


def metric(fabric, name):
    found = re.search(f"^{re.escape(name)} (.+)", fabric.endpoint("metrics"), re.MULTILINE)
    return found and float(found[1])


class Footprints:
    def __init__(self, nodes, fabric):
        self._nodes, self._fabric = nodes, fabric
        self._samples = defaultdict(list)  # By program: which process, its KiB and its descriptors

    def sample(self):
        for node in self._nodes:
            self._samples[f"agent on {node.name}"].append(node.footprint())
        names = "start_time_seconds", "resident_memory_bytes", "open_fds"
        started, resident, descriptors = (metric(self._fabric, f"process_{n}") for n in names)
        is_up = started and resident and descriptors
        self._samples["controller"].append((started, resident / 1024, descriptors) if is_up else ())

    def assert_flat(self):
        """Over the life of each one's last process, which is spared for a third of the run."""
        for name, samples in self._samples.items():
            assert len(samples[-1]) == 3, f"{name} is not running"
            life = [each for each in samples if len(each) == 3 and each[0] == samples[-1][0]]
            third = len(life) // 3
            assert third, f"{name} did not outlive three checks"
            for column, unit, slack in ((1, "KiB", 3072), (2, "descriptors", 4)):
                early, late = (
                    median(s[column] for s in part) for part in (life[third:-third], life[-third:])
                )
                print(f"{name}: {early:.0f} {unit} in mid-life, {late:.0f} at the end")
                assert late <= early + slack
