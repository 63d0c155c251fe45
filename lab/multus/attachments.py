"""What each delegate is to be given. An attachment is JSON, so that it can be cached for DEL."""

import json

from . import PREFIX, Json, devices
from .api import Api
from .selection import selected

_CAPABILITIES = {
    "mac": "mac",
    "ips": "ips",
    "infiniband-guid": "infinibandGUID",
    "deviceID": "deviceID",
    "portMappings": "portMappings",
    "bandwidth": "bandwidth",
}


def default(config: Json, interface: str) -> Json:
    return {"name": config["name"], "interface": interface, "config": config, "offers": {}}


def additional(api: Api, pod: Json, container: str) -> list[Json]:
    unused = devices.allocated(pod["metadata"]["uid"])
    return [_attachment(api, element, unused, container) for element in selected(pod)]


def _attachment(api: Api, element: Json, unused: dict[str, list[str]], container: str) -> Json:
    definition = api.definition(element["namespace"], element["name"])
    config = json.loads(definition["spec"]["config"])
    config["name"] = config.get("name") or element["name"]
    resource = definition["metadata"].get("annotations", {}).get(f"{PREFIX}/resourceName")
    device = unused[resource].pop(0) if unused.get(resource) else None

    for plugin in config.get("plugins", [config]):
        if device:
            plugin.update(deviceID=device, pciBusID=device)
        if arguments := element.get("cni-args"):
            plugin.setdefault("args", {}).setdefault("cni", {}).update(arguments)

    name, interface = f"{element['namespace']}/{element['name']}", element["interface"]
    offers = {offer: element[key] for key, offer in _CAPABILITIES.items() if key in element}
    if device:
        offers["deviceID"] = device
    if "deviceID" in offers:
        offers["CNIDeviceInfoFile"] = devices.info_path(name, container, interface)
    return {
        "name": name,
        "interface": interface,
        "config": config,
        "offers": offers,
        "resource": resource,
        "device": device,
    }
