"""From kubelet's log: when it lacked the device plugin, and why it denied each pod."""

import re
from collections import Counter
from datetime import datetime

NO_PLUGIN = "kubelet had no plugin"
RESTARTING = "a restarted kubelet counted deleted pods"
WITHHELD = "a deleted pod still had the VF"

_LOST = re.compile(r'"(Kubelet version|Endpoint became unhealthy)"')
_LISTED = re.compile(r'"Processed device updates for resource".* healthyCount=(\d+)')
_ADDED = re.compile(r'"SyncLoop ADD" source="api" pods=(.*)')
_DENIED = re.compile(r'"Pod admission denied" podUID="(.+?)" pod=(".+?") .* message="(.*)"')
_HUNG_UP = re.compile("code = (Unavailable|Canceled)|unknown Device Plugin")
_TOO_FEW = re.compile("number of devices unavailable|Node didn't have enough resource")


class Admissions:
    def __init__(self, log, vfs):
        """`log` starts while all `vfs` are healthy."""
        self.gaps = []  # In seconds
        self.causes = {}  # By the pod's UID: an excuse, or else kubelet's message
        healthy, lost = vfs, None
        # Until it has admitted these, kubelet frees no device that its checkpoint lists.
        first_pods = ""
        for line in log.splitlines():
            if _LOST.search(line):
                healthy, lost = None, lost or _time(line)
                first_pods = None if "Kubelet version" in line else first_pods
            elif first_pods is None and (added := _ADDED.search(line)):
                first_pods = added[1]
            elif listed := _LISTED.search(line):
                if lost:
                    self.gaps.append((_time(line) - lost).total_seconds())
                healthy, lost = int(listed[1]), None
            elif denied := _DENIED.search(line):
                uid, name, message = denied.groups()
                if healthy is None or _HUNG_UP.search(message):
                    message = NO_PLUGIN
                elif name in first_pods and _TOO_FEW.search(message):
                    message = RESTARTING
                elif "still runs with" in message or (healthy < vfs and _TOO_FEW.search(message)):
                    message = WITHHELD
                self.causes.setdefault(uid, message)

    def counts(self, ran):
        """Raises if Verbena made kubelet deny a pod needlessly, or end one that `ran`."""
        for uid, cause in self.causes.items():
            assert cause == NO_PLUGIN or (cause in (RESTARTING, WITHHELD) and uid not in ran), (
                uid,
                cause,
            )
        return Counter(
            f"pods {'ended' if uid in ran else 'refused'} while {cause}"
            for uid, cause in self.causes.items()
        )


def _time(line):
    return datetime.strptime(f"2000{line[1:21]}", "%Y%m%d %H:%M:%S.%f")
