"""All the operators' objects, as the chart's values and networks."""

from collections import Counter

from msgspec.structs import replace

from verbena.bootstrap import files
from verbena.bootstrap.importing import networks, nv_ipam, nvidia, policies
from verbena.doctor.check import operators, records
from verbena.doctor.check.operators import NV_IPAM_KINDS, NVIDIA_API, SRIOV_API
from verbena.doctor.check.records import Definition
from verbena.documents import Node, Reader, Scalar
from verbena.documents.source import NOT_AN_OBJECT, Source
from verbena.findings import Finding
from verbena.kube.objects import NETWORK, NODE, Json, Kind
from verbena.pools.config.fields import Report
from verbena.pools.config.load import check_names
from verbena.pools.config.sources import Collector

# The operators' other kinds, each with its API, why it is left out, and the fix
_OTHERS = {
    "OVSNetwork": (SRIOV_API, "Verbena has no OVS plugin", "Keep the operator for it."),
    "SriovNetworkPoolConfig": (
        SRIOV_API,
        "Verbena drains and reboots no node",
        "For rdmaMode, give the entries of adapters that key, and the agent names the remedy.",
    ),
}
LIVE_KINDS = (
    NODE,
    NETWORK,
    *operators.KINDS.values(),
    *(Kind(NVIDIA_API, kind, f"{kind.lower()[:-1]}ies") for kind in nvidia.KINDS),
    *NV_IPAM_KINDS.values(),
    *(Kind(api, kind, f"{kind.lower()}s") for kind, (api, *_) in _OTHERS.items()),
)


class Importer:
    def __init__(self, reader: Reader, prefix: str | None) -> None:
        self.findings: list[Finding] = []
        self.read: Counter[str] = Counter()  # By kind
        self._reader = reader
        self._operators = operators.Operators(self.findings)
        self._operators.prefix = prefix
        self._nvidia: dict[tuple[str, str], nvidia.Imported] = {}
        self._address_pools: dict[tuple[str, str], nv_ipam.Pool] = {}
        self._definitions: dict[str, Definition] = {}
        self._resources: set[str] = set()  # They tell the operator's prefix.
        self._seen: dict[tuple[str, str, str], object] = {}

    def add(self, document: Node | Json) -> None:
        """One in a file replaces the cluster's of the same name. Raises InputError."""
        source = Source(document, self.findings)
        node = None if isinstance(document, dict) else document
        if source.kind == NODE.kind:
            self._resources.update(source.read(dict[str, object], "status", "allocatable"))
        elif source.kind == NETWORK.kind:
            definition = records.definition(source)
            self._definitions[f"{source.namespace}/{source.name}"] = definition
            self._resources.add(definition.resource)
        elif source.kind in operators.KINDS:
            self._operators.add(source)
        elif source.kind in nvidia.KINDS:
            imported = nvidia.read(source, node, self._reader, self.findings)
            self._nvidia[source.kind, source.name] = imported
        elif source.kind in NV_IPAM_KINDS and source.group.startswith("nv-ipam"):
            pool = nv_ipam.read(source, self.findings)
            self._address_pools[source.kind.lower(), source.name] = pool
        else:
            self._leave_out(source)
            return
        self.read[source.kind] += 1
        if node:
            self._note_repeat(source)

    def render(self, image: str | None) -> dict[str, str]:
        """By file name. Raises InputError."""
        was_given = self._operators.prefix
        _, definitions, _ = self._operators.resolve(sorted(self._resources))
        fix = "None, if the policy with the lower priority number should have those VFs."
        self.findings += (
            replace(f, severity="warning", fix=fix) for f in self._operators.overlaps()
        )
        if not was_given and self._operators.policies:
            message = f"The policies' resources get the prefix {self._operators.prefix}."
            fix = "If your pods ask for another, import again with --resource-prefix."
            self.findings.append(Finding("prerequisite", "info", "resource prefix", message, fix))
        for key, each in self._definitions.items():
            if networks.names_nv_ipam(each):
                definitions.setdefault(key, each)
            elif key not in definitions and each.where.file:
                message = "It is left out, since Verbena serves it as it is."
                self.findings.append(
                    each.where.finding("not-imported", "info", message, "Keep it.")
                )
        dpdk = {
            f"{self._operators.prefix}/{policy.resource_name}"
            for policy, _ in self._operators.policies.values()
            if policy.device_type == "vfio-pci"
        }
        converted = networks.convert(definitions, self._address_pools, dpdk, self.findings)
        objects = [("", each) for each in converted.objects]
        empty = {"apiVersion": "v1", "kind": "List", "items": []}
        return {
            files.VALUES: self._values(image, converted.uses_own_ipam),
            files.NETWORKS: files.documents(objects or [("No network was imported.", empty)]),
        }

    def _leave_out(self, source: Source) -> None:
        if not source.kind:
            source.warn(
                (), "It is no Kubernetes object, and is left out.", NOT_AN_OBJECT, "not-imported"
            )
            return
        usual = "", "It is of no kind that can be imported", "Keep it, if you still need it."
        _, cause, fix = _OTHERS.get(source.kind, usual)
        source.warn((), f"{cause}, so it is left out.", fix, "not-imported")

    def _note_repeat(self, source: Source) -> None:
        key = source.kind, source.namespace, source.name
        if self._seen.get(key, source.data) != source.data:
            message = "An earlier object of this name differs, and is left out."
            source.warn((), message, "Keep one of the two.", "not-imported")
        self._seen[key] = source.data

    def _values(self, image: str | None, uses_own_ipam: bool) -> str:
        usable = policies.usable(self._operators.policies, self.findings)
        config: Json = {
            "adapters": policies.adapters(usable),
            "resourceList": policies.pools(usable, self._operators.prefix or ""),
        }
        controller: Json = {}
        # A NicNodePolicy selects nodes, so its pools must come before those for all nodes.
        for _, imported in sorted(self._nvidia.items(), key=lambda e: e[0][0] != "NicNodePolicy"):
            controller |= imported.controller
            for key, value in imported.config.items():
                config[key] = [*config.get(key, ()), *value] if key in nvidia.LISTS else value
        config = {key: value for key, value in config.items() if value != []}
        agent: Json = {"nodes": "labelled"}
        if any("numVfs" in entry for entry in config.get("adapters", ())):
            agent["manageAdapters"] = True
        text = files.block("Values for Verbena's chart.", files.image_values(image))
        text += files.block("Only on nodes labelled verbena.dev/agent=true.", {"agent": agent})
        text += files.block("", {"ipam": {"enabled": True}} if uses_own_ipam else {})
        text += files.block("", {"controller": controller} if controller else {})
        if config:
            comment = "For each PF and for each resource, the first entry that matches applies."
            text += files.block(comment, {"config": config})
            self._check(text)
        else:
            message = "No object defines a pool, and the chart needs one."
            fix = "Import the node policies or the NicClusterPolicy too."
            self.findings.append(Finding("no-pools", "warning", files.VALUES, message, fix))
        return text

    def _check(self, values: str) -> None:
        """What is wrong in the objects' own values shows only once they are read as a config."""
        report = Report()
        collector = Collector(self._reader, report, "intel.com")
        for document in self._reader.embedded(Scalar(files.VALUES, 0, values, "literal")):
            collector.document(document)
        check_names(collector.pools, report)
        self.findings += (each for each in report.findings if each.severity == "error")
