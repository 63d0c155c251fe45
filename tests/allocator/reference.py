"""A validator and a brute-force allocator for random clusters. They share no code with Verbena."""

import itertools
import operator
from collections import Counter
from typing import NamedTuple

from lab.dra import ROOT

COMPARISONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}


class Pick(NamedTuple):
    claim: int
    request: str
    driver: str
    device: str


def alternatives(request):
    if "exactly" in request:
        return {request["name"]: request["exactly"]}
    return {f"{request['name']}/{each['name']}": each for each in request["firstAvailable"]}


def picks_of(cluster, allocations):
    return [
        Pick(index, result["request"], result["driver"], result["device"])
        for index, claim in enumerate(cluster.claims)
        for result in allocations[claim["metadata"]["name"]]["devices"]["results"]
    ]


class Reference:
    def __init__(self, cluster, node):
        self.specs = [claim["spec"]["devices"] for claim in cluster.claims]
        self.requests = [
            (n, alternatives(r)) for n, s in enumerate(self.specs) for r in s["requests"]
        ]
        self.wanted = {
            (n, name): each for n, found in self.requests for name, each in found.items()
        }
        slices = [each["spec"] for each in cluster.slices if each["spec"]["nodeName"] == node]
        self.devices = {(s["driver"], d["name"]): d for s in slices for d in s["devices"]}
        self.limits = {
            (s["driver"], each["name"]): int(each["counters"]["c"]["value"])
            for s in slices
            for each in s["sharedCounters"]
        }
        results = (claim["status"]["allocation"]["devices"]["results"][0] for claim in cluster.held)
        self.held = {(each["driver"], each["device"]) for each in results if each["pool"] == node}

    def first(self, done=(), index=0):
        if index == len(self.requests):
            return list(done)
        claim, found = self.requests[index]
        for name, wanted in found.items():
            candidates = self.candidates(wanted)
            for keys in itertools.combinations(
                candidates, wanted.get("count", len(candidates) or 1)
            ):
                picks = (*done, *(Pick(claim, name, *key) for key in keys))
                if not self.conflict(picks) and (whole := self.first(picks, index + 1)):
                    return whole
        return None

    def flaw(self, picks):
        """Of a whole allocation; None if it is valid."""
        for claim, found in self.requests:
            own = [pick for pick in picks if pick.claim == claim and pick.request in found]
            if len({pick.request for pick in own}) != 1:
                return "not one alternative"
            wanted, keys = found[own[0].request], {pick[2:] for pick in own}
            candidates = self.candidates(wanted)
            if not len(keys) == len(own) == wanted.get("count", len(candidates)):
                return "wrong count"
            if not keys <= set(candidates):
                return "not selected"
        return self.conflict(picks)

    def candidates(self, wanted):
        def selected(key, device):
            for selector in wanted["selectors"]:
                _, comparison, number = selector["cel"]["expression"].split()
                value = device["attributes"].get("x", {}).get("int")
                if value is None or not COMPARISONS[comparison](value, int(number)):
                    return False
            share = self.share(wanted, device)
            spare = int(device["capacity"]["bw"]["value"]) - (
                key in self.held and is_shared(device)
            )
            return (
                wanted["deviceClassName"].endswith(key[0]) and share is not None and share <= spare
            )

        return [key for key, device in self.devices.items() if selected(key, device)]

    def share(self, wanted, device):
        asked = int(wanted.get("capacity", {}).get("requests", {}).get("bw", 1))
        sizes = device["capacity"]["bw"].get("requestPolicy", {}).get("validValues")
        return asked if not sizes or str(asked) in sizes else None

    def conflict(self, picks):
        used, drawn = Counter(), Counter()
        for key in self.held:
            used[key] += 1
            drawn += self.draws(key)
        for index, pick in enumerate(picks):
            key, wanted = pick[2:], self.wanted[pick[:2]]
            device, earlier = self.devices[key], [p for p in picks[:index] if p[2:] == key]
            tolerated = {each["key"] for each in wanted.get("tolerations", ())}
            if any(taint["key"] not in tolerated for taint in device.get("taints", ())):
                return "tainted"
            if is_shared(device):
                used[key] += self.share(wanted, device)
                if used[key] > int(device["capacity"]["bw"]["value"]):
                    return "over capacity"
            elif wanted.get("adminAccess"):
                if any(other.claim == pick.claim for other in earlier):
                    return "twice in a claim"
            elif earlier or key in self.held:
                return "taken"
            drawn += self.draws(key)
            if any(drawn[each] > self.limits[each] for each in self.draws(key)):
                return "over a counter"
        return next(
            filter(
                None,
                (
                    self.broken(n, c, picks)
                    for n, s in enumerate(self.specs)
                    for c in s["constraints"]
                ),
            ),
            None,
        )

    def draws(self, key):
        listed = self.devices[key].get("consumesCounters", ())
        return Counter(
            {(key[0], d["counterSet"]): int(d["counters"]["c"]["value"]) for d in listed}
        )

    def broken(self, claim, constraint, picks):
        names = set(constraint["requests"])
        values = [
            self.devices[pick[2:]]["attributes"].get(ROOT, {}).get("string")
            for pick in picks
            if pick.claim == claim
            and (not names or names & {pick.request, pick.request.split("/")[0]})
        ]
        if "distinctAttribute" in constraint:
            return "not distinct" if None in values or len(set(values)) < len(values) else None
        return "no match" if None in values or len(set(values)) > 1 else None


def is_shared(device):
    return device.get("allowMultipleAllocations", False)
