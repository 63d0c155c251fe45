"""A node's devices and settings, as `doctor node --facts` gives them there."""

import msgspec

from verbena.adapters.facts import Facts
from verbena.cli.cluster import asking
from verbena.cli.doctor.pods import reaching
from verbena.doctor import hostfacts
from verbena.inventory.model import Inventory


class Examined(msgspec.Struct):
    inventory: Inventory
    facts: hostfacts.HostFacts
    adapters: Facts = Facts()


def remotely(name: str, image: str | None, kubeconfig: str | None, context: str | None) -> Examined:
    """Raises InputError."""
    from verbena.doctor.node_access import no_access

    with reaching((), None, image, kubeconfig, context, node=name) as (nodes, _):
        output = nodes.kubectl.run(nodes.command(name, "doctor", "node", "--facts")).stdout
    try:
        return msgspec.json.decode(output[output.find("{") :], type=Examined)
    except msgspec.DecodeError:
        raise no_access(name, output) from None


def labels_of(name: str, kubeconfig: str | None, context: str | None) -> dict[str, str]:
    """Raises InputError."""
    from verbena.kube.connection import connect
    from verbena.kube.labels import read_labels

    async def ask() -> dict[str, str]:
        async with connect(kubeconfig, context) as api:
            return await read_labels(api, name)

    return asking(ask())
