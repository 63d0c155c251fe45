"""Kubernetes' own CEL functions.

The engine has no custom types at run time, so a quantity, version, address, range or URL travels as
bytes: a tag, then a canonical form that makes `==` right.
"""

import ipaddress
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

import re2

from verbena.allocator import traits
from verbena.allocator.quantity import ONE, parse_quantity

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Interface = ipaddress.IPv4Interface | ipaddress.IPv6Interface

TAGS = {"Quantity": b"\1q", "Semver": b"\1v", "IP": b"\1i", "CIDR": b"\1c", "URL": b"\1u"}

_QUIET = re2.Options()
_QUIET.log_errors = False


def value_of(trait: str) -> object:
    kind, text = trait[0], trait[1:]
    if kind.isupper():
        return [value_of(each) for each in traits.elements(trait)]
    if kind == traits.QUANTITY:
        return _tagged("Quantity", text)
    if kind == traits.VERSION:
        return _semver(text)
    return text == "true" if kind == traits.BOOL else int(text) if kind == traits.INT else text


def _tagged(kind: str, value: object) -> bytes:
    return TAGS[kind] + str(value).encode()


def _text(kind: str, value: bytes) -> str:
    if value[:2] != TAGS[kind]:
        raise ValueError("no such overload")
    return value[2:].decode()


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def tried(*arguments: object) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return tried


def _amount(value: bytes | int) -> int:
    return value * ONE if isinstance(value, int) else int(_text("Quantity", value))


def _as_integer(value: bytes) -> int:
    whole, rest = divmod(_amount(value), ONE)
    if rest or not -(2**63) <= whole < 2**63:
        raise ValueError("cannot convert value to integer")
    return whole


def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (match := re.fullmatch(r"v?([0-9]+(?:\.[0-9]+){0,2})([-+].*)?", text)):
        numbers = [str(int(number)) for number in match[1].split(".")]
        if len(numbers) == 3 or not match[2]:
            text = ".".join([*numbers, "0", "0"][:3]) + (match[2] or "")
    traits.parse_version(text)
    return _tagged("Semver", text.partition("+")[0])


def _version(value: bytes) -> traits.Version:
    return traits.parse_version(_text("Semver", value))


def _compare(left: bytes, right: bytes) -> int:
    read: Callable[[bytes], Any] = _amount if left[:2] == TAGS["Quantity"] else _version
    a, b = read(left), read(right)
    return int(a > b) - int(a < b)


def _address(value: bytes | str) -> Address:
    text = value if isinstance(value, str) else _text("IP", value)
    address = ipaddress.ip_address(text)
    if "%" in text or getattr(address, "ipv4_mapped", None):
        raise ValueError(f"{text!r} has a zone, or is an IPv4-mapped address")
    return address


def _range(value: bytes | str) -> Interface:
    text = value if isinstance(value, str) else _text("CIDR", value)
    address, _, length = text.partition("/")
    if not re.fullmatch("0|[1-9][0-9]{0,2}", length):
        raise ValueError(f"{text!r} has no prefix length")
    return ipaddress.ip_interface(f"{_address(address)}/{length}")


def _contains(outer: bytes, inner: bytes | str) -> bool:
    network, other = _range(outer).network, _range(inner).network
    return other.prefixlen >= network.prefixlen and other.network_address in network


def _is_global_unicast(value: bytes) -> bool:
    a = _address(value)
    special = a.is_unspecified or a.is_loopback or a.is_multicast or a.is_link_local
    return not special and str(a) != "255.255.255.255"


def _is_link_local_multicast(value: bytes) -> bool:
    packed = _address(value).packed
    return (
        packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 255 and packed[1] & 15 == 2
    )


def _url(value: bytes | str) -> SplitResult:
    text = value if isinstance(value, str) else _text("URL", value)
    parts = urlsplit(text)
    if not (parts.scheme or text.startswith("/")) or " " in parts.netloc or not text.isprintable():
        raise ValueError(f"{text!r} is neither an absolute URL nor an absolute path")
    return parts


def _host(value: bytes) -> tuple[str, str, str]:
    """With its port, without it, and the port."""
    host = _url(value).netloc.rpartition("@")[2]
    match = re.fullmatch(r"(.*?)(?::([0-9]*))?", host)
    assert match
    return host, match[1].strip("[]"), match[2] or ""


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    try:
        found = [match.group() for match in re2.compile(pattern, _QUIET).finditer(text)]
    except re2.error:
        raise ValueError(f"{pattern!r} is not a regular expression") from None
    return found if most < 0 else found[:most]


def _same(a: object, b: object) -> bool:
    return a == b and isinstance(a, bool) == isinstance(b, bool)


def _indexes(values: list[object], wanted: object) -> list[int]:
    return [index for index, value in enumerate(values) if _same(value, wanted)] or [-1]


def _plain(value: object) -> object:
    if isinstance(value, bytes) and value[:2] in TAGS.values():
        raise ValueError('no such overload; compare a version with semver("1.2.3")')
    return value


def _some(values: list[Any]) -> list[Any]:
    if not values:
        raise ValueError("the list is empty")
    return values


