"""Events, which `kubectl describe` shows."""

import time
from datetime import UTC, datetime

from verbena.kube.api import Api
from verbena.kube.objects import EVENT, Kind, Object


async def record(
    api: Api,
    kind: Kind,
    about: Object,
    reason: str,
    message: str,
    *,
    warning: bool,
    identity: str | None = None,
    host: str | None = None,
    annotations: dict[str, str] | None = None,
) -> None:
    """A second Event of the same `identity` is a conflict."""
    metadata = about.metadata
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    identity = identity or f"{time.time_ns():x}"
    name = f"{metadata.name[:200].rstrip('.-')}.{identity}"
    event = EVENT.new(name, annotations=annotations or {}) | {
        "involvedObject": {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "namespace": metadata.namespace,
            "name": metadata.name,
            "uid": metadata.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1000],
        "source": {"component": "verbena"} | ({"host": host} if host else {}),
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    await api.create(EVENT, metadata.namespace or "default", event)
