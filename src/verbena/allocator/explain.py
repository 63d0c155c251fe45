"""Why claims do not fit on a node, in the user's terms."""

import contextlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence, Set

from msgspec.structs import replace

from verbena import wording
from verbena.allocator import traits
from verbena.allocator.cluster import Cluster
from verbena.allocator.demand import Demand
from verbena.allocator.errors import OutOfTimeError
from verbena.allocator.objects import ClaimSpec
from verbena.allocator.pools import NodeDevices, bits
from verbena.allocator.quantity import format_quantity
from verbena.allocator.search.problem import Option, Problem, union
from verbena.allocator.search.solver import is_solvable

_MOST_LISTED = 4
_MOST_RELEASES_TRIED = 8

_Part = tuple[int, bool, int]  # A claim, whether this is a constraint or a request, and its index


def conflict(problem: Problem, deadline: float) -> Problem:
    """A smallest set of requests and constraints that conflict: leave any out, and the rest fit."""
    requests = [(c, False, n) for c, s in enumerate(problem.specs) for n in range(len(s.requests))]
    constraints = [
        (c, True, n) for c, s in enumerate(problem.specs) for n in range(len(s.constraints))
    ]
    kept = requests + constraints

    def fails(parts: list[_Part]) -> bool:
        return not is_solvable(_only(problem, parts), deadline)

    with contextlib.suppress(OutOfTimeError):  # Then it is just larger than it need be.
        for index, request in enumerate(requests):
            if all(
                _free(problem, option).bit_count() < option.count
                for option in problem.requests[index]
            ):
                return _only(problem, [request])
        kept = requests if constraints and fails(requests) else kept
        for part in sorted(kept, key=lambda part: (not part[1], part), reverse=True):
            if fails(rest := [each for each in kept if each != part]):
                kept = rest
    return _only(problem, kept)


def describe(core: Problem, names: Sequence[str], full: Problem) -> str:
    """`names` are those of the claims."""
    claims = listing(f"`{names[c]}`" for c, spec in enumerate(core.specs) if spec.requests)
    options = [option for request in core.requests for option in request]
    groups: defaultdict[object, list[Option]] = defaultdict(list)
    for option in options:
        groups[option.matched, option.mask, option.count, option.alternative.capacity].append(
            option
        )
    several = sum(bool(spec.requests) for spec in core.specs) > 1
    labels = {
        o: f"`{names[o.claim]}:{o.alternative.name}`" if several else f"`{o.alternative.name}`"
        for o in options
    }
    tallies = [_tally(core, group, listing(labels[o] for o in group)) for group in groups.values()]
    if core.constraints:
        return _constrained(core, claims, list(groups.values()), labels)
    if len(core.requests) == 1:
        others = _other_requests(full, options[0]) if len(options) == 1 else ""
        return (
            f"{claims} cannot be allocated. {' '.join(tallies)}{others}{_metering(core, options)}"
        )
    needed = sum(min(option.count for option in request) for request in core.requests)
    free = union([_free(core, option) for option in options]).bit_count()
    together = f"Together they need {needed}, from {wording.counted(free, 'free device')}"
    return (
        f"{claims} cannot be allocated. {' '.join(tallies)} {together}.{_metering(core, options)}"
    )


def holders(demand: Demand, core: Problem, siblings: Set[str], deadline: float) -> str | None:
    """Who has what the conflict lacks, and whether one of them alone is in the way."""
    node_devices, node = core.node_devices, core.node_devices.node.name
    matched = union([option.matched for request in core.requests for option in request])
    sets = {r for bit in bits(matched & node_devices.counting) for r, _ in core.usage.counters[bit]}
    matched |= union([bit for bit, cost in core.usage.counters.items() if sets & dict(cost).keys()])
    held = {key: mask & matched for key, mask in core.usage.holders.items() if mask & matched}
    if held and held.keys() <= siblings:
        return f"On {node}, the workload's own earlier pods have the missing devices."
    held = {key: mask for key, mask in held.items() if key not in siblings}
    own = {claim.namespace for claim in demand.claims}

    def label(key: str) -> str:
        return f"{holder(demand.cluster, key, own)} (holds {_devices(node_devices, held[key])})"

    enough = []
    with contextlib.suppress(OutOfTimeError):
        for key in list(held)[:_MOST_RELEASES_TRIED]:
            if is_solvable(
                Problem(demand.specs, node_devices, demand.cluster.usage(node, key)), deadline
            ):
                enough.append(key)
    if enough:
        either = "either " if len(enough) > 1 else ""
        return f"On {node}, releasing {either}{listing(map(label, enough), 'or')} makes it fit."
    return f"On {node}, the missing devices are with {listing(map(label, held))}." if held else None


def holder(cluster: Cluster, key: str, namespaces: Container[str]) -> str:
    """A claim's name, for a reader from one of the namespaces."""
    namespace, _, name = key.partition("/")
    if namespace in namespaces:
        return f"`{name}`"
    return "a claim of another namespace" if cluster.discreet else f"`{key}`"


def listing(names: Iterable[str], word: str = "and") -> str:
    return wording.listing(names, _MOST_LISTED - 1, last=f" {word} ")


def _only(problem: Problem, parts: list[_Part]) -> Problem:
    kept = set(parts)

    def reduced(claim: int, spec: ClaimSpec) -> ClaimSpec:
        requests = tuple(r for n, r in enumerate(spec.requests) if (claim, False, n) in kept)
        constraints = tuple(c for n, c in enumerate(spec.constraints) if (claim, True, n) in kept)
        return replace(spec, requests=requests, constraints=constraints)

    return Problem(
        [reduced(*each) for each in enumerate(problem.specs)], problem.node_devices, problem.usage
    )


