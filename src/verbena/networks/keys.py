"""Typed reading of a CNI config, whose keys match in any case, as Go's do."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn, TypeVar

from verbena.cnierror import CniError, Code
from verbena.findings import nearest

T = TypeVar("T", bound=str)


class Keys:
    """Null and the empty string count as absent. A wrong value is refused by its name."""

    def __init__(self, values: Mapping[str, object], path: str = "") -> None:
        self.written = list(values)
        self._values = {key.lower(): value for key, value in values.items()}
        self.path = path

    def get(self, key: str) -> object:
        value = self._values.get(key.lower())
        return None if value == "" else value

    def refuse(self, key: str, wanted: str) -> NoReturn:
        value = self.get(key)
        shown = "missing" if value is None else json.dumps(value)[:80]
        raise CniError(Code.INVALID_CONFIG, f"{self.path}{key} is {shown}; it must be {wanted}")

    def section(self, key: str) -> "Keys":
        value = self.get(key)
        if not isinstance(value, dict | None):
            self.refuse(key, "an object")
        return Keys(value or {}, f"{self.path}{key}.")

    def text(self, key: str, pattern: str = r"[^\0]*", wanted: str = "a string") -> str | None:
        value = self.get(key)
        if value is not None and not (isinstance(value, str) and re.fullmatch(pattern, value)):
            self.refuse(key, wanted)
        return value

    def required(self, key: str, pattern: str, wanted: str) -> str:
        return self.text(key, pattern, wanted) or self.refuse(key, wanted)

    def choice(self, key: str, choices: Sequence[T]) -> T | None:
        if (value := self.get(key)) is None:
            return None
        chosen = next((choice for choice in choices if str(value).lower() == choice), None)
        return chosen or self.refuse(key, " or ".join(f'"{choice}"' for choice in choices))

    def number(self, key: str, least: int, most: int) -> int | None:
        value = self.get(key)
        if value is not None and not (type(value) is int and least <= value <= most):
            self.refuse(key, f"a number from {least} to {most}, without quotes")
        return value

    def flag(self, key: str) -> bool:
        value = self.get(key)
        if not isinstance(value, bool | None):
            self.refuse(key, "true or false, without quotes")
        return bool(value)


def unknown_key(key: str, known: Collection[str], meant: str | None = None) -> str:
    """The words that follow a refused key. `meant` is a better guess than the nearest spelling."""
    guess = meant or nearest(key[:64], known)
    if guess in known:
        return f"is unknown; did you mean {guess}?"
    return f"is unknown; the keys are {', '.join(known)}"
