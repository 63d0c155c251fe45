"""Pods that come and go, and the promises that must hold for them at every moment."""

import contextlib
import itertools
import time
from collections import Counter

import httpx2

from lab import jobs, manifests
from lab.client import Refused
from lab.controller import PODS
from tests.lab.fabric import guids, is_ready
from tests.lab.soak.node import CLAIMED, PLACED, PLUGIN, RESOURCE

PKEY = 0x21
LASTING_ROLES = PLUGIN, CLAIMED
_GUID_PODS = 8
_GROUP = "verbena.dev/group"


def outage():
    """The API server or the webhook may be away; whoever uses this tries again."""
    return contextlib.suppress(httpx2.TransportError, Refused)


class DevicePods:
    """On each node, one pod of each API stays. Others ask for all the remaining devices."""

    def __init__(self, api, nodes, random):
        self.counts = Counter()
        self._api, self._random = api, random
        self._nodes = {node.name: node for node in nodes}
        self._first = nodes[0]
        # A job's pods can have the same VF number only on different nodes.
        self._same = "verbena.dev/vfIndex" if len(nodes) > 1 else "verbena.dev/pfAddress"
        self._numbers = itertools.count()
        self.seen = {}  # By UID: the container as it was first seen
        self.denied = set()  # `Admissions` judges whose fault that was.
        self._leaving = set()
        self._pending_since = {}
        self._due = {}

    def start_lasting(self):
        for name, role in itertools.product(self._nodes, LASTING_ROLES):
            self._create(f"lasting-{role}-{name}", role, name)

    def lasting_are_running(self):
        return len(self.running()) == len(LASTING_ROLES) * len(self._nodes) and self.check()

    def lasting(self):
        """Their containers as first seen, once all run. One that kubelet ended is replaced."""
        uids = [p["metadata"]["uid"] for p in self._listed() if _is_lasting(p)]
        found = {uid: self.seen[uid] for uid in set(uids) - self._leaving if uid in self.seen}
        return found if len(found) == len(LASTING_ROLES) * len(self._nodes) else None

    def churn(self):
        with outage():
            pods = self._listed()
            for pod in pods:
                self._retire(pod)
            for node in self._nodes.values():
                for role in (role for role in node.roles if role != PLACED):
                    self._top_up(node, role, pods)
            if PLACED in self._first.roles:
                self._follow_job([pod for pod in pods if _GROUP in pod["metadata"]["labels"]])

    def running(self):
        return {uid: c for node in self._nodes.values() for uid, c in node.containers().items()}

    def staying(self):
        """The containers that have been seen, and whose pods nothing has asked to end."""
        return {uid: c for uid, c in dict(self.seen).items() if uid not in self._leaving}

    def check(self):
        """In the kernel, and not by what Verbena or kubelet say."""
        before, now = dict(self.seen), self.running()
        held = [each for container in now.values() for each in container.exclusive()]
        assert len(held) == len(set(held)), f"held twice: {now}"
        for uid, container in now.items():
            if uid not in self._leaving and uid not in before:
                if self._nodes[container.node].is_whole(container):
                    self.seen[uid] = container
                    self.counts[f"{container.role} pods ran"] += 1
                else:
                    self._excuse(uid, f"it runs without its device or address: {container}")
        for uid, container in before.items():
            if uid not in self._leaving and now.get(uid) != container:
                self._excuse(uid, f"it was {container}, and is {now.get(uid)}")
        self.counts["checks"] += 1
        return now

    def _top_up(self, node, role, pods):
        labels = {"role": role, "node": node.name}
        own = [pod for pod in pods if labels.items() <= pod["metadata"]["labels"].items()]
        if len(own) < node.vfs:
            is_lasting = role in LASTING_ROLES and not any(map(_is_lasting, own))
            name = f"{'lasting-' if is_lasting else ''}{role}-{next(self._numbers)}"
            self._create(name, role, node.name)

    def _follow_job(self, members):
        """One job of two pods at a time. An outage can leave it incomplete."""
        seen = [self.seen[uid] for m in members if (uid := m["metadata"]["uid"]) in self.seen]
        if len(seen) == 2 and len(self._nodes) > 1:
            assert seen[0].granted == seen[1].granted, f"a job's VFs differ: {seen}"
        if not members:
            pod = _pod("", PLACED)
            pod["metadata"]["labels"]["verbena.dev/placement"] = "job"
            pod["metadata"]["annotations"]["verbena.dev/same"] = self._same
            for member in jobs.group(f"job-{next(self._numbers)}", 2, pod):
                self._api("POST", PODS, member)

    def _excuse(self, uid, complaint):
        """Only kubelet's own refusal, on a restart while the plugin is down, is not our fault."""
        deadline, pod = time.monotonic() + 90, None
        while time.monotonic() < deadline and uid not in self._leaving:
            with outage():
                pod = next((p for p in self._listed() if p["metadata"]["uid"] == uid), None)
            time.sleep(1)
        assert uid in self.denied, f"pod {uid} was disturbed: {complaint}\n{pod}"

    def _retire(self, pod):
        uid, status = pod["metadata"]["uid"], pod["status"]
        if uid in self._leaving:
            return self._delete(pod, force=False)
        if status["phase"] == "Failed":
            reason = status.get("reason", "")
            assert reason == "UnexpectedAdmissionError" or reason.startswith("OutOf"), status
            self.denied.add(uid)
            return self._delete(pod, force=False)
        if uid in self.seen and not _is_lasting(pod):
            due = self._due.setdefault(uid, time.monotonic() + self._random.uniform(0, 15))
            if time.monotonic() > due:
                self._delete(pod, force=self._random.random() < 0.25)
        elif uid not in self.seen and not _is_lasting(pod):
            # Kubelet and the scheduler back off for up to a minute, and churn would stall.
            since = self._pending_since.setdefault(uid, time.monotonic())
            if time.monotonic() > since + self._first.PATIENCE:
                self.counts["pods deleted while pending"] += 1
                self._delete(pod, force=False)

    def _delete(self, pod, force):
        self._leaving.add(pod["metadata"]["uid"])
        if not pod["metadata"].get("deletionTimestamp"):
            self._api(
                "DELETE",
                f"{PODS}/{pod['metadata']['name']}",
                {"gracePeriodSeconds": int(not force)},
            )
            self.counts["forced deletions"] += force

    def _listed(self):
        return self._api("GET", PODS, labelSelector="role")["items"]

    def _create(self, name, role, node):
        annotations = self._nodes[node].annotations if role == PLUGIN else None
        where = {"kubernetes.io/hostname": node}
        pod = _pod(name, role, annotations=annotations, nodeSelector=where)
        pod["metadata"]["labels"]["node"] = node
        self._api("POST", PODS, pod)


