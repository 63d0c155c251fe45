"""Inventories written by hand, for the pure layers."""

from verbena.inventory.model import Device, Inventory, Netdev, Port, RdmaDevice
from verbena.pools.spec import Config, PoolSpec, Selector


def rdma(number, layer="Ethernet", ports=1, **port):
    return RdmaDevice(
        name=f"mlx5_{number}",
        sysfs_path=f"/sys/devices/x/infiniband/mlx5_{number}",
        uverbs=f"uverbs{number}",
        ports=tuple(
            Port(
                **{
                    "number": n + 1,
                    "state": "ACTIVE",
                    "link_layer": layer,
                    "umad": f"umad{number + n}",
                    "issm": f"issm{number + n}",
                }
                | port
            )
            for n in range(ports)
        ),
    )


def netdev(name, **fields):
    return Netdev(**{"name": name, "link_type": "ether", "up": True, "carrier": True} | fields)


def pf(**fields):
    usual = {
        "id": "0000:2a:00.0",
        "kind": "pf",
        "pci_class": "0200",
        "vendor": "15b3",
        "device": "101d",
        "driver": "mlx5_core",
        "netdevs": (netdev("rail0"),),
        "rdma_devices": (rdma(0),),
    }
    return Device(**usual | fields)


def vf(index, /, **fields):
    usual = {
        "id": f"0000:2a:01.{index}",
        "kind": "vf",
        "parent": "0000:2a:00.0",
        "index": index,
        "device": "101e",
        "netdevs": (netdev(f"rail0v{index}", up=False, carrier=None),),
        "rdma_devices": (rdma(index + 2),),
    }
    return pf(**usual | fields)


def host(*devices, nodes=(), without=()):
    names = {"rdma_cm"}
    for device in devices:
        for adapter in device.rdma_devices:
            names |= {adapter.uverbs, *(n for p in adapter.ports for n in (p.umad, p.issm))}
    paths = {f"/dev/infiniband/{name}" for name in names - set(without)}
    return Inventory(devices={d.id: d for d in devices}, nodes=frozenset(paths | set(nodes)))


def pool(name="a", *more_selectors, options=None, **selector):
    selectors = (Selector(**selector), *more_selectors)
    return PoolSpec(prefix="example.com", name=name, selectors=selectors, **options or {})


def shared_pool(name="s", **selector):
    return pool(name, options={"shared": True, "slots": 5}, **selector)


def config(*pools):
    return Config(pools=pools)
