"""A selector: compiled once, and evaluated once for all devices that it cannot tell apart."""

import math
import re
import time
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Self

from cel_expr_python import cel

from verbena.allocator import traits
from verbena.allocator.cel.environments import runner
from verbena.allocator.cel.library import value_of
from verbena.allocator.cel.tree import RejectedError, Tree, UnsupportedError
from verbena.allocator.errors import OutOfTimeError, UndecidedError
from verbena.allocator.traits import CAPACITY, DRIVER, PRESENT, SHARED

# No evaluation starts after this time. One that has started is bounded by the cost limit.
DEADLINE: ContextVar[float] = ContextVar("deadline", default=math.inf)

MOST_BYTES = 10 * 1024  # Of one expression

_MOST_REMEMBERED, _MOST_NODES_REMEMBERED = 200_000, 16
_NAMED_MAPS = {
    traits.BOOL: "bool",
    traits.INT: "int",
    traits.STRING: "string",
    traits.VERSION: "version",
    traits.QUANTITY: "quantity",
    traits.INT.upper(): "intslice",
    traits.STRING.upper(): "stringslice",
}


class MissingKey(str):
    """The error of a selector that reads what the device lacks, as the scheduler words it."""

    key: str

    def __new__(cls, key: str) -> Self:
        error = super().__new__(cls, f"no such key: {key}")
        error.key = key
        return error


class Selector:
    """Make one with `selector`."""

    def __init__(self, expression: str, named: bool) -> None:
        if len(expression.encode(errors="replace")) > MOST_BYTES:
            raise RejectedError("it has over 10 KiB")
        self.expression = expression
        self._named = named
        self._keys: tuple[str, ...] | None = ()
        self._verdicts: dict[object, bool | str] = {}
        self._masks: dict[object, tuple[int, int]] = {}
        self._unsupported: str | None = None
        try:
            tree = Tree(expression, named)
            self._keys = None if named else _keys(tree.reads())
            self._program = runner().deserialize(tree.rewritten())
        except UnsupportedError as error:
            self._unsupported = str(error)
        except RuntimeError as error:
            raise RejectedError(str(error)[:200]) from None

    def __call__(self, device: Mapping[str, str]) -> bool | str:
        """Of a device's traits; a string is an error's text.

        Raises OutOfTimeError and UndecidedError.
        """
        keys = self._keys
        seen = tuple(device.items()) if keys is None else tuple(map(device.get, keys))
        verdict = self._verdicts.get(seen)
        if verdict is None:
            if len(self._verdicts) > _MOST_REMEMBERED:
                self._verdicts.clear()
            read = device if keys is None else {key: device[key] for key in keys if key in device}
            verdict = self._verdicts[seen] = self._evaluate(read)
        return verdict

    def masks(self, devices: traits.Table) -> tuple[int, int]:
        """The devices that pass, and those on which it fails. Bit N is device N.

        Most of a cluster's nodes are alike in all that it reads. Raises as a call does.
        """
        columns = tuple([devices.column(key) for key in self._keys or ()])
        if not (columns and (found := self._masks.get(columns))):
            verdicts = list(enumerate(map(self, devices.rows)))
            passed = sum(1 << n for n, verdict in verdicts if verdict is True)
            found = passed, sum(1 << n for n, verdict in verdicts if isinstance(verdict, str))
            if len(self._masks) >= _MOST_NODES_REMEMBERED:
                self._masks.clear()
            self._masks[columns] = found
        return found

    def guard(self, error: str) -> str | None:
        """What to put before the expression so that it is false where it now fails."""
        if not isinstance(error, MissingKey):
            return None
        name = error.key
        quoted = rf"""\[["']{re.escape(name)}["']\]"""
        domain = r"device\.(?:attributes|capacity)\[[^\]]+\]"
        if match := re.search(rf"({domain})\.{re.escape(name)}\b", self.expression):
            return f"has({match[1]}.{name}) && "
        if match := re.search(
            rf"({domain}|attributes\.\w+)(?:{quoted}|\.{re.escape(name)})", self.expression
        ):
            return f'"{name}" in {match[1]} && '
        match = re.search(domain, self.expression)
        return f'"{name}" in {match[0]} && ' if match else None

    def _evaluate(self, device: Mapping[str, str]) -> bool | str:
        if self._unsupported:
            raise self._undecided(self._unsupported)
        if time.monotonic() > DEADLINE.get():
            raise OutOfTimeError
        variables = _named_variables(device) if self._named else _variables(device)
        try:
            result = self._program.eval(data=variables)
        except RuntimeError as error:
            if "Iteration budget exceeded" in str(error):
                raise self._undecided("it takes over 10,000 iterations") from None
            return _worded(str(error))
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        if result.type() == cel.Type.ERROR:
            return _worded(str(result.value()))
        return f"its result is of type {result.type().name().lower()}, not true or false"

    def _undecided(self, cause: str) -> UndecidedError:
        start = " ".join(self.expression.split())[:60]
        return UndecidedError(
            f"Verbena cannot evaluate the selector that starts with `{start}`: {cause}. "
            "The scheduler may be able to."
        )


@lru_cache(maxsize=4096)
def selector(expression: str, named: bool = False) -> Selector:
    """`named` is for v1alpha2's named resources. Raises RejectedError."""
    return Selector(expression, named)


def _keys(reads: tuple[Iterable[str], Iterable[str]] | None) -> tuple[str, ...] | None:
    if reads is None:
        return None
    domains = [prefix + domain for domain in reads[0] for prefix in ("", CAPACITY)]
    names = (f"{domain}/{name}" for domain in domains for name in reads[1])
    return (DRIVER, SHARED, *(PRESENT + domain for domain in domains), *names)


def _variables(device: Mapping[str, str]) -> dict[str, object]:
    fields: dict[str, Any] = {"attributes": {}, "capacity": {}}
    for key, trait in device.items():
        if key not in (DRIVER, SHARED):
            domain, _, name = key.removeprefix(PRESENT).partition("/")
            field = fields["capacity" if domain.startswith(CAPACITY) else "attributes"]
            names = field.setdefault(domain.removeprefix(CAPACITY), {})
            names |= {name: value_of(trait)} if name else {}
    fields |= {"driver": device[DRIVER], "allowMultipleAllocations": SHARED in device}
    return {"device": fields} | {f"device.{name}": value for name, value in fields.items()}


def _named_variables(device: Mapping[str, str]) -> dict[str, object]:
    return {
        f"attributes.{name}": {
            key: value_of(trait)
            for key, trait in device.items()
            if trait[0] == kind and key != DRIVER
        }
        for kind, name in _NAMED_MAPS.items()
    }


def _worded(error: str) -> str:
    """As the scheduler words it, where that is known."""
    if match := re.search(r'Key not found in map : "?([^"]*)', error):
        return MissingKey(match[1])
    if "No matching overloads" in error:
        return "no such overload: a value has another type than the expression expects"
    return re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", error)
