"""Times ADD plus DEL beside other plugins, in turns: cni_timing.py ROUNDS PID PEERS VF...

PEERS is host-device or sriov-cni, or both with a comma between them.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from cni import OLD_PLUGINS, Attachment, host_local  # type: ignore[import-not-found]

ROUNDS, AGENT, VFS = int(sys.argv[1]), int(sys.argv[2]), sys.argv[4:]
PLUGINS = ["verbena", *sys.argv[3].split(",")]


def cycle(plugin: str, number: int) -> None:
    if plugin == "host-device":
        config = {"type": "host-device", "pciBusID": VFS[number]}
    else:
        config = {"type": "sriov", "deviceID": VFS[number]}
    folder = OLD_PLUGINS if plugin == "sriov-cni" else None
    attachment = Attachment(f"n{number}", [{**config, "ipam": host_local()}], folder=folder)
    attachment.must("ADD")
    attachment.must("DEL")


def milliseconds(plugin: str, count: int) -> float:
    os.kill(AGENT, signal.SIGCONT)
    time.sleep(1)  # What the last turn left to do in the background is not this one's.
    if plugin != "verbena":  # The agent's rescans must not slow its rival.
        os.kill(AGENT, signal.SIGSTOP)
    started = time.perf_counter()
    with ThreadPoolExecutor(count) as executor:
        list(executor.map(cycle, [plugin] * count, range(count)))
    return 1000 * (time.perf_counter() - started)


for number in range(len(VFS)):
    subprocess.run(["ip", "netns", "add", f"n{number}"], check=True)
medians = {}
for count in (1, len(VFS)):
    turns = [{plugin: milliseconds(plugin, count) for plugin in PLUGINS} for _ in range(ROUNDS + 1)]
    medians[count] = {p: statistics.median(turn[p] for turn in turns[1:]) for p in PLUGINS}
os.kill(AGENT, signal.SIGCONT)  # The last turn was a rival's.
print(json.dumps(medians))
