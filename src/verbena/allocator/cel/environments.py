"""One environment that checks types as the API server does, and one that runs the result."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from cel_expr_python import cel

from verbena.allocator.cel.library import FUNCTIONS, TAGS

_T = cel.Type
_EXTENSIONS = "optional bindings strings sets lists two-var-comprehensions"
_PLAIN = {"bool": _T.BOOL, "int": _T.INT, "double": _T.DOUBLE, "string": _T.STRING}
_CHECKED = (
    _PLAIN
    | {name: _T.AbstractType(f"kubernetes.{name}") for name in TAGS}
    | {"dyn": _T.DYN, "list": _T.List(_T.DYN), "strings": _T.List(_T.STRING)}
    | {"query": _T.Map(_T.STRING, _T.List(_T.STRING))}
)
_KINDS = _PLAIN | {"bytes": _T.BYTES, "list": _T.LIST, "map": _T.MAP, "uint": _T.UINT}


@cache
def checker(named: bool) -> cel.Env:
    """`named` is for v1alpha2's named resources."""

    def of(value: cel.Type) -> cel.Type:
        return _T.Map(_T.STRING, value)

    variables = {
        "device": _T.DYN,
        "device.driver": _T.STRING,
        "device.allowMultipleAllocations": _T.BOOL,
        "device.attributes": of(of(_T.DYN)),
        "device.capacity": of(of(_CHECKED["Quantity"])),
    }
    if named:
        types = {name: _PLAIN[name] for name in ("bool", "int", "string")}
        types |= {"quantity": _CHECKED["Quantity"], "version": _CHECKED["Semver"]}
        types |= {"intslice": _T.List(_T.INT), "stringslice": _CHECKED["strings"]}
        variables = {f"attributes.{name}": of(value) for name, value in types.items()}
    return _environment(variables, _CHECKED, lambda name: name.split("|"))


@cache
def runner() -> cel.Env:
    def kinds(parameter: str) -> Iterable[str]:
        # At run time an overload is chosen by kind, and none is taken for `dyn`.
        names = _KINDS if parameter == "dyn" else parameter.split("|")
        return ["bytes" if name in TAGS else name for name in names]

    return _environment({}, _KINDS, kinds)


def _given_bytes(function: Callable[..., object]) -> Callable[..., object]:
    """The engine passes bytes as a bytearray."""
    return lambda *values: function(*(bytes(v) if type(v) is bytearray else v for v in values))


def _environment(
    variables: dict[str, cel.Type],
    types: dict[str, cel.Type],
    spellings: Callable[[str], Iterable[str]],
) -> cel.Env:
    overloads: defaultdict[str, dict[str, cel.Overload]] = defaultdict(dict)
    for signature, function in FUNCTIONS.items():
        match = re.fullmatch(r"(\.?)(.+)\((.*)\) (\w+)", signature)
        assert match
        member, name, parameters, result = match.groups()
        for chosen in itertools.product(*map(spellings, parameters.split(","))):
            identity = "_".join((member, name, *chosen))
            overloads[name][identity] = cel.Overload(
                identity,
                _T.DYN if types is _KINDS else types[result],
                [types[each] for each in chosen],
                bool(member),
                _given_bytes(function),
            )
    listed = "".join(f"- name: {name}\n" for name in _EXTENSIONS.split())
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(f"extensions:\n{listed}"),
        variables=variables,
        functions=[cel.FunctionDecl(name, list(each.values())) for name, each in overloads.items()],
    )
