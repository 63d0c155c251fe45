"""Claims with no symmetry to exploit, drawn from fixed seeds."""

import random
from collections.abc import Callable, Iterator

from lab import dra
from lab.manifests import Object

_DRIVER, _NODE = "nic.example.com", "node-a"
_NIC = f'device.attributes["{_DRIVER}"]'

_Case = tuple[list[Object], Object]  # Devices, and a claim


def cases(seeds: int) -> Iterator[tuple[str, list[Object]]]:
    status = {"allocatable": {"pods": "9"}, "capacity": {"pods": "9"}}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": _NODE}, "status": status}
    families: tuple[Callable[[random.Random], _Case], ...] = (_overlap, _groups, _packing)
    for family in families:
        for seed in range(seeds):
            devices, claim = family(random.Random(seed))
            cluster = [
                node,
                dra.resource_slice(_DRIVER, _NODE, devices),
                dra.device_class("nic", _DRIVER),
            ]
            yield (
                f"irregular{family.__name__.replace('_', '-')}-{seed}",
                [*cluster, claim, dra.pod("pod", "claim")],
            )


def _overlap(draw: random.Random) -> _Case:
    """Eight requests for 32 of 34 devices, each of which suits its own few."""
    devices = [dra.device(f"d{n}", {"id": n}) for n in range(34)]
    subsets = [sorted(draw.sample(range(34), draw.randint(9, 18))) for _ in range(8)]
    requests = (
        dra.request(f"r{n}", "nic", f"{_NIC}.id in {ids}", count=4) for n, ids in enumerate(subsets)
    )
    return devices, dra.claim("claim", *requests)


def _groups(draw: random.Random) -> _Case:
    """Six groups of unequal size, each under one of six unequal PCIe roots."""
    attributes = ({dra.ROOT: f"r{draw.randrange(6)}", "gpu": n < 14} for n in range(36))
    requests = [
        dra.request(
            f"{kind}{n}",
            "nic",
            f"{_NIC}.gpu == {str(kind == 'gpu').lower()}",
            count=draw.randint(1, most),
        )
        for n in range(6)
        for kind, most in (("gpu", 2), ("nic", 4))
    ]
    constraints = [
        {"matchAttribute": dra.ROOT, "requests": [f"gpu{n}", f"nic{n}"]} for n in range(6)
    ]
    devices = [dra.device(f"d{n}", each) for n, each in enumerate(attributes)]
    return devices, dra.claim("claim", *requests, constraints=constraints)


def _packing(draw: random.Random) -> _Case:
    """Twelve shares of unequal size, which about fill four unequal adapters."""
    shares = [draw.choice((10, 25, 40, 50, 60)) for _ in range(12)]
    sizes = [sum(shares) // 4 + draw.randint(-20, 30) for _ in range(4)]
    devices = [
        dra.device(
            f"d{n}", {}, allowMultipleAllocations=True, capacity={"bw": {"value": f"{size}G"}}
        )
        for n, size in enumerate(sizes)
    ]
    requests = (
        dra.request(f"r{n}", "nic", capacity={"requests": {"bw": f"{share}G"}})
        for n, share in enumerate(shares)
    )
    return devices, dra.claim("claim", *requests)
