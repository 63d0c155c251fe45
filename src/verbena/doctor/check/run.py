"""All the checks, over one set of objects."""

from collections.abc import Iterator

from verbena.doctor.check import claims
from verbena.doctor.check.networks import Network
from verbena.doctor.check.objects import Objects
from verbena.doctor.check.pods import Pods
from verbena.findings import Finding, InputError, worst_first
from verbena.inventory.model import Inventory
from verbena.pools.explain import explain
from verbena.pools.selection import select
from verbena.pools.spec import Config


def check(
    objects: Objects, prefix: str = "intel.com", inventory: Inventory | None = None
) -> list[Finding]:
    """With an `inventory`, pools are also matched against that node."""
    pools = {pool.resource: pool for pool in objects.pools(prefix)}
    findings, members, networks = objects.findings, {}, {}

    def collect(found: Iterator[Finding]) -> None:
        try:
            findings.extend(found)
        except InputError as error:
            findings.extend(error.findings)

    if inventory:
        selected = select(Config(pools=tuple(pools.values())), inventory)
        members = {pool.spec.resource: [m.device for m in pool.members] for pool in selected}
        findings += explain(selected, inventory)
    for key, placed in objects.networks.items():
        try:
            networks[key] = Network(placed)
        except InputError as error:
            findings += error.findings
    for network in networks.values():
        collect(network.check(objects, pools, members))
    pods = Pods(objects, networks, pools)
    for pod, spec in objects.pods:
        collect(pods.check(pod, spec))
        collect(claims.of_pod(objects, pod, spec))
    collect(claims.of_claims(objects, networks, pools))
    return worst_first(findings)