# Each key is `name(parameters) result`; a leading dot makes the first parameter the receiver.
FUNCTIONS: dict[str, Callable[..., object]] = {
    "quantity(string) Quantity": lambda text: _tagged("Quantity", parse_quantity(text)),
    "isQuantity(string) bool": _succeeds(parse_quantity),
    "sign(Quantity) int": lambda q: _compare(q, _tagged("Quantity", 0)),
    ".add(Quantity,Quantity|int) Quantity": lambda a, b: _tagged(
        "Quantity", _amount(a) + _amount(b)
    ),
    ".sub(Quantity,Quantity|int) Quantity": lambda a, b: _tagged(
        "Quantity", _amount(a) - _amount(b)
    ),
    ".isInteger(Quantity) bool": _succeeds(_as_integer),
    ".asInteger(Quantity) int": _as_integer,
    ".asApproximateFloat(Quantity) double": lambda q: _amount(q) / ONE,
    **{
        signature.replace("T,T", f"{kind},{kind}"): function
        for kind in ("Quantity", "Semver")
        for signature, function in {
            ".compareTo(T,T) int": _compare,
            ".isGreaterThan(T,T) bool": lambda a, b: _compare(a, b) > 0,
            ".isLessThan(T,T) bool": lambda a, b: _compare(a, b) < 0,
        }.items()
    },
    "semver(string) Semver": _semver,
    "semver(string,bool) Semver": _semver,
    "isSemver(string) bool": _succeeds(_semver),
    "isSemver(string,bool) bool": _succeeds(_semver),
    ".major(Semver) int": lambda v: _version(v)[0],
    ".minor(Semver) int": lambda v: _version(v)[1],
    ".patch(Semver) int": lambda v: _version(v)[2],
    ".find(string,string) string": lambda text, pattern: next(iter(_find_all(text, pattern)), ""),
    ".findAll(string,string) strings": _find_all,
    ".findAll(string,string,int) strings": _find_all,
    ".isSorted(list) bool": lambda values: values == sorted(values),
    ".sum(list) dyn": lambda values: sum(values[1:], values[0]) if values else 0,
    ".min(list) dyn": lambda values: min(_some(values)),
    ".max(list) dyn": lambda values: max(_some(values)),
    ".includes(dyn,dyn) bool": lambda a, b: _indexes(a if isinstance(a, list) else [a], b) != [-1],
    ".indexOF(list,dyn) int": lambda values, wanted: _indexes(values, wanted)[0],
    ".lastIndexOF(list,dyn) int": lambda values, wanted: _indexes(values, wanted)[-1],
    ".indexOF(string,string) int": str.find,
    ".indexOF(string,string,int) int": str.find,
    ".lastIndexOF(string,string) int": str.rfind,
    ".lastIndexOF(string,string,int) int": lambda a, b, start: a.rfind(b, 0, start + len(b)),
    "ip(string) IP": lambda text: _tagged("IP", _address(text)),
    "isIP(string) bool": _succeeds(_address),
    "ip.isCanonical(string) bool": lambda text: str(_address(text)) == text,
    ".family(IP) int": lambda a: _address(a).version,
    ".isUnspecified(IP) bool": lambda a: _address(a).is_unspecified,
    ".isLoopback(IP) bool": lambda a: _address(a).is_loopback,
    ".isLinkLocalUnicast(IP) bool": lambda a: _address(a).is_link_local,
    ".isLinkLocalMulticast(IP) bool": _is_link_local_multicast,
    ".isGlobalUnicast(IP) bool": _is_global_unicast,
    "cidr(string) CIDR": lambda text: _tagged("CIDR", _range(text)),
    "isCIDR(string) bool": _succeeds(_range),
    ".containsIP(CIDR,IP|string) bool": lambda c, a: _address(a) in _range(c).network,
    ".containsCIDR(CIDR,CIDR|string) bool": _contains,
    ".ip(CIDR) IP": lambda c: _tagged("IP", _range(c).ip),
    ".masked(CIDR) CIDR": lambda c: _tagged("CIDR", _range(c).network),
    ".prefixLength(CIDR) int": lambda c: _range(c).network.prefixlen,
    "url(string) URL": lambda text: _tagged("URL", _url(text).geturl()),
    "isURL(string) bool": _succeeds(_url),
    ".getScheme(URL) string": lambda u: _url(u).scheme,
    ".getHost(URL) string": lambda u: _host(u)[0],
    ".getHostname(URL) string": lambda u: _host(u)[1],
    ".getPort(URL) string": lambda u: _host(u)[2],
    ".getEscapedPath(URL) string": lambda u: quote(unquote(_url(u).path), safe="/$&+,:;=@"),
    ".getQuery(URL) query": lambda u: parse_qs(_url(u).query, keep_blank_values=True),
    "strinG(dyn) string": lambda value: value[2:].decode(),  # Reached for an IP or CIDR alone
    "@plain(dyn) dyn": _plain,
}

# The engine cannot add overloads to these, so expressions are respelled to use the ones above.
RESPELLED = {"indexOf": "indexOF", "lastIndexOf": "lastIndexOF", "string": "strinG"}
