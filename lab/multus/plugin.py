"""The CNI commands. Of Multus's configuration, it reads `kubeconfig`, `delegates` and `cniDir`."""

import contextlib
import json
import os
import sys

from . import Failure, Json, delegates, devices


def main() -> None:
    config = json.load(sys.stdin)
    version = {"cniVersion": config["cniVersion"]}
    try:
        match os.environ["CNI_COMMAND"]:
            case "ADD":
                print(json.dumps(_add(config)))
            case "DEL":
                _delete(config)
            case "VERSION":
                print(json.dumps(version | {"supportedVersions": ["1.0.0"]}))
    except (Failure, OSError) as error:
        print(json.dumps(version | {"code": 999, "msg": str(error)}))
        sys.exit(1)


def _add(config: Json) -> Json:
    # DEL need not pay for importing ssl.
    from . import attachments, status
    from .api import Api

    api, arguments = Api(config["kubeconfig"]), _arguments()
    pod = api.pod(arguments["K8S_POD_NAMESPACE"], arguments["K8S_POD_NAME"])
    networks = [
        attachments.default(config["delegates"][0], os.environ["CNI_IFNAME"]),
        *attachments.additional(api, pod, os.environ["CNI_CONTAINERID"]),
    ]
    try:
        for count, network in enumerate(networks, 1):
            try:
                delegates.add(network, arguments)
            except Failure:
                _delete_all(networks[:count])
                raise
    finally:
        os.makedirs(config["cniDir"], exist_ok=True)
        with open(_cache(config), "w") as file:
            json.dump({"networks": networks}, file)
    status.publish(api, pod, networks)
    result: Json = networks[0]["result"]
    return result


def _delete(config: Json) -> None:
    cached = devices.read(_cache(config)) or {"networks": []}
    failures = _delete_all(cached["networks"])
    # As in Multus, even a failed DEL is not tried again.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_cache(config))
    if failures:
        raise Failure(" / ".join(failures))


def _delete_all(networks: list[Json]) -> list[str]:
    failures = []
    for network in reversed(networks):
        try:
            delegates.delete(network, _arguments())
        except Failure as failure:
            failures.append(str(failure))
    return failures


def _arguments() -> Json:
    given = dict(pair.split("=", 1) for pair in os.environ["CNI_ARGS"].split(";"))
    return given | {"IgnoreUnknown": "true"}


def _cache(config: Json) -> str:
    return f"{config['cniDir']}/{os.environ['CNI_CONTAINERID']}"
