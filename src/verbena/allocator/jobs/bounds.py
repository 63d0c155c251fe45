"""A quick bound on how many pods of one ask a node has devices for. It solves nothing."""

import sys
from collections.abc import Sequence

from verbena.allocator.jobs.same import Values
from verbena.allocator.jobs.shapes import Ask
from verbena.allocator.objects import Alternative
from verbena.allocator.pools import NodeDevices


def most_pods(
    ask: Ask,
    devices: NodeDevices,
    free: Sequence[Sequence[int]],
    held_to: Sequence[Values | None],
    by_value: dict[str, int],
) -> int:
    """`free` has the devices that each alternative of each request could get."""

    def serves(wanted: Alternative, mask: int, count: int | None = None) -> int:
        count = count or wanted.count or 1
        if mask.bit_count() < count:
            return 0
        return sys.maxsize if wanted.admin or mask & devices.shared else mask.bit_count() // count

    most, usable = sys.maxsize, []
    for request, masks, values in zip(ask.requests, free, held_to, strict=True):
        required = values.required if values else ()
        permitted = values.permitted(by_value) if values else -1
        total = 0
        for wanted, mask in zip(request.alternatives, masks, strict=True):
            of_values = (
                serves(wanted, mask & by_value.get(v, 0), required.count(v)) for v in required
            )
            total += min([serves(wanted, mask & permitted), *of_values])
        if not (most := min(most, total)):
            return 0
        usable.append((request.alternatives[0], masks[0] & permitted))
    # Each pod takes the devices of a constraint's requests from one of its values.
    for attribute, numbers in ask.matches:
        groups = devices.values(attribute).values()
        tied = [usable[number] for number in numbers]
        total = sum(min([serves(wanted, mask & own) for wanted, mask in tied]) for own in groups)
        if not (most := min(most, total)):
            break
    return most
