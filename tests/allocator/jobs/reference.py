"""Small random jobs, a validator and a brute-force search. They share no code with Verbena."""

import itertools
import random
from collections import Counter

from lab import dra, jobs
from tests.allocator.reference import alternatives

HOST, ZONE = "kubernetes.io/hostname", "zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class RandomJob:
    """A plan is a list with, for each pod, its node and its devices by request."""

    def __init__(self, seed):
        self._random = rng = random.Random(seed)
        self.nodes = {
            name: jobs.node(name, rng.choice([1, 2, 3, 8]), zone=f"z{rng.randrange(2)}")
            for name in (f"n{n}" for n in range(rng.randint(2, 4)))
        }
        shares, twins = rng.random() < 0.2, rng.random() < 0.3
        self.devices = {name: self._devices(shares, twins) for name in self.nodes}
        self.held = {
            (node, name)
            for node, own in self.devices.items()
            for name, device in own.items()
            if rng.random() < 0.15 and "capacity" not in device
        }
        self.templates = {name: self._template(name) for name in ("a", "b")}
        self.affinity = rng.choice(
            [None] * 6
            + [("podAntiAffinity", HOST), ("podAntiAffinity", ZONE), ("podAffinity", ZONE)]
        )
        size, kinds = rng.randint(1, 4), [self._pod("a"), self._pod(rng.choice(["a", "b", None]))]
        mixed = rng.random() < 0.5
        self.pods = [
            jobs.member("g", size, n, kinds[mixed and rng.random() < 0.4]) for n in range(size)
        ]

    @property
    def objects(self):
        slices = [
            dra.resource_slice(driver, node, [d for n, d in own.items() if n[:3] == driver[:3]])
            for node, own in self.devices.items()
            for driver in (jobs.GPU, jobs.NIC)
        ]
        held = [jobs.holding(f"held-{node}-{name}", node, [name]) for node, name in self.held]
        given = [*self.nodes.values(), *slices, *held, *self.templates.values()]
        return [*jobs.CLASSES, *given, *self.pods]

    def _devices(self, shares, twins):
        rng, found = self._random, {}
        for n in range(rng.randint(1, 3)):
            found[f"gpu{n}"] = dra.device(f"gpu{n}", {dra.ROOT: f"r{rng.randrange(2)}"})
        for n in range(rng.randint(2, 5)):
            attributes = {dra.ROOT: f"r{rng.randrange(2)}", "fast": rng.random() < 0.7}
            attributes |= {"rail": f"rail{rng.randrange(3)}"} if rng.random() < 0.93 else {}
            found[f"nic{n}"] = device = dra.device(
                f"nic{n}", attributes | ({} if twins else {"n": n})
            )
            if shares and rng.random() < 0.5:
                policy = {"default": "1", "validValues": ["1"]}
                device["capacity"] = {"bw": {"value": "2", "requestPolicy": policy}}
                device["allowMultipleAllocations"] = True
        return found

    def _template(self, name):
        rng = self._random

        def wanted():
            fast = dra.selectors(f'device.attributes["{jobs.NIC}"].fast')[: rng.random() < 0.3]
            return {"deviceClassName": "nic", "selectors": fast, "count": rng.choice([1, 1, 2])}

        requests, constraints = [], []
        for n in range(rng.choice([1, 1, 2])):
            if rng.random() < 0.2:
                options = [{"name": f"alt{k}", **wanted()} for k in range(2)]
                requests.append({"name": f"nic{n}", "firstAvailable": options})
            else:
                requests.append({"name": f"nic{n}", "exactly": wanted()})
        if rng.random() < 0.4:
            requests.append(dra.request("gpu", "gpu", count=1))
            constraints.append({"matchAttribute": dra.ROOT, "requests": ["gpu", "nic0"]})
        return jobs.template(name, *requests, constraints=constraints)

    def _pod(self, template):
        spec = {"nodeSelector": {ZONE: "z0"}} if self._random.random() < 0.15 else {}
        if self.affinity:
            own = {"matchLabels": {"verbena.dev/group": "g"}}
            term = {"topologyKey": self.affinity[1], "labelSelector": own}
            spec["affinity"] = {self.affinity[0]: {REQUIRED: [term]}}
        return jobs.pod_template(template, {"verbena.dev/topology": ZONE}, **spec)

    def claim_of(self, pod):
        uses = pod["spec"]["resourceClaims"]
        found = uses and self.templates[uses[0]["resourceClaimTemplateName"]]
        return found["spec"]["spec"]["devices"] if found else {"requests": [], "constraints": []}

    def attribute(self, node, device, name):
        return next(iter(self.devices[node][device]["attributes"].get(name, {}).values()), None)

    def rails(self, node, devices):
        return sorted(filter(None, (self.attribute(node, each, "rail") for each in devices)))

    def choices(self, pod, node):
        """Every way in which the pod alone could have devices there."""
        claim = self.claim_of(pod)

        def of_request(request):
            for name, wanted in alternatives(request).items():
                matching = [
                    each
                    for each in self.devices[node]
                    if each.startswith(wanted["deviceClassName"])
                    if not wanted["selectors"] or self.attribute(node, each, "fast")
                ]
                yield from ((name, c) for c in itertools.combinations(matching, wanted["count"]))

        for picks in itertools.product(*(list(of_request(each)) for each in claim["requests"])):
            tied = [d for name, own in picks if name.split("/")[0] in ("gpu", "nic0") for d in own]
            if (
                not claim["constraints"]
                or len({self.attribute(node, d, dra.ROOT) for d in tied}) == 1
            ):
                yield dict(picks)

    def flaw(self, pods, plan):
        for pod, (node, picks) in zip(pods, plan, strict=True):
            if picks not in self.choices(pod, node):
                return "not what the claim asks for"
        return self._conflict(pods, plan)

    def _conflict(self, pods, plan):
        labels = [self.nodes[node]["metadata"]["labels"] for node, _ in plan]
        for pod, own in zip(pods, labels, strict=True):
            if not pod["spec"].get("nodeSelector", {}).items() <= own.items():
                return "node selector"
        for node, count in Counter(node for node, _ in plan).items():
            if count > int(self.nodes[node]["status"]["allocatable"]["cpu"]):
                return "out of CPU"
        used = Counter((node, d) for node, picks in plan for own in picks.values() for d in own)
        for (node, device), count in used.items():
            if (node, device) in self.held or count > 1 + (
                "capacity" in self.devices[node][device]
            ):
                return "taken"
        rails = {}
        for node, picks in plan:
            for name, own in picks.items():
                if rails.setdefault(name.split("/")[0], self.rails(node, own)) != self.rails(
                    node, own
                ):
                    return "other rails"
        if self.affinity and plan:
            places = len({own[self.affinity[1]] for own in labels})
            if places != (1 if self.affinity[0] == "podAffinity" else len(plan)):
                return "affinity"
        return None

    def most_pods(self):
        """How many of the pods can be placed together."""
        ways = [[(n, c) for n in self.nodes for c in self.choices(pod, n)] for pod in self.pods]

        def fits(indexes, plan):
            if self._conflict([self.pods[n] for n in indexes[: len(plan)]], plan):
                return False
            return len(plan) == len(indexes) or any(
                fits(indexes, [*plan, way]) for way in ways[indexes[len(plan)]]
            )

        every = range(len(self.pods))
        subsets = (
            s for n in range(len(self.pods), -1, -1) for s in itertools.combinations(every, n)
        )
        return next(len(subset) for subset in subsets if fits(subset, []))
