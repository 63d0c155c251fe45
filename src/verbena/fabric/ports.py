"""A pod's InfiniBand attachments, as its annotations and their networks describe them."""

from collections.abc import Iterator, Mapping

import msgspec

from verbena.fabric.guids import format_guid, parse_guid
from verbena.fabric.policy import Policy
from verbena.kube.objects import Pod
from verbena.networks import selection as selections
from verbena.networks.infiniband import InfiniBand, format_pkey, parse_pkey
from verbena.networks.selection import DEFAULT_NETWORK, NETWORKS, Selection

GATE = "verbena.dev/partition"
# The pod's GUIDs that came from the ledger. Any other in its annotations is only a request.
ISSUED = "verbena.dev/issued-guids"
GUARDED = (NETWORKS, DEFAULT_NETWORK, ISSUED)


class Rules(msgspec.Struct, kw_only=True):
    """What every pod is judged by."""

    networks: dict[str, InfiniBand | None] = {}  # None for one that is not InfiniBand
    policy: Policy | None = None
    multus_namespace: str = "kube-system"  # Where a default network is, unless it says otherwise

    def objection(self, namespace: str, network: str, pkey: int | None) -> str | None:
        if pkey and self.policy and not self.policy.allows(namespace, pkey):
            return (
                f"the PKey policy does not let namespace {namespace} use {format_pkey(pkey)}, "
                f"the partition of network {network}"
            )
        return None


class Port(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    place: tuple[str, int]  # The annotation, and the entry's index in it
    network: str
    interface: str
    guid: int | None
    held: bool  # The GUID is the pod's own, not just asked for.
    marked: bool
    pkey: int | None
    capability: bool
    problem: str | None = None


class Annotations:
    """A pod's selections, to read and rewrite. Raises SelectionError."""

    def __init__(self, pod: Pod, rules: Rules) -> None:
        self._written = written = pod.metadata.annotations
        namespaces = {NETWORKS: pod.metadata.namespace, DEFAULT_NETWORK: rules.multus_namespace}
        self._selections = {
            name: selections.parse(name, written[name], namespace)
            for name, namespace in namespaces.items()
            if name in written
        }
        self._edited: set[str] = set()
        self.seen = ISSUED in written  # False if the pod is older than the webhook
        self.issued = {g for text in written.get(ISSUED, "").split(",") if (g := parse_guid(text))}

    def __iter__(self) -> Iterator[tuple[tuple[str, int], Selection]]:
        for name, listed in self._selections.items():
            for index, selection in enumerate(listed):
                yield (name, index), selection

    def write(self, port: Port) -> None:
        assert port.guid
        name, index = port.place
        selection = self._selections[name][index]
        before = selection.entry
        selection.configure(
            format_guid(port.guid),
            capability=port.capability,
            pkey=format_pkey(port.pkey) if port.pkey else None,
            marked=port.marked,
        )
        if selection.entry != before:
            self._edited.add(name)

    def changes(self) -> dict[str, str]:
        new = {name: selections.render(self._selections[name]) for name in sorted(self._edited)}
        new[ISSUED] = ",".join(map(format_guid, sorted(self.issued)))
        return {name: text for name, text in new.items() if text != self._written.get(name)}


def concerns(pod: Pod) -> bool:
    written = pod.metadata.annotations
    return (NETWORKS in written or DEFAULT_NETWORK in written or is_gated(pod)) and (
        pod.status.phase not in ("Succeeded", "Failed")
    )


def is_gated(pod: Pod) -> bool:
    return any(gate.name == GATE for gate in pod.spec.scheduling_gates)


def ports(pod: Pod, annotations: Annotations, rules: Rules) -> list[Port]:
    """Of a pod that exists."""
    found = []
    for place, selection in () if pod.spec.host_network else annotations:
        network, guid = rules.networks.get(selection.network), parse_guid(selection.guid)
        if annotations.seen:
            held = guid in annotations.issued
        else:  # ib-kubernetes gave it, or the plugin has not waited for anyone's leave.
            held = bool(guid and (selection.marked or (network and not network.awaits_marker)))
        if not held and (network is None or pod.status.phase != "Pending"):
            continue
        # A job that runs stays in its partition if its network is deleted or mistyped.
        usable = network is not None and not network.problem
        pkey = network.pkey if network and usable else parse_pkey(selection.pkey)
        problem = rules.objection(pod.metadata.namespace, selection.network, pkey)
        if network and network.problem and not held:
            problem = f"network {selection.network} is unusable: {network.problem}"
        elif selection.guid and not guid:
            problem = not_a_guid(selection)
        port = Port(
            place=place,
            network=selection.network,
            interface=selection.interface,
            guid=guid,
            held=held,
            marked=held and selection.marked,
            pkey=pkey,
            capability=network.capability if network else "infiniband-guid" in selection.entry,
            problem=problem,
        )
        found.append(port)
    return found


def not_a_guid(selection: Selection) -> str:
    return (
        f"{str(selection.guid)[:40]!r}, asked for on network {selection.network}, is not a GUID; "
        "write eight bytes, such as 02:00:00:00:00:00:00:01, or leave it out to be given one"
    )


def patch(pod: Pod, annotations: Mapping[str, str], gated: bool) -> list[dict[str, object]]:
    """The JSON patch that gives the pod these annotations, and the gate or not."""
    operations: list[dict[str, object]] = [
        {"op": "add", "path": annotation_path(name), "value": text}
        for name, text in annotations.items()
    ]
    if gated != is_gated(pod):
        others = [{"name": gate.name} for gate in pod.spec.scheduling_gates if gate.name != GATE]
        gates = [*others, {"name": GATE}] if gated else others
        operations.append({"op": "add", "path": "/spec/schedulingGates", "value": gates})
    return operations


def annotation_path(name: str) -> str:
    return f"/metadata/annotations/{name.replace('/', '~1')}"
