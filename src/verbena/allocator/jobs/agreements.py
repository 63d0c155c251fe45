"""The search for the values that all of a job's pods can have."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from verbena.allocator.jobs.devices import Devices
from verbena.allocator.jobs.packing import Packer, Packing
from verbena.allocator.jobs.preferences import Preferences
from verbena.allocator.jobs.same import Agreement, RequestName, Values
from verbena.allocator.jobs.shapes import Shape

Proposal = tuple[Agreement, Packing]


class Agreements:
    def __init__(
        self, devices: Devices, packer: Packer, preferences: Preferences, shapes: Sequence[Shape]
    ) -> None:
        self._devices = devices
        self._packer = packer
        self._preferences = preferences
        self._shapes = shapes

    def guess(self, settled: Agreement) -> Proposal:
        """With the values that a pod of each shape gets on its first node, which often do."""
        agreement = settled
        for shape in self._shapes:
            member = shape.members[0]
            for node in (node for node in self._preferences.nodes if node in shape.nodes):
                ask = self._devices.ask(member, node)
                if all(name in agreement for name in ask.names if name):
                    break
                if self._packer.room(node, {}, shape, 1, agreement):
                    picks = self._devices.picks(node, [ask], agreement) or []
                    agreement = {**agreement, **self._devices.agreed_by(node, ask, picks)}
                    break
        return agreement, self._preferences.pack(agreement)

    def search(
        self, settled: Agreement, promising: Callable[[Packing], bool]
    ) -> Iterator[Proposal]:
        """Every whole agreement whose packing is `promising`, but for interchangeable requests.

        It settles one device's value at a time. Each step can only lose pods, so a partial
        agreement that is not promising has no completion that is.
        """
        devices, seen = self._devices, set[Hashable]()
        offered = self._offered()
        uses = Counter(name for ask in devices.asks for name in ask.names)
        common = {name for name, count in uses.items() if name and count > 1}
        most = self._most_devices()

        def extend(agreement: Agreement) -> Iterator[Proposal]:
            outline = tuple(ask.outline(agreement, common) for ask in devices.asks)
            if outline in seen:
                return
            seen.add(outline)
            if not promising(packing := self._preferences.pack(agreement)):
                return
            name = next((name for name, values in agreement.items() if values.allowed), None)
            if name is None:
                yield agreement, packing
                return
            for values in _steps(agreement[name], most[name]):
                yield from extend({**agreement, name: values})

        yield from extend({name: Values((), offered.get(name, ())) for name in most} | {**settled})

    def _offered(self) -> dict[RequestName, tuple[str, ...]]:
        """Each request's values, with those first that the most nodes have free."""
        found: dict[RequestName, Counter[str]] = {}
        for node, ask, count in self._packer.examples():
            for name, value, _ in self._devices.free_values(node, ask):
                found.setdefault(name, Counter())[value] += count
        return {
            name: tuple(sorted(counts, key=lambda value: (-counts[value], value)))
            for name, counts in found.items()
        }

    def _most_devices(self) -> dict[RequestName, float]:
        """All pods get the same values, so the pod that asks for the fewest sets the limit."""
        found: dict[RequestName, float] = {}
        for ask in self._devices.asks:
            for name, request in zip(ask.names, ask.requests, strict=True):
                most = max(each.count or float("inf") for each in request.alternatives)
                if name:
                    found[name] = min(most, found.get(name, most))
        return found


def _steps(values: Values, most: float) -> Iterator[Values]:
    """Values are added in the order of `allowed`, so that no set comes up twice."""
    for index, value in enumerate(values.allowed):
        required = tuple(sorted((*values.required, value)))
        yield Values(required, values.allowed[index:] if len(required) < most else ())
    yield Values(values.required)