def _pod(name, role, **keys):
    if role == PLUGIN:
        pod = manifests.pod(name, {RESOURCE: 1}, **keys)
    else:
        claims = [{"name": "nic", "resourceClaimTemplateName": role}]
        pod = manifests.pod(name, resourceClaims=claims, **keys)
        pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "nic"}]
    pod["spec"]["containers"][0]["env"] = [{"name": "SOAK_ROLE", "value": role}]
    pod["metadata"]["labels"] = {"role": role}
    return pod


def _is_lasting(pod):
    return pod["metadata"]["name"].startswith("lasting")


class GuidPods:
    """They are never scheduled, so there can be many more of them than of the others."""

    def __init__(self, fabric, ufm, random):
        self.counts = Counter()
        self._fabric, self._ufm, self._random = fabric, ufm, random
        self._numbers = itertools.count()
        self._given = {}
        fabric.network("fabric", pkey=hex(PKEY))

    def churn(self):
        """Only this deletes them, so what is listed still lives when it is checked."""
        with outage():
            pods = self._fabric.api("GET", PODS, labelSelector="!role")["items"]
            held = [guid for pod in pods for guid in guids(pod)]
            assert len(held) == len(set(held)) == len(pods), f"held twice: {pods}"
            ready = [pod for pod in pods if is_ready(pod)]
            for pod in ready:
                assert self._given.setdefault(pod["metadata"]["uid"], guids(pod)) == guids(pod)
                assert set(guids(pod)) <= self._ufm.partitions.get(PKEY, set()), pod
            self.counts["pods got a GUID"] = len(self._given)
            if len(pods) < _GUID_PODS:
                self._fabric.create(f"guid-{next(self._numbers)}", "fabric")
            elif ready:
                self._fabric.delete(self._random.choice(ready)["metadata"]["name"])
