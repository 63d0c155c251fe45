"""One pool, from an entry of `resourceList`, `configList` or the Helm values' `resources`."""

from msgspec.structs import replace

from verbena.documents import Mapping, Scalar
from verbena.documents.spaces import word
from verbena.findings import suggest
from verbena.pools.config import keys, labels, legacy, names, shapes
from verbena.pools.config.fields import Fields, is_empty, is_null, quote
from verbena.pools.config.selectors import SelectorReader, applicable
from verbena.pools.spec import DeviceType, PoolSpec, Selector

SHARED_PREFIX = "rdma"
HELM_PREFIX = "nvidia.com"
HELM_SLOTS = 63
# Every slot is listed in one gRPC message, of which kubelet takes 4 MiB; a slot needs up to 30 B.
MAX_SLOTS = 100_000

_DEVICE_TYPES: dict[str, DeviceType] = {
    "netdevice": "netDevice",
    "accelerator": "accelerator",
    "auxnetdevice": "auxNetDevice",
}


def exclusive_pool(fields: Fields, default_prefix: str) -> PoolSpec:
    pool = _named(fields, keys.EXCLUSIVE_POOL, default_prefix)
    device_type = _device_type(fields)
    selectors = []
    for node in fields.mappings("selectors"):
        selector = Fields(node, fields.report, fields.subject)
        selector.check_keys(keys.EXCLUSIVE_SELECTOR)
        usable = applicable(selector, keys.APPLIES_TO, device_type)
        selectors.append(SelectorReader(selector, usable).selector())
    selectors = legacy.fold_pool_keys(fields, selectors, device_type)
    written = fields.get("selectors")
    if not selectors and (written is None or is_empty(written)):
        fix = 'Add them, as in "selectors": {"vendors": ["15b3"]}; {} takes every device.'
        fields.refuse("missing-key", fields.line("selectors"), "The pool has no selectors.", fix)
    for each in selectors:
        _check_combination(fields, each, device_type)
    return replace(
        pool,
        selectors=tuple(selectors),
        device_type=device_type,
        exclude_topology=fields.flag("excludeTopology"),
        allocation_policy=fields.choice("allocationPolicy", ("pack", "spread")),
        additional_info=_additional_info(fields),
    )


def shared_pool(fields: Fields) -> PoolSpec:
    pool = _named(fields, keys.SHARED_POOL, SHARED_PREFIX)
    refusals = fields.report.refusals
    selectors = []
    for node in fields.mappings("selectors"):
        selector = Fields(node, fields.report, fields.subject)
        selector.check_keys(keys.SHARED_SELECTOR)
        reader = SelectorReader(selector, keys.SHARED_SELECTOR.keys, shared=True)
        selectors.append(reader.selector())
    selectors = legacy.fold_devices(fields, [each for each in selectors if not each.is_empty])
    if not selectors and fields.report.refusals == refusals:
        _refuse_unselective(fields)
    return replace(pool, selectors=tuple(selectors), shared=True, slots=_slots(fields, 0))


def helm_exclusive_pool(fields: Fields) -> PoolSpec:
    pool = _named(fields, keys.HELM_EXCLUSIVE, HELM_PREFIX)
    selector = SelectorReader(fields, keys.HELM_EXCLUSIVE.keys).selector()
    places = {**selector.places, "isRdma": pool.place}
    return replace(pool, selectors=(replace(selector, is_rdma=True, places=places),))


def helm_shared_pool(fields: Fields) -> PoolSpec:
    pool = _named(fields, keys.HELM_SHARED, SHARED_PREFIX)
    refusals = fields.report.refusals
    selector = SelectorReader(fields, keys.HELM_SHARED.keys, shared=True).selector()
    if selector.is_empty and fields.report.refusals == refusals:
        _refuse_unselective(fields)
    return replace(pool, selectors=(selector,), shared=True, slots=_slots(fields, HELM_SLOTS))


