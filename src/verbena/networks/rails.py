"""`rails`: the settings that differ from rail to rail, written once for all of them."""

from collections.abc import Collection, Mapping, Sequence

from verbena.cnierror import CniError, Code
from verbena.networks import OWN_IPAM
from verbena.networks.keys import Keys, unknown_key
from verbena.wording import listing

_OF_IPAM = ("subnet", "gateway")  # Short for the same keys in the rail's `ipam`


def names(config: Keys) -> list[str]:
    return config.section("rails").written


def on_rail(
    config: Mapping[str, object], device: str, rail: Sequence[str], allowed: Collection[str]
) -> tuple[dict[str, object], str | None]:
    """The config with its rail's settings in place of `rails`, and that rail's name.

    `rail` has the names by which the device's rail may be written, and `allowed` the plugin's keys
    that a rail may have. Raises CniError.
    """
    keys = Keys(config)
    if keys.get("rails") is None:
        return dict(config), None
    rails = keys.section("rails")
    name = next((each for each in rail if each in rails.written), None)
    if name is None:
        known = f"it is on {listing(rail, last=' or ')}" if rail else "it is on no named rail"
        raise CniError(
            Code.INVALID_CONFIG,
            f"rails has no entry for {device}: {known}, and rails has "
            f"{listing(each[:64] for each in rails.written) or 'none'}",
            "Add its rail, or name the rail in the pools' locality.",
        )
    own = rails.section(name)
    known_keys = (*_OF_IPAM, "ipam", *allowed)
    for key in own.written:
        if key not in known_keys:
            problem = unknown_key(key, known_keys)
            raise CniError(Code.INVALID_CONFIG, f"{own.path}{key[:64]} {problem}")
    settings = _values(own, allowed)
    if ipam := _values(own.section("ipam")) | _values(own, _OF_IPAM):
        settings["ipam"] = merged = _merged(
            {"type": OWN_IPAM} | _values(keys.section("ipam")), ipam
        )
        if Keys(merged).get("type") != OWN_IPAM:
            Keys(merged, "ipam.").refuse("type", f'"{OWN_IPAM}", since rails has addresses')
    return _merged({k: v for k, v in config.items() if k.lower() != "rails"}, settings), name


def _values(keys: Keys, only: Collection[str] | None = None) -> dict[str, object]:
    return {key: keys.get(key) for key in keys.written if only is None or key in only}


def _merged(earlier: Mapping[str, object], later: Mapping[str, object]) -> dict[str, object]:
    replaced = set(map(str.lower, later))
    return {k: v for k, v in earlier.items() if k.lower() not in replaced} | dict(later)
