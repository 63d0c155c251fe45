"""What a new pod gets: a GUID for each InfiniBand attachment, and perhaps a gate."""

from collections.abc import Container, Sequence

from msgspec.structs import replace

from verbena.fabric import ports
from verbena.fabric.guids import GuidSet, format_guid, parse_guid
from verbena.fabric.ports import Annotations, Port, Rules
from verbena.kube.objects import Pod
from verbena.networks.infiniband import InfiniBand
from verbena.networks.selection import Selection


class RefusalError(Exception):
    """The pod is not admitted. The message is for its author."""


class Admission:
    """Nothing in a new pod is trusted: it may be a clone, a forgery, or here a second time."""

    def __init__(
        self,
        pod: Pod,
        annotations: Annotations,
        rules: Rules,
        *,
        whole: GuidSet,
        in_use: Container[int],
        partitioning: bool,
    ) -> None:
        """`partitioning` says that a subnet manager is told of members. Raises RefusalError."""
        self.warnings: list[str] = []
        self._pod = pod
        self._annotations = annotations
        self._partitioning = partitioning
        self._ports: list[Port] = []
        self._suspect = annotations.seen
        for place, selection in annotations:
            claims = bool(selection.guid or selection.marked)
            self._suspect |= claims
            if claims and selection.network not in rules.networks:
                raise RefusalError(
                    f"network {selection.network} does not exist, so its GUID cannot be checked; "
                    "create the network first"
                )
            if network := rules.networks.get(selection.network):
                objection = rules.objection(pod.metadata.namespace, selection.network, network.pkey)
                if network.problem or objection:
                    unusable = f"network {selection.network} is unusable: {network.problem}"
                    raise RefusalError(objection or unusable)
                self._add(place, selection, network)
        requested = [port.guid for port in self._ports if port.guid]
        for guid in requested:
            if guid in in_use or requested.count(guid) > 1:
                raise RefusalError(f"GUID {format_guid(guid)} is in use; {_REMEDY}")
            if whole and guid not in whole:
                raise RefusalError(f"GUID {format_guid(guid)} is outside {whole}; {_REMEDY}")

    @property
    def needed(self) -> int:
        return sum(port.guid is None for port in self._ports)

    def patch(self, guids: Sequence[int]) -> list[dict[str, object]]:
        """`guids` are the `needed` new ones."""
        if not self._ports and not self._suspect:
            return []
        fresh, waits = iter(guids), False
        for port in self._ports:
            ready = port.guid is None and not (port.pkey and self._partitioning)
            self._annotations.write(replace(port, guid=port.guid or next(fresh), marked=ready))
            waits |= not ready
        self._annotations.issued = set(guids)
        # The API server refuses a gate on a pod that names its node.
        gated = waits and not self._pod.spec.node_name
        return ports.patch(self._pod, self._annotations.changes(), gated)

    def _add(self, place: tuple[str, int], selection: Selection, network: InfiniBand) -> None:
        guid = parse_guid(selection.guid)
        if selection.marked or guid in self._annotations.issued:
            guid = None
        elif selection.guid and not guid:
            raise RefusalError(ports.not_a_guid(selection))
        if self._pod.spec.node_name and not network.awaits_marker:
            unheld = (
                f"the pod names its node and network {selection.network} lacks "
                '"ibKubernetesEnabled": true, so nothing can hold it back until'
            )
            if guid:
                raise RefusalError(f"{unheld} its GUID is known to be free; {_REMEDY}")
            if network.pkey and self._partitioning:
                self.warnings.append(f"{unheld} it is in its partition")
        port = Port(
            place=place,
            network=selection.network,
            interface=selection.interface,
            guid=guid,
            held=False,
            marked=False,
            pkey=network.pkey,
            capability=network.capability,
        )
        self._ports.append(port)


_REMEDY = "leave the GUID out, and the pod is given a free one"