def _named(fields: Fields, level: keys.Level, prefix: str) -> PoolSpec:
    """What all pools have. From here on, `fields` reports under the resource's name."""
    key = "name" if "name" in level.keys else "resourceName"
    refusals = fields.report.refusals
    name = fields.text(key)
    if not name and fields.report.refusals == refusals:
        fix = f"Add {key}: the name that pods request, without its prefix."
        fields.refuse("missing-key", fields.line(key), f"The pool has no {key}.", fix)
    own_prefix = fields.text("resourcePrefix") if "resourcePrefix" in level.keys else ""
    prefix = own_prefix or prefix
    if name and (problem := names.name_problem(name)):
        fields.refuse("bad-name", fields.line(key), *problem)
    if own_prefix and (problem := names.prefix_problem(own_prefix)):
        fields.refuse("bad-name", fields.line("resourcePrefix"), *problem)
    if fields.report.refusals == refusals:
        fields.subject = f"{prefix}/{name}"
    fields.check_keys(level)
    pool = PoolSpec(
        prefix=prefix,
        name=name,
        selectors=(),
        dra=_is_dra(fields),
        node_selector=labels.node_selector(fields),
        place=fields.place(key),
    )
    written = [flag for flag in keys.OWN_FLAGS if fields.get(flag) is not None]
    return replace(pool, **{keys.OWN_FLAGS[flag]: fields.flag(flag) for flag in written})


def _is_dra(fields: Fields) -> bool:
    text = fields.text("api")
    if text.lower() not in ("", "deviceplugin", "dra"):
        message = f"{quote(text)} is not an api."
        fields.refuse("bad-value", fields.line("api"), message, "Use devicePlugin or dra.")
    return text.lower() == "dra"


def _device_type(fields: Fields) -> DeviceType:
    text = fields.text("deviceType")
    if text and text.lower() not in (*_DEVICE_TYPES, *legacy.DRIVERS):
        fix = suggest(text[:64], keys.DEVICE_TYPES, f"Use one of: {', '.join(keys.DEVICE_TYPES)}.")
        message = f"{quote(text)} is not a deviceType."
        fields.refuse("bad-value", fields.line("deviceType"), message, fix)
    return _DEVICE_TYPES.get(text.lower(), "netDevice")


def _check_combination(fields: Fields, selector: Selector, device_type: DeviceType) -> None:
    if selector.is_rdma and selector.vdpa_type:
        line = selector.places["vdpaType"].line or fields.node.line
        message = "A selector cannot have both isRdma and vdpaType."
        fields.refuse("selector-conflict", line, message, "Keep one, or make two pools.")
    if device_type == "auxNetDevice" and not selector.aux_types:
        message = "Each selector of an auxNetDevice pool needs auxTypes."
        fields.refuse("missing-key", fields.line("selectors"), message, 'Add "auxTypes": ["sf"].')


def _additional_info(fields: Fields) -> dict[str, dict[str, str]]:
    node = fields.mapping("additionalInfo", 'a mapping from "*" or PCI addresses')
    if node is None:
        return {}
    found: dict[str, dict[str, str]] = {}
    for key, section in node.entries.items():
        device = "*" if word(key) == "*" else shapes.address(word(key))
        if device is None:
            message = f"{quote(key)} in additionalInfo names no device, and is ignored."
            fix = 'Put the values under "*" or a PCI address; for a subfunction, its parent\'s.'
            fields.note("unknown-key", node.key_lines[key], message, fix)
        elif isinstance(section, Mapping):
            values = found.setdefault(device, {})
            for name, value in section.entries.items():
                text = section.text(name) or ""
                if not isinstance(value, Scalar):
                    fields.wrong_type(f"{quote(name)} in additionalInfo", value, "a string")
                elif values.setdefault(name, text) != text:
                    message = f"additionalInfo gives {device} two values for {quote(name)}."
                    fields.refuse("duplicate-key", value.line, message, "Keep one of them.")
        elif not is_null(section):
            fields.wrong_type(f"{quote(key)} in additionalInfo", section, "a mapping of strings")
    return found


def _slots(fields: Fields, default: int) -> int:
    slots = fields.number("rdmaHcaMax", MAX_SLOTS)
    if slots == 0 or (default == 0 and fields.get("rdmaHcaMax") is None):
        message = "rdmaHcaMax is 0 or left out, so no pod can get this pool."
        fix = "Set it to the number of containers that may share the devices, such as 63."
        fields.note("no-capacity", fields.line("rdmaHcaMax"), message, fix)
    return default if slots is None else slots


def _refuse_unselective(fields: Fields) -> None:
    fix = f"Select its devices with at least one of: {', '.join(keys.SHARED_SELECTOR.keys)}."
    fields.refuse("missing-key", fields.line("selectors"), "The pool has no selectors.", fix)
