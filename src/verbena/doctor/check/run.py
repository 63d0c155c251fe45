"""All the checks, over one set of objects."""

from collections.abc import Callable

from msgspec.structs import replace

from verbena.adapters.facts import Facts, gather
from verbena.adapters.preview import preview
from verbena.doctor.check import claims
from verbena.doctor.check.addresses import Addresses
from verbena.doctor.check.links import Links
from verbena.doctor.check.networks import Network
from verbena.doctor.check.objects import Objects
from verbena.doctor.check.pods import Pods
from verbena.findings import Finding, worst_first
from verbena.inventory.scan import scan
from verbena.linux.host import Host
from verbena.pools.spec import Config


def check(
    objects: Objects,
    prefix: str = "intel.com",
    host: Host | None = None,
    narrow: Callable[[Config], tuple[Config, list[Finding]]] | None = None,
) -> list[Finding]:
    """With a `host`, pools and masters are also matched against that node.

    `narrow` gives the part of the configs that is for one node.
    """
    config, findings = objects.configs.config(prefix)
    pools, members = {pool.resource: pool for pool in config.pools}, {}
    # Of two objects that define a resource for the same nodes, the later counts.
    distinct = {
        (p.resource, p.node_name, *sorted(p.node_selector.items())): p for p in config.pools
    }
    config = replace(config, pools=tuple(distinct.values()))
    if narrow:
        config, left_out = narrow(config)
        pools |= {pool.resource: pool for pool in config.pools}
        findings += left_out
    inventory = None
    if host:
        inventory = scan(host)
        own = config if narrow else replace(config, pools=tuple(pools.values()))
        seen = preview(own, inventory, gather(host, inventory) if own.adapters else Facts())
        members = {pool.spec.resource: [m.device for m in pool.members] for pool in seen.pools}
        findings += seen.findings

    asked = {name for pod in objects.pods for each in pod.containers for name, _ in each.devices}
    resources = sorted(asked.union(pools, *objects.nodes.values()))
    of_policies, of_operators, mtus = objects.operators.resolve(resources)
    objects.findings += objects.operators.overlaps()
    objects.operators.resources -= pools.keys()
    pools = {pool.resource: pool for pool in of_policies} | pools
    # In a cluster, an operator's object and the definition made from it are one network.
    networks = {key: Network(key, each) for key, each in (objects.networks | of_operators).items()}

    pods = Pods(objects, networks, pools, members)
    for pod in objects.pods:
        findings += pods.check(pod)
    in_claims = claims.named_networks(objects)
    links = Links(objects, pools, mtus, inventory, members)
    addresses = Addresses(objects, pods.users)
    for network in networks.values():
        findings += network.check()
        findings += addresses.check(network)
        findings += links.check(network, network.name in in_claims or network.key in pods.claiming)
        objects.skipped.update(network.unchecked())
    findings += addresses.overlaps()
    findings += claims.check(objects, networks, pools, addresses.subnets)
    return worst_first([*objects.findings, *findings])
