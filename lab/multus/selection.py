"""The networks that a pod's annotation selects."""

import json

from . import PREFIX, Json


def selected(pod: Json) -> list[Json]:
    """Elements as in the annotation's JSON form, each with a namespace and an interface."""
    metadata = pod["metadata"]
    text = metadata.get("annotations", {}).get(f"{PREFIX}/networks", "")
    if any(mark in text for mark in '[{"'):
        elements = json.loads(text)
    else:
        elements = [_element(item.strip()) for item in text.split(",") if item.strip()]
    return [
        {
            **element,
            "namespace": element.get("namespace") or metadata["namespace"],
            "interface": element.get("interface") or f"net{position}",
        }
        for position, element in enumerate(elements, 1)
    ]


def _element(item: str) -> Json:
    path, _, interface = item.partition("@")
    namespace, _, name = path.rpartition("/")
    return {"name": name, "namespace": namespace, "interface": interface}
