"""Pods that come and go, and the promises that must hold for them at every moment."""

import contextlib
import itertools
import time
from collections import Counter

import httpx2

from lab import manifests
from lab.client import Refused
from lab.controller import PODS
from tests.lab.fabric import guids, is_ready
from tests.lab.soak.node import APIS, RESOURCE, VFS

PKEY = 0x21
_GUID_PODS = 8


def outage():
    """The API server or the webhook may be away; whoever uses this tries again."""
    return contextlib.suppress(httpx2.TransportError, Refused)


class DevicePods:
    """One pod on each API stays throughout. Others ask for all the remaining VFs."""

    def __init__(self, api, node, random):
        self.counts = Counter()
        self._api, self._node, self._random = api, node, random
        self._numbers = itertools.count()
        self.seen = {}  # By UID: the container as it was first seen
        self.denied = set()  # `Admissions` judges whose fault that was.
        self._leaving = set()
        self._pending_since = {}
        self._due = {}

    def start_lasting(self):
        for api in APIS:
            self._create(f"lasting-{api}", api)

    def lasting(self):
        """Their containers as first seen, once both run. One that kubelet ended is replaced."""
        uids = [p["metadata"]["uid"] for p in self._listed() if _is_lasting(p)]
        found = {uid: self.seen[uid] for uid in set(uids) - self._leaving if uid in self.seen}
        return found if len(found) == 2 else None

    def churn(self):
        with outage():
            pods = self._listed()
            for pod in pods:
                self._retire(pod)
            for api in APIS:
                own = [pod for pod in pods if pod["metadata"]["labels"]["api"] == api]
                if len(own) < VFS:
                    role = api if any(map(_is_lasting, own)) else f"lasting-{api}"
                    self._create(f"{role}-{next(self._numbers)}", api)

    def check(self):
        """In the kernel, and not by what Verbena or kubelet say."""
        before, now = dict(self.seen), self._node.containers()
        for field in ("granted", "uverbs", "address"):
            values = [value for each in now.values() if (value := getattr(each, field))]
            assert len(values) == len(set(values)), f"held twice: {now}"
        for uid, container in now.items():
            if uid not in self._leaving and uid not in before:
                if self._node.is_whole(container):
                    self.seen[uid] = container
                    self.counts[f"{container.api} pods ran"] += 1
                else:
                    self._excuse(uid, f"it runs without its device or address: {container}")
        for uid, container in before.items():
            if uid not in self._leaving and now.get(uid) != container:
                self._excuse(uid, f"it was {container}, and is {now.get(uid)}")
        self.counts["checks"] += 1
        return now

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
            if time.monotonic() > since + self._node.PATIENCE:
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
        return self._api("GET", PODS, labelSelector="api")["items"]

    def _create(self, name, api):
        if api == "plugin":
            pod = manifests.pod(name, {RESOURCE: 1}, annotations=self._node.annotations)
        else:
            claims = [{"name": "nic", "resourceClaimTemplateName": "rail"}]
            pod = manifests.pod(name, resourceClaims=claims)
            pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "nic"}]
        pod["metadata"]["labels"] = {"api": api}
        self._api("POST", PODS, pod)


def _is_lasting(pod):
    return pod["metadata"]["name"].startswith("lasting")


class GuidPods:
    """They are never scheduled, since the node has no InfiniBand."""

    def __init__(self, fabric, ufm, random):
        self.counts = Counter()
        self._fabric, self._ufm, self._random = fabric, ufm, random
        self._numbers = itertools.count()
        self._given = {}
        fabric.network("fabric", pkey=hex(PKEY))

    def churn(self):
        """Only this deletes them, so what is listed still lives when it is checked."""
        with outage():
            pods = self._fabric.api("GET", PODS, labelSelector="!api")["items"]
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
