"""Every GUID that a pod or a partition holds."""

from collections.abc import Iterator

import msgspec

from verbena.controller.store import Store
from verbena.controller.view import View
from verbena.fabric.guids import format_guid
from verbena.fabric.ports import Port
from verbena.networks.infiniband import format_pkey


class Row(msgspec.Struct, frozen=True, kw_only=True):
    guid: str | None
    pod: str | None = None
    network: str | None = None
    interface: str | None = None
    pkey: str | None
    state: str
    reason: str | None = None


def rows(view: View, store: Store) -> Iterator[Row]:
    for key, ports in sorted(view.ports.items()):
        for port in ports:
            reason = view.objection(key, port)
            yield Row(
                guid=format_guid(port.guid) if port.guid else None,
                pod=key,
                network=port.network,
                interface=port.interface,
                pkey=format_pkey(port.pkey) if port.pkey else None,
                state="refused" if reason else _state(port),
                reason=reason,
            )
    for pkey, record in sorted(store.partitions.items()):
        for guid in record.members | record.leaving:
            if guid not in view.members[pkey]:
                yield Row(guid=format_guid(guid), pkey=format_pkey(pkey), state="leaving")


def _state(port: Port) -> str:
    if port.marked:
        return "configured"
    return "joining" if port.held else "requested" if port.guid else "unassigned"
