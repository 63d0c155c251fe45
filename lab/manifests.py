"""Manifests for tests."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from lab import images

Object = dict[str, Any]

_GROUP = "k8s.cni.cncf.io"
_PLURAL = "network-attachment-definitions"
_KIND = "NetworkAttachmentDefinition"
NETWORK_CRD: Object = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"{_PLURAL}.{_GROUP}"},
    "spec": {
        "group": _GROUP,
        "scope": "Namespaced",
        "names": {"plural": _PLURAL, "kind": _KIND},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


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


def network(name: str, config: Object, resource: str | None = None) -> Object:
    annotations = {"k8s.v1.cni.cncf.io/resourceName": resource} if resource else {}
    return {
        "apiVersion": f"{_GROUP}/v1",
        "kind": _KIND,
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"config": json.dumps(config)},
    }
