"""Kubernetes quantities, as whole numbers of billionths."""

import math
import re
from fractions import Fraction
from functools import lru_cache

ONE = 10**9

_DECIMAL = {suffix: 1000**power for power, suffix in enumerate([*"num", "", *"kMGTPE"])}
_BINARY = {f"{letter}i": ONE * 1024**power for power, letter in enumerate("KMGTPE", 1)}
_UNITS = _DECIMAL | _BINARY
_FORM = re.compile(
    rf"([+-]?(?:[0-9]{{1,40}}\.?[0-9]{{0,40}}|\.[0-9]{{1,40}}))"
    rf"(?:[eE]([+-]?[0-9]{{1,2}})|({'|'.join(_UNITS)}))"
)


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> int:
    """Raises ValueError."""
    match = _FORM.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a quantity, such as 8, 100G or 40Gi")
    unit = Fraction(10) ** int(match[2]) * ONE if match[2] else _UNITS[match[3]]
    amount = Fraction(match[1]) * unit
    return math.ceil(amount) if amount > 0 else math.floor(amount)


def format_quantity(amount: int) -> str:
    forms = (f"{amount // unit}{suffix}" for suffix, unit in _UNITS.items() if amount % unit == 0)
    return min(forms, key=len) if amount else "0"
