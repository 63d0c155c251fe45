"""Reaching a pod's node: this machine, the agent's pod there, or a pod made for the purpose."""

import contextlib
import json
import secrets
import subprocess
from collections.abc import Iterator
from typing import Any, Self

import msgspec

from verbena.doctor.components import Components, is_running
from verbena.doctor.probe import Answer, Question, answering, read_answer
from verbena.findings import Finding, InputError, suggest
from verbena.kube.api import Api, ApiError
from verbena.kube.kubectl import Kubectl
from verbena.kube.objects import NODE, POD, Json, Object
from verbena.linux import containers
from verbena.linux.host import Host


async def fetch_pod(api: Api, name: str, namespace: str | None) -> Json:
    """`name` may be `namespace/name`, or `pod/name` as kubectl prints it."""
    given, _, name = name.removeprefix("pod/").rpartition("/")
    namespace = given or namespace or api.namespace
    if pod := await api.get(POD.path(namespace, name), Json):
        return pod | {"apiVersion": "v1", "kind": "Pod"}
    raise InputError(
        Finding(
            "no-pod",
            "error",
            f"{namespace}/{name}",
            "There is no such pod.",
            "Name it as NAMESPACE/NAME, or use -n.",
        )
    )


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


class PodProbe:
    """One container of a running pod. Calls raise InputError."""

    def __init__(self, pod: Json, container: str | None, host: Host | None, nodes: Nodes) -> None:
        """`host` is this machine, if it can be a node."""
        metadata, status = pod["metadata"], pod["status"]
        self.name = f"{metadata['namespace']}/{metadata['name']}"
        self.address: str = status.get("podIP", "")
        self._container = container or _likeliest(pod["spec"]["containers"])
        running = {
            c["name"]: c for c in status.get("containerStatuses", ()) if "running" in c["state"]
        }
        if self._container not in running:
            fix = f"Run `verbena why {self.name}`, or name another container with -c."
            raise InputError(
                Finding(
                    "no-pod",
                    "error",
                    self.name,
                    f"Its container {self._container} is not running.",
                    fix,
                )
            )
        identity = running[self._container]["containerID"].rpartition("/")[2]
        self._question = Question(pod_uid=metadata["uid"], container_id=identity)
        self._host = host if host and containers.find(host, metadata["uid"], identity) else None
        self._node, self._nodes = pod["spec"]["nodeName"], nodes

    def inspect(self) -> containers.Container:
        with self._asking() as answer:
            assert answer.container
            return answer.container

    @contextlib.contextmanager
    def listening(self, address: str, port: int) -> Iterator[bool]:
        with self._asking(action="listen", target=address, port=port) as answer:
            yield answer.listening

    def connect(self, source: str, target: str, port: int) -> str | None:
        with self._asking(action="connect", source=source, target=target, port=port) as answer:
            return answer.obstacle

    def exec_words(self, *command: str) -> list[str]:
        namespace, _, name = self.name.partition("/")
        return [
            *self._nodes.kubectl.flags,
            "exec",
            "-n",
            namespace,
            name,
            "-c",
            self._container,
            "--",
            *command,
        ]

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        return self._nodes.kubectl.run(self.exec_words(*command))

    @contextlib.contextmanager
    def _asking(self, **fields: Any) -> Iterator[Answer]:
        question = msgspec.structs.replace(self._question, **fields)
        with answering(self._host, question) if self._host else self._remotely(question) as answer:
            if answer.error:
                message = f"It cannot be examined: {answer.error}."
                raise InputError(
                    Finding("no-access", "error", self.name, message, "Run this as root.")
                )
            yield answer

    @contextlib.contextmanager
    def _remotely(self, question: Question) -> Iterator[Answer]:
        """The probe lasts until its standard input ends."""
        words = self._nodes.command(
            self._node, "doctor", "probe", msgspec.json.encode(question).decode()
        )
        with self._nodes.kubectl.start(words) as process:
            assert process.stdout
            try:
                answer = read_answer(process.stdout.readline())
            except msgspec.DecodeError:
                raise no_access(self._node, process.communicate()[1]) from None
            yield answer
            process.communicate()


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


def _likeliest(listed: list[Json]) -> str:
    """The first that has devices, rather than a sidecar."""
    resources = ((each["name"], each.get("resources", {})) for each in listed)
    having = (
        n for n, r in resources if r.get("claims") or any("/" in key for key in r.get("limits", ()))
    )
    return str(next(having, listed[0]["name"]))
