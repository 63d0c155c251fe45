"""Kubernetes feature gates, as `A=true,B=false`."""

from collections.abc import Mapping

from lab.errors import LabError

VARIABLE = "VERBENA_LAB_GATES"


def parse_gates(text: str) -> dict[str, bool]:
    gates = {}
    for setting in text.replace(",", " ").split():
        name, _, value = setting.partition("=")
        if not name or value not in ("true", "false"):
            raise LabError(f"feature gate {setting!r} should read NAME=true or NAME=false")
        gates[name] = value == "true"
    return gates


def gate_flags(gates: Mapping[str, bool]) -> list[str]:
    return [f"--feature-gates={name}={str(on).lower()}" for name, on in gates.items()]
