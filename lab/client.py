"""The API server over HTTP, for tests that make too many calls to start kubectl for each."""

import ssl
from typing import Any

import httpx2
import yaml

from lab.controlplane import ControlPlane
from lab.errors import LabError
from lab.manifests import Object


class Refused(LabError):
    def __init__(self, reply: httpx2.Response) -> None:
        super().__init__(reply.json().get("message", reply.text))
        self.status = reply.status_code


class Client:
    """An administrator's. The calling thread must be on the lab's network."""

    def __init__(self, plane: ControlPlane) -> None:
        config = yaml.safe_load(plane.kubeconfig.read_text())
        self.http = httpx2.Client(
            base_url=config["clusters"][0]["cluster"]["server"],
            headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
            verify=ssl.create_default_context(cafile=plane.folder / "api.crt"),
            limits=httpx2.Limits(max_connections=64, max_keepalive_connections=64),
            timeout=120,
            trust_env=False,
        )

    def __call__(self, method: str, path: str, body: object = None, **params: Any) -> Object:
        """A PATCH is a JSON patch if `body` is a list, and otherwise a merge patch."""
        form = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
        headers = {"Content-Type": f"application/{form if method == 'PATCH' else 'json'}"}
        reply = self.http.request(method, path, json=body, params=params or None, headers=headers)
        if not reply.is_success:
            raise Refused(reply)
        found: Object = reply.json()
        return found
