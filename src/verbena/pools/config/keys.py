"""The keys that each level of a config takes, and advice about any other."""

import msgspec

from verbena.findings import suggest

# Verbena's own switches, as key: `PoolSpec` field. Every kind of pool entry takes them.
OWN_FLAGS = {
    "allowUplink": "allow_uplink",
    "isolate": "isolate",
    "verbsOnly": "verbs_only",
    "memlock": "memlock",
    "podEnv": "pod_env",
    "withdrawDegraded": "withdraw_degraded",
}

OWN_KEYS = ("api", "nodeSelector", *OWN_FLAGS)

_NET, _ACCELERATOR, _AUX = DEVICE_TYPES = ("netDevice", "accelerator", "auxNetDevice")

# The device types that each selector of an exclusive pool applies to.
APPLIES_TO = {
    "vendors": DEVICE_TYPES,
    "devices": DEVICE_TYPES,
    "drivers": DEVICE_TYPES,
    "pciAddresses": (_NET, _ACCELERATOR),
    "acpiIndexes": (_NET, _ACCELERATOR),
    "pfNames": (_NET, _AUX),
    "pfDevices": (_NET, _AUX),
    "rootDevices": (_NET, _AUX),
    "linkTypes": (_NET, _AUX),
    "ddpProfiles": (_NET,),
    "pKeys": (_NET,),
    "auxTypes": (_AUX,),
    "isRdma": (_NET, _AUX),
    "needVhostNet": (_NET, _AUX),
    "vdpaType": (_NET,),
}


class Level(msgspec.Struct, frozen=True):
    where: str  # Completes "It belongs ..."
    keys: tuple[str, ...]
    silent: tuple[str, ...] = ()  # Harmless, and not worth suggesting
    counterparts: dict[str, str] = {}  # The other plugin's key: this one's


_FROM_SHARED = {"deviceIDs": "devices", "ifNames": "pfNames"}
_FROM_EXCLUSIVE = {"devices": "deviceIDs", "pfNames": "ifNames"}

TOP = Level(
    "at the top level",
    ("resourceList", "configList", "periodicUpdateInterval", "locality", "adapters"),
)
ADAPTER = Level(
    "in an entry of adapters",
    (
        *("selectors", "nodeSelector", "rail", "numVfs", "mtu", "linkState", "vfio", "rdmaMode"),
        "adopt",
    ),
)
ADAPTER_SELECTOR = Level(
    "under selectors in an entry of adapters",
    ("vendors", "devices", "drivers", "pciAddresses", "pfNames", "linkTypes"),
)
LOCALITY = Level("in an entry of locality", ("rail", "pcieRoot", "pcieSwitch", "numaNode"))
EXCLUSIVE_POOL = Level(
    "in a resourceList pool",
    (
        *("resourceName", "resourcePrefix", "deviceType", "excludeTopology", "additionalInfo"),
        *("selectors", "allocationPolicy", *OWN_KEYS),
    ),
    silent=("SelectorObj", "SelectorObjs", "isRdma", "rootDevices", "sriovMode"),
)
EXCLUSIVE_SELECTOR = Level(
    "under selectors in a resourceList pool", tuple(APPLIES_TO), counterparts=_FROM_SHARED
)
SHARED_POOL = Level(
    "in a configList pool",
    ("resourceName", "resourcePrefix", "rdmaHcaMax", "selectors", *OWN_KEYS),
    silent=("devices",),
)
SHARED_SELECTOR = Level(
    "under selectors in a configList pool",
    ("vendors", "deviceIDs", "drivers", "ifNames", "linkTypes"),
    counterparts=_FROM_EXCLUSIVE,
)
PLUGIN = Level(
    "directly under the plugin's name",
    ("deploy", "useCdi", "resources", "config"),
    silent=("image", "repository", "version", "imagePullSecrets", "containerResources"),
)
HELM_EXCLUSIVE = Level(
    "in an entry of sriovDevicePlugin.resources",
    (
        *("name", "vendors", "devices", "drivers", "pfNames", "pciAddresses", "rootDevices"),
        *("linkTypes", *OWN_KEYS),
    ),
    counterparts=_FROM_SHARED,
)
HELM_SHARED = Level(
    "in an entry of rdmaSharedDevicePlugin.resources",
    ("name", "rdmaHcaMax", *SHARED_SELECTOR.keys, *OWN_KEYS),
    counterparts=_FROM_EXCLUSIVE,
)


def advice(key: str, level: Level) -> str:
    """What to do about a key that `level` does not take."""
    for theirs, ours in level.counterparts.items():
        if key.lower() == theirs.lower():
            return f"{theirs} belongs to the other plugin's pools; the nearest key here is {ours}."
    for home in _neighbours(level):
        if key.lower() in map(str.lower, home.keys):
            return f"It belongs {home.where}; move it there or remove it."
    return suggest(key[:64], level.keys, f"Remove it, or use one of: {', '.join(level.keys)}.")


def _neighbours(level: Level) -> tuple[Level, ...]:
    """The levels that a stray key may have come from, likeliest first."""
    exclusive, shared = (EXCLUSIVE_POOL, EXCLUSIVE_SELECTOR), (SHARED_POOL, SHARED_SELECTOR)
    if level in (ADAPTER, ADAPTER_SELECTOR):
        return ADAPTER, ADAPTER_SELECTOR, TOP
    if level is PLUGIN:
        return HELM_SHARED, HELM_EXCLUSIVE
    if level is HELM_SHARED:
        return PLUGIN, HELM_EXCLUSIVE
    if level is HELM_EXCLUSIVE:
        return PLUGIN, HELM_SHARED, EXCLUSIVE_SELECTOR
    return (*shared, TOP, *exclusive) if level in shared else (*exclusive, TOP, *shared)
