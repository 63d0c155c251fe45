"""Manifests for tests."""

from collections.abc import Mapping, Sequence
from typing import Any

from lab import images

Object = dict[str, Any]


def pod(
    name: str,
    limits: Mapping[str, int | str] | None = None,
    *,
    image: str = images.BUSYBOX,
    command: Sequence[str] = images.IDLE,
    annotations: Mapping[str, str] | None = None,
    **spec: object,
) -> Object:
    """A pod that starts and ends quickly. Other keywords become fields of its spec."""
    container = {
        "name": "main",
        "image": image,
        "imagePullPolicy": "Never",
        "command": list(command),
        "resources": {"limits": {key: str(amount) for key, amount in (limits or {}).items()}},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": dict(annotations or {})},
        "spec": {
            "containers": [container],
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            **spec,
        },
    }
