"""Running `verbena` on another node: in the agent's pod there, or in one made for the purpose."""

import contextlib
import json
import secrets
from typing import Self

from verbena.doctor.components import Components, is_running
from verbena.findings import Finding, InputError, suggest
from verbena.kube.api import Api, ApiError
from verbena.kube.kubectl import Kubectl
from verbena.kube.objects import NODE, POD, Object


async def require_node(api: Api, name: str) -> None:
    """Raises InputError if it does not exist. An account that may not ask is given the benefit."""
    with contextlib.suppress(ApiError):
        if not await api.get(NODE.path(None, name), Object):
            known = [node.metadata.name for node in await api.list(NODE.path(), Object)]
            fix = suggest(name, known, "See `kubectl get nodes`.")
            raise InputError(Finding("no-node", "error", name, "There is no such node.", fix))


class Nodes(contextlib.ExitStack):
    """Leaving it deletes the pods that it made."""

    def __init__(
        self, kubectl: Kubectl, components: Components, image: str | None, namespace: str
    ) -> None:
        super().__init__()
        self.kubectl = kubectl
        self._components = components
        running = {} if image else {n: p for n, p in components.agents().items() if is_running(p)}
        self._pods = {
            n: (p["metadata"]["namespace"], p["metadata"]["name"]) for n, p in running.items()
        }
        self._image = image
        self._namespace = namespace

    def __enter__(self) -> Self:
        return self

    def command(self, node: str, *arguments: str) -> list[str]:
        """kubectl's words for running `verbena` on the node."""
        if node not in self._pods:
            self._pods[node] = self._namespace, self._create_pod(node)
        namespace, pod = self._pods[node]
        return [
            *self.kubectl.flags,
            "exec",
            "-i",
            "-n",
            namespace,
            pod,
            "--",
            "verbena",
            *arguments,
        ]

    def _create_pod(self, node: str) -> str:
        if not self._image:
            fix = (
                "Run this on that node as root, or give --image with Verbena in it, for a "
                "privileged pod that is deleted afterwards."
            )
            message = "No Verbena agent runs there in a pod, so the node cannot be examined."
            if self._components.forbidden:
                message = "This account may not list pods, so no agent can be found there."
            unreached = Finding("no-access", "error", node, message, fix)
            raise InputError(*self._components.agents_down({node}), unreached)
        name = f"verbena-doctor-{secrets.token_hex(4)}"
        scope = [*self.kubectl.flags, "-n", self._namespace]
        container = {
            "name": "doctor",
            "image": self._image,
            "command": ["sleep", "900"],
            "env": [{"name": "VERBENA_HOST_ROOT", "value": "/host"}],
            "securityContext": {"privileged": True},
            "volumeMounts": [{"name": "host", "mountPath": "/host"}],
        }
        spec = {
            "nodeName": node,
            "hostPID": True,
            "hostNetwork": True,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        }
        self.callback(
            self.kubectl.run, [*scope, "delete", "pod", name, "--ignore-not-found", "--wait=false"]
        )
        for words, stdin in (
            (["create", "--validate=false", "-f", "-"], json.dumps(POD.new(name) | {"spec": spec})),
            (["wait", "--for=condition=Ready", "--timeout=150s", f"pod/{name}"], ""),
        ):
            if (result := self.kubectl.run([*scope, *words], stdin)).returncode:
                raise no_access(node, result.stdout)
        return name


def no_access(node: str, output: str) -> InputError:
    message = f"Verbena cannot be run there: {' '.join(output.split())[-300:]}"
    return InputError(
        Finding(
            "no-access",
            "error",
            node,
            message,
            "Use an account that may create and exec into privileged pods, and the same release "
            "of Verbena.",
        )
    )
