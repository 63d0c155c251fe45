"""A DeviceClass for each pool."""

from verbena.dra import DRIVER, names
from verbena.pools.spec import PoolSpec, class_name


def device_class(pool: PoolSpec, version: str) -> dict[str, object]:
    # A resource's name has no quote or backslash.
    wanted = names.pool_attribute(pool.resource)
    expression = f'device.driver == "{DRIVER}" && device.attributes["{DRIVER}"].pool == "{wanted}"'
    spec: dict[str, object] = {"selectors": [{"cel": {"expression": expression}}]}
    if version == "v1":  # An API server that has the feature off drops the field.
        spec["extendedResourceName"] = pool.resource
    return {
        "apiVersion": f"resource.k8s.io/{version}",
        "kind": "DeviceClass",
        "metadata": {"name": class_name(pool.resource)},
        "spec": spec,
    }
