"""Who uses addresses, as far as the API server shows: pods' network-status, and claims' status."""

import contextlib
from collections.abc import Iterator
from ipaddress import ip_interface

import msgspec

from verbena.addresses.ranges import Ip
from verbena.kube.api import Api
from verbena.kube.objects import POD, Fields, Object, Pod
from verbena.kube.resources import claim_kind, served_version
from verbena.networks.selection import NETWORK_STATUS


class _Network(Fields):
    ips: list[str] | None = None


class _Interface(Fields):
    address: str | None = None


class _Data(Fields):
    interfaces: list[_Interface] = []


class _Device(Fields):
    network_data: _Network = msgspec.field(default_factory=_Network)
    data: object = None  # Other drivers put here what they like.


class _Status(Fields):
    devices: list[_Device] = []


class _Claim(Object):
    status: _Status = msgspec.field(default_factory=_Status)


async def users(api: Api) -> dict[Ip, str]:
    """Raises ApiError."""
    found: dict[Ip, str] = {}
    for pod in await api.list(POD.path(), Pod):
        if pod.status.phase not in ("Succeeded", "Failed"):
            _note(found, _of_pod(pod), f"pod {pod.key}")
    if version := await served_version(api):
        for claim in await api.list(claim_kind(version).path(), _Claim):
            _note(found, _of_claim(claim), f"claim {claim.key}")
    return found


def _of_pod(pod: Pod) -> Iterator[str]:
    text = pod.metadata.annotations.get(NETWORK_STATUS, "[]")
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        for network in msgspec.json.decode(text, type=list[_Network]):
            yield from network.ips or ()


def _of_claim(claim: _Claim) -> Iterator[str]:
    for device in claim.status.devices:
        yield from device.network_data.ips or ()
        with contextlib.suppress(msgspec.ValidationError):
            interfaces = msgspec.convert(device.data, _Data).interfaces
            yield from (each.address for each in interfaces if each.address)


def _note(found: dict[Ip, str], addresses: Iterator[str], user: str) -> None:
    for address in addresses:
        with contextlib.suppress(ValueError):
            found[ip_interface(address).ip] = user
