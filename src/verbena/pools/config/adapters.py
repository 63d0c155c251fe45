"""One entry of `adapters`. Unknown keys are refused, since a slip would change the wrong PFs."""

from msgspec.structs import replace

from verbena.pools.config import keys, labels, locality, shapes
from verbena.pools.config.fields import Fields, quote
from verbena.pools.config.selectors import SelectorReader
from verbena.pools.spec import AdapterSpec, Selector

_MOST_VFS = 0xFFFF  # PCIe's NumVFs has 16 bits.
_LEAST_MTU, _MOST_MTU = 68, 0xFFFF


def entry(fields: Fields) -> AdapterSpec:
    fields.subject = "adapters"
    fields.check_keys(keys.ADAPTER, strict=True)
    refusals = fields.report.refusals
    selectors = [
        _selector(Fields(node, fields.report, fields.subject))
        for node in fields.mappings("selectors")
    ]
    selects_all = any(each.is_empty for each in selectors)
    if (not selectors or selects_all) and fields.report.refusals == refusals:
        message = "The entry does not say which adapters it is for."
        fix = f"Give selectors at least one of: {', '.join(keys.ADAPTER_SELECTOR.keys)}."
        fields.refuse("missing-key", fields.line("selectors"), message, fix)
    num_vfs, mtu = fields.number("numVfs", _MOST_VFS), fields.number("mtu", _MOST_MTU)
    if mtu is not None and mtu < _LEAST_MTU:
        message = f"An MTU of {mtu} is below the least, {_LEAST_MTU}."
        fields.refuse(
            "bad-value", fields.line("mtu"), message, "Leave mtu out to keep it as it is."
        )
    state = fields.choice("linkState", ("up", "down"))
    return AdapterSpec(
        selectors=tuple(selectors),
        node_selector=labels.node_selector(fields),
        rail=locality.attribute(fields, "rail"),
        num_vfs=num_vfs,
        mtu=mtu,
        up=None if state is None else state == "up",
        vfio=_vfio(fields, num_vfs or 0),
        rdma_mode=fields.choice("rdmaMode", ("shared", "exclusive")),
        adopt=fields.flag("adopt"),
        place=fields.place("selectors"),
    )


def _selector(fields: Fields) -> Selector:
    fields.check_keys(keys.ADAPTER_SELECTOR, strict=True)
    selector = SelectorReader(fields, keys.ADAPTER_SELECTOR.keys).selector()
    for parent in selector.pf_names:
        if parent.ranges:
            message = f"{quote(str(parent))} names VFs, and an entry of adapters selects whole PFs."
            fix = "Leave the range out. Pools select VFs by range, and so does vfio."
            fields.refuse("bad-range", fields.line("pfNames"), message, fix)
    # To a pool, pfNames is a device's parent. Here it is the device itself.
    return replace(selector, pf_names=(), if_names=tuple(each.name for each in selector.pf_names))


def _vfio(fields: Fields, num_vfs: int) -> tuple[tuple[int, int], ...]:
    text = ",".join(map(fields.word, fields.strings("vfio")))
    ranges = shapes.ranges(text) if text else ()
    if ranges is None:
        message = f"{quote(text)} in vfio is not a list of VF indexes."
        fix = 'Write indexes and rising ranges, counting from 0, as in "0,4-7".'
        fields.refuse("bad-range", fields.line("vfio"), message, fix)
    elif ranges and (highest := max(last for _, last in ranges)) >= num_vfs:
        message = f"vfio names VF {highest}, and the entry declares {num_vfs} VFs."
        fix = "Count the VFs from 0, or raise numVfs."
        fields.refuse("bad-range", fields.line("vfio"), message, fix)
    return ranges or ()
