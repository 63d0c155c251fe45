"""The pod's network-status annotation."""

import json

from . import PREFIX, Json, devices
from .api import Api


def publish(api: Api, pod: Json, attachments: list[Json]) -> None:
    entries = [_entry(each, each is attachments[0]) for each in attachments]
    api.annotate(pod, f"{PREFIX}/network-status", json.dumps(entries))


def _entry(attachment: Json, default: bool) -> Json:
    result = attachment["result"]
    inside: Json = next((each for each in result.get("interfaces", ()) if each.get("sandbox")), {})
    info_file = attachment["offers"].get("CNIDeviceInfoFile")
    optional = {
        "interface": inside.get("name"),
        "ips": [ip["address"].partition("/")[0] for ip in result.get("ips", ())],
        "mac": inside.get("mac"),
        "mtu": inside.get("mtu"),
        "default": default,
        "device-info": info_file and devices.read(info_file),
    }
    present = {key: value for key, value in optional.items() if value}
    return {"name": attachment["name"], "dns": result.get("dns", {}), **present}
