"""Why a job does not fit: how many of its pods do, with which values, and what stops the next."""

from collections.abc import Iterator, Sequence

from verbena.allocator import traits
from verbena.allocator.explain import holder, listing
from verbena.allocator.jobs.devices import Devices
from verbena.allocator.jobs.same import Agreement
from verbena.allocator.jobs.shapes import Member
from verbena.allocator.objects import Claim, ClaimSpec
from verbena.allocator.placement import Placer
from verbena.allocator.pods import Pod
from verbena.allocator.search.problem import selected
from verbena.wording import counted

_MOST_NODES = 50
_MOST_REASONS = 4


def shown(agreement: Agreement) -> dict[str, list[str]]:
    """By `claim/request`, for those that have any values."""
    return {
        "/".join(name): [_plain(each) for each in values.required]
        for name, values in agreement.items()
        if values.required
    }


def with_values(attribute: str | None, values: dict[str, list[str]]) -> str:
    """Such as ` with rail a and b`, or nothing."""
    names = [each for own in values.values() for each in own]
    joined = ", ".join(dict.fromkeys(names))
    return f" with {(attribute or '').rpartition('/')[2]} {joined}" if names else ""


def lacking_values(
    placer: Placer, devices: Devices, member: Member, nodes: Sequence[str], agreement: Agreement
) -> Iterator[str]:
    """For the nodes that would take the pod if it could have other values."""
    lacking: dict[str, list[str]] = {}
    count = 0
    for node in nodes:
        ask = devices.ask(member, node)
        if not devices.most(node, ask, {}) or devices.picks(node, [ask], {}) is None:
            continue
        if devices.picks(node, [ask], agreement) is None:
            lacking.setdefault(_lack(placer, devices, member, node, agreement), []).append(node)
            if (count := count + 1) == _MOST_NODES:
                break
    for text, names in list(lacking.items())[:_MOST_REASONS]:
        yield f"{listing(sorted(names))}: {text}"
    if others := [node for names in list(lacking.values())[_MOST_REASONS:] for node in names]:
        yield f"{listing(sorted(others))}: a pod would fit there too, but only with other values."


def of_next_pod(placer: Placer, pod: Pod) -> list[str]:
    """Why it fits nowhere, whatever its values."""
    outcome = placer.place(pod)
    for name in outcome.allocations:
        placer.cluster.forget(Claim(namespace=pod.namespace, name=name, spec=ClaimSpec()))
    if outcome.node:
        return [f"One more would fit on {outcome.node}, but then not all of the rest."]
    return outcome.reasons


def _lack(placer: Placer, devices: Devices, member: Member, node: str, agreement: Agreement) -> str:
    ask, cluster = devices.ask(member, node), placer.cluster
    free = {(name, value): count for name, value, count in devices.free_values(node, ask)}
    for name, request in zip(ask.names, ask.requests, strict=True):
        required = agreement[name].required if name and name in agreement else ()
        for value in required:
            if name and (have := free.get((name, value), 0)) < required.count(value):
                matched = selected(request.alternatives[0], cluster.node_devices(node))[0]
                matched &= devices.by_value(node).get(value, 0)
                keys = (key for key, mask in cluster.usage(node).holders.items() if mask & matched)
                holders = [holder(cluster, key, [member.pod.namespace]) for key in keys]
                text = (
                    f"`{request.name}` needs {counted(required.count(value), 'device')} with "
                    f"{_plain(value)}, and {have or 'none'} {'are' if have > 1 else 'is'} free."
                )
                return text + (f" The others are with {listing(holders)}." if holders else "")
    for name, values in agreement.items():
        if values.required and devices.picks(node, [ask], {name: values}) is None:
            return (
                f"`{name[1]}` can have {listing(map(_plain, values.required))} there, but then the "
                "pod's other requests and constraints cannot be met."
            )
    return "a pod would fit there, but not with all of those values at once."


def _plain(trait: str) -> str:
    return "+".join(each[1:] for each in traits.elements(trait))
