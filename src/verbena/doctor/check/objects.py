"""The objects to check, gathered in any order from files and the cluster."""

import re
import sys
import unicodedata
from collections import Counter
from typing import Any

from verbena import resourceapi
from verbena.doctor.check import operators, records
from verbena.doctor.check.configs import Configs
from verbena.doctor.check.ipam import AddressPool, address_pool
from verbena.doctor.check.operators import NV_IPAM_KINDS
from verbena.doctor.check.records import Definition, Opaque, Pod, Reference
from verbena.documents import Node, Reader
from verbena.documents.source import NOT_AN_OBJECT, Source, Step
from verbena.documents.spaces import word
from verbena.documents.workloads import pod_templates
from verbena.findings import Finding, InputError
from verbena.kube.objects import NETWORK

_KINDS = {
    kind.lower(): kind
    for kind in (*Configs.KINDS, *operators.KINDS, NETWORK.kind, "Pod", "Node", *NV_IPAM_KINDS)
}


class Objects:
    def __init__(self, reader: Reader) -> None:
        self.findings: list[Finding] = []
        self.live = False  # Then what is not here does not exist.
        self.read: Counter[str] = Counter()  # By kind
        self.skipped: Counter[str] = Counter()
        self.configs = Configs(reader)
        self.operators = operators.Operators(self.findings)
        self.networks: dict[str, Definition] = {}
        self.address_pools: dict[tuple[str, str], AddressPool] = {}  # By kind and name
        self.pods: list[Pod] = []
        self.nodes: dict[str, frozenset[str]] = {}  # The extended resources that each has
        self.dra: set[tuple[str, str, str]] = set()  # Kind, namespace and name
        self.class_references: list[Reference] = []
        self.parameters: list[Opaque] = []
        self.extended: set[str] = set()  # The resources that DeviceClasses serve

    def add(self, document: Node | dict[str, Any]) -> None:
        """A malformed object is a finding like any other, so that the rest are checked too."""
        try:
            source = Source(document, self.findings)
            if self.configs.add(source, document):
                self.read["pool config"] += 1
            elif not source.kind:
                self._no_object(source)
            else:
                self.read[source.kind] += 1
                if not self._add(source):
                    self.read[source.kind] -= 1
                    self.skipped[source.kind] += 1
        except InputError as error:
            self.findings += error.findings

    def _no_object(self, source: Source) -> None:
        message, fix = "This is neither a Kubernetes object nor a pool config.", NOT_AN_OBJECT
        if meant := next((key for key in source.data if word(key).lower() == "kind"), None):
            source.refuse(
                (meant,), "Kubernetes does not know this key.", "Write it as kind.", "not-an-object"
            )
        source.warn((), f"{message} It was not checked.", fix, "not-an-object")

    def _add(self, source: Source) -> bool:
        """Return whether there is anything to check in it."""
        if source.kind == NETWORK.kind:
            self.networks[f"{source.namespace}/{source.name}"] = records.definition(source)
        elif source.kind in operators.KINDS:
            self.operators.add(source)
        elif source.kind in NV_IPAM_KINDS and source.group.startswith("nv-ipam"):
            self.address_pools[source.kind.lower(), source.name] = address_pool(source)
        elif source.kind == "Node":
            offered = source.read(dict[str, object], "status", "allocatable")
            self.nodes[source.name] = frozenset(sys.intern(n) for n in offered if "/" in n)
        elif source.group == resourceapi.GROUP or source.kind == "ComputeDomain":
            return self._add_dra(source)
        elif meant := _misspelled(source.kind):
            source.refuse(("kind",), "There is no such kind.", f"Did you mean {meant}?")
        else:
            templates = [((), 1)] if source.kind == "Pod" else pod_templates(source)
            for path, replicas in templates:
                self._add_pod(source, path, replicas)
            return bool(templates)
        return True

    def _add_dra(self, source: Source) -> bool:
        # This loads CEL, which is large and needs a C++ library that a bare node may lack.
        from verbena.allocator import reading

        if source.kind == "ComputeDomain":
            template = reading.operators.compute_domain(source)
            self.dra.add(("ResourceClaimTemplate", template.namespace, template.name))
            return True
        if source.kind != "ResourceSlice":
            namespace = "" if source.kind == "DeviceClass" else source.namespace
            self.dra.add((sys.intern(source.kind), sys.intern(namespace), source.name))
            # The scheduler is done with a claim that has its devices.
            if "allocation" not in source.read(dict[str, object], "status"):
                found = list(records.of_claim(source))
                self.class_references += (each for each in found if isinstance(each, Reference))
                self.parameters += (each for each in found if isinstance(each, Opaque))
        if name := source.read(dict[str, object], "spec").get("extendedResourceName"):
            self.extended.add(str(name))
        return bool(reading.read(source))

    def _add_pod(self, source: Source, path: tuple[Step, ...], replicas: int) -> None:
        spec = source.read(records.PodSpec, *path, "spec")
        self.pods.append(records.pod(source, path, spec, replicas))
        words = " ".join(str(w) for each in spec.containers for w in (*each.command, *each.args))
        if match := re.search(r"-resource-prefix[= ]([\w.-]+)", words):
            self.configs.prefix = match[1]
        if words.startswith("verbena agent") and "--check-config" not in words:
            self.configs.agent_uses_cdi = "-use-cdi" in words


def _misspelled(kind: str) -> str | None:
    """Kinds that are not known are skipped, which would let these pass unchecked."""
    meant = _KINDS.get(unicodedata.normalize("NFKC", word(kind)).lower().strip(" .,"))
    return meant if meant != kind else None
