"""Examining a running pod from its node, which is this machine or one that `Nodes` reaches."""

import contextlib
import subprocess
from collections.abc import Iterator
from typing import Any

import msgspec

from verbena.doctor.node_access import Nodes, no_access
from verbena.doctor.probe import Answer, Question, answering, read_answer
from verbena.findings import Finding, InputError
from verbena.kube.api import Api
from verbena.kube.objects import POD, Json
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


def _likeliest(listed: list[Json]) -> str:
    """The first that has devices, rather than a sidecar."""
    resources = ((each["name"], each.get("resources", {})) for each in listed)
    having = (
        n for n, r in resources if r.get("claims") or any("/" in key for key in r.get("limits", ()))
    )
    return str(next(having, listed[0]["name"]))
