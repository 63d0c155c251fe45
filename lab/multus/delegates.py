"""Running an attachment's plugins."""

import contextlib
import json
import os
import subprocess

from . import Failure, Json, devices


def add(attachment: Json, arguments: Json) -> None:
    """Leaves the last plugin's output under the attachment's `result`."""
    offers = attachment["offers"]
    if attachment.get("device"):
        devices.copy_info(attachment["resource"], attachment["device"], offers["CNIDeviceInfoFile"])
    requests = {"MAC": offers.get("mac"), "IP": ",".join(offers.get("ips", ()))}
    arguments = arguments | {key: value for key, value in requests.items() if value}
    result = None
    for plugin in _plugins(attachment):
        result = json.loads(_call("ADD", attachment, plugin, arguments, result))
    attachment["result"] = result


def delete(attachment: Json, arguments: Json) -> None:
    version = tuple(map(int, attachment["config"].get("cniVersion", "0.1.0").split(".")))
    result = attachment.get("result") if version >= (0, 4, 0) else None
    try:
        for plugin in reversed(_plugins(attachment)):
            _call("DEL", attachment, plugin, arguments, result)
    finally:
        with contextlib.suppress(KeyError, FileNotFoundError):
            os.unlink(attachment["offers"]["CNIDeviceInfoFile"])


def _plugins(attachment: Json) -> list[Json]:
    config = attachment["config"]
    common = {key: config[key] for key in ("name", "cniVersion") if key in config}
    return [plugin | common for plugin in config.get("plugins", [config])]


def _call(command: str, attachment: Json, plugin: Json, arguments: Json, last: Json | None) -> str:
    wanted = plugin.get("capabilities", {})
    offers = {key: value for key, value in attachment["offers"].items() if wanted.get(key)}
    extra = {"runtimeConfig": offers, "prevResult": last}
    config = plugin | {key: value for key, value in extra.items() if value}
    variables = {
        "CNI_COMMAND": command,
        "CNI_IFNAME": attachment["interface"],
        "CNI_ARGS": ";".join(f"{key}={value}" for key, value in arguments.items()),
    }
    done = subprocess.run(
        [_find(plugin["type"])],
        input=json.dumps(config),
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        raise Failure(f"{attachment['name']}: {plugin['type']} failed {command}: {done.stdout}")
    return done.stdout


def _find(name: str) -> str:
    for folder in os.environ["CNI_PATH"].split(":"):
        if os.path.exists(path := f"{folder}/{name}"):
            return path
    raise Failure(f"there is no plugin {name} in {os.environ['CNI_PATH']}")