def _free(problem: Problem, option: Option) -> int:
    """Constraints aside."""
    return problem.available(problem.start, replace(option, constraints=()), option.mask)


def _devices(node_devices: NodeDevices, mask: int) -> str:
    return listing(f"`{node_devices.device(bit).name}`" for bit in bits(mask))


def _tally(problem: Problem, group: list[Option], label: str) -> str:
    option, node_devices = group[0], problem.node_devices
    amount = wording.counted(option.count, "device")
    amount = amount if option.alternative.count else "all devices that match"
    sizes = listing(f"{format_quantity(n)} of {name}" for name, n in option.alternative.capacity)
    text = f"Request {label} needs" if len(group) == 1 else f"Requests {label} each need"
    text += f" {amount} with {sizes}." if sizes else f" {amount}."
    matching = option.matched.bit_count()
    text += f" Of the node's {len(node_devices.devices)}, {matching or 'none'}"
    text += " match" if matching > 1 else " matches"
    states = []
    rest = option.matched & ~_free(problem, option)
    taints = {str(taint) for bit in bits(option.tainted) for taint in node_devices.taints[bit]}
    for mask, state in (
        (0 if option.alternative.admin else problem.usage.taken, "held by other claims"),
        (option.tainted, f"tainted ({listing(sorted(taints))})"),
        (option.unsized, "without that much capacity"),
        (rest, "out of shared counters"),
    ):
        if count := (rest & mask).bit_count():
            states.append(f"{count} {'is' if count == 1 else 'are'} {state}")
            rest &= ~mask
    text += f", but {listing(states)}" if states else ""
    if not option.matched and node_devices.devices:
        text += _emptying_selector(option, node_devices)
    return f"{text}."


def _emptying_selector(option: Option, node_devices: NodeDevices) -> str:
    left = node_devices.everything
    for selector in option.alternative.selectors:
        left, _ = node_devices.select([selector], left)
        if not left:
            return f" (none is left after `{' '.join(selector.expression.split())}`)"
    return ""


def _other_requests(full: Problem, option: Option) -> str:
    """Lest the pod's other requests be suspected."""
    others = [
        f"`{request[0].alternative.name.partition('/')[0]}`"
        for request in full.requests
        if request[0].alternative != option.alternative
        and any(each.mask & option.mask for each in request)
    ]
    return f" The pod's request for {listing(others)} is not in the way." if others else ""


def _metering(problem: Problem, options: list[Option]) -> str:
    left: defaultdict[str, dict[object, int]] = defaultdict(dict)
    for option in options:
        for bit in bits(option.mask & problem.metered):
            for resource, _ in problem.cost(problem.start, option, bit):
                left[resource[0]][resource] = problem.start.left[resource]
    parts = []
    for name, amounts in left.items():
        sizes = sorted(amounts.values(), reverse=True)
        shown = [format_quantity(size) for size in sizes]
        same = len(sizes) > 1 and sizes[0] == sizes[-1]
        parts.append(
            f"{len(sizes)} times {shown[0]} of {name}" if same else f"{listing(shown)} of {name}"
        )
    return f" What is left to share is {listing(parts)}." if parts else ""


def _constrained(
    core: Problem, claims: str, groups: list[list[Option]], labels: dict[Option, str]
) -> str:
    kinds = {(each.attribute, each.distinct): None for each in core.constraints}
    what = listing(
        f"{'distinct ' * distinct}`{name.partition('/')[2]}`" for name, distinct in kinds
    )
    noun = "constraint" if len(core.constraints) == 1 else "constraints"
    offers = [
        f"{listing(labels[each] for each in group)} "
        f"{'needs' if len(group) == 1 else 'each need'} {group[0].count}, and the free devices "
        f"are {_spread(core, _free(core, group[0]), attribute)}."
        for attribute in dict.fromkeys(name for name, _ in kinds)
        for group in groups
    ]
    text = f"{claims} cannot be allocated because of its {what} {noun}. {' '.join(offers)}"
    if len(core.requests) > 1:
        text += " Each request fits alone."
    return text + "".join(_numa(core, groups))


def _spread(problem: Problem, free: int, attribute: str) -> str:
    node_devices = problem.node_devices
    values = {
        value[1:]: mask & free
        for value, mask in node_devices.values(attribute).items()
        if mask & free
    }
    by_count: defaultdict[int, list[str]] = defaultdict(list)
    for value, mask in values.items():
        by_count[mask.bit_count()].append(f"`{value}`")
    if free.bit_count() <= _MOST_LISTED:
        parts = [
            f"{_devices(node_devices, mask)} under `{value}`" for value, mask in values.items()
        ]
    else:
        parts = [
            f"{count} under {names[0]}"
            if len(names) == 1
            else f"{count} under each of {len(names)} values ({listing(names)})"
            for count, names in by_count.items()
        ]
    if lacking := free & ~union(list(values.values())):
        parts.append(f"{_devices(node_devices, lacking)} without {attribute}")
    return ", ".join(parts)


def _numa(problem: Problem, groups: list[list[Option]]) -> Iterator[str]:
    """A NUMA node is what people most often take for the same locality."""
    if len(groups) < 2 or any(
        each.distinct or "numa" in each.attribute.lower() for each in problem.constraints
    ):
        return
    nodes = [
        {
            trait[1:]
            for bit in bits(_free(problem, group[0]))
            for name, trait in problem.node_devices.device(bit).traits.items()
            if name.rpartition("/")[2].lower() in ("numa", "numanode") and trait[0] == traits.INT
        }
        for group in groups
    ]
    if common := set.intersection(*nodes):
        yield f" Sharing NUMA node {listing(sorted(common), 'or')} is not enough."
