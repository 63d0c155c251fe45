"""Whether Verbena's own agents and controller are running, and if not, their last words."""

import json
from collections.abc import Iterator
from http import HTTPStatus
from typing import Self

import msgspec

from verbena.escaping import command
from verbena.findings import Finding
from verbena.kube.api import Api, ApiError
from verbena.kube.objects import DAEMON_SET, DEPLOYMENT, POD, Json, Kind
from verbena.reconciler.health import ROUTE, NodeHealth
from verbena.wording import listing, sentence

NAME_LABEL = "app.kubernetes.io/name"
AGENT, CONTROLLER, WRITER = "verbena-agent", "verbena-controller", "verbena-opensm-writer"

_QUOTED = 600
_USUAL_PORT = 9464
_PORT_ANNOTATION = "verbena.dev/metrics-port"


class Components:
    """Those that the chart installs. An agent that systemd runs cannot be seen from the cluster."""

    def __init__(self, api: Api) -> None:
        self.forbidden: list[str] = []
        self._api = api
        self._pods: list[Json] = []
        self._agents: dict[str, Json] = {}
        self._controllers: list[Json] = []
        self._daemon_sets: list[Json] = []

    @classmethod
    async def of(cls, api: Api) -> Self:
        found = cls(api)
        found._pods = await found._list(POD, f"{NAME_LABEL} in ({AGENT},{CONTROLLER},{WRITER})")
        owned = await found._list(DEPLOYMENT, "app.kubernetes.io/part-of=verbena")
        found._controllers = [each for each in owned if each["metadata"]["name"] == CONTROLLER]
        agents = (pod for pod in found._named(AGENT) if pod["spec"].get("nodeName"))
        # In a rollout a node has two, and the one that is ready serves it.
        found._agents = {pod["spec"]["nodeName"]: pod for pod in sorted(agents, key=is_ready)}
        return found

    async def find_daemon_sets(self) -> None:
        """For `agents_missing`."""
        owned = await self._list(DAEMON_SET, "app.kubernetes.io/part-of=verbena")
        self._daemon_sets = [each for each in owned if each["metadata"]["name"] == AGENT]

    def agents(self) -> dict[str, Json]:
        """By node."""
        return self._agents

    def problems(self) -> list[Finding]:
        return [*self.agents_down(), *self.controller_down(), *self.writers_down()]

    def writers_down(self) -> list[Finding]:
        return list(_grouped("writer-down", "opensm writer", self._named(WRITER)))

    def agents_down(self, nodes: set[str] | None = None) -> list[Finding]:
        pods = [pod for node, pod in self.agents().items() if nodes is None or node in nodes]
        return list(_grouped("agent-down", "agent", pods))

    def controller_down(self) -> list[Finding]:
        return [found for each in self._controllers for found in self._controller_down(each)]

    def agents_missing(self) -> list[Finding]:
        """Where there is no pod whose state could be told."""
        wanted = sum(
            s.get("status", {}).get("desiredNumberScheduled", 0) for s in self._daemon_sets
        )
        if not self._agents and not wanted:
            message = "No agent runs in this cluster, at least none that the chart installed."
            fix = "Install the chart, or check its agent.nodes and agent.nodeSelector."
        elif wanted > len(self._agents):
            message = f"{wanted} nodes should have an agent, and only {len(self._agents)} have."
            namespace = self._daemon_sets[0]["metadata"]["namespace"]
            fix = f"Run {command('kubectl', '-n', namespace, 'describe', 'daemonset', AGENT)}."
        else:
            return []
        return [Finding("agent-down", "error", AGENT, message, fix)]

    def controller_replicas(self) -> tuple[int, int] | None:
        """Those that are ready, and those that are wanted."""
        wanted = sum(each["spec"].get("replicas", 1) for each in self._controllers)
        return (sum(map(is_ready, self._named(CONTROLLER))), wanted) if self._controllers else None

    def others(self) -> list[Json]:
        """The pods that are not agents."""
        return [*self._named(CONTROLLER), *self._named(WRITER)]

    def route(self, node: str, route: str) -> str:
        """Where the API server passes a request on to the node's agent."""
        pod = self._agents[node]
        ports = [port for each in pod["spec"]["containers"] for port in each.get("ports", ())]
        noted = pod["metadata"].get("annotations", {}).get(_PORT_ANNOTATION, "")
        port = ports[0]["containerPort"] if ports else noted if noted.isdecimal() else _USUAL_PORT
        path = POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"])
        return f"{path}:{port}/proxy{route}"

    async def health(self, node: str) -> NodeHealth | None:
        """The agent's own view of its pools, if it answers and this account may ask."""
        if node not in self.agents():
            return None
        try:
            reply = await self._api.read(self.route(node, ROUTE))
            return msgspec.json.decode(reply, type=NodeHealth)
        except (ApiError, msgspec.DecodeError) as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN:
                self.forbidden.append("the agents' reasons (pods/proxy)")
            return None

    def _controller_down(self, deployment: Json) -> Iterator[Finding]:
        namespace = deployment["metadata"]["namespace"]
        pods = [pod for pod in self._named(CONTROLLER) if pod["metadata"]["namespace"] == namespace]
        if any(map(is_ready, pods)):
            return
        scope = "kubectl", "-n", namespace
        if pods:
            state, said = trouble(pods[0])
            cause = f"Its pod {state}." + (f" Its last message: {said}" if said else "")
            fix = _look_at(pods[0])
        elif deployment["spec"].get("replicas") == 0:
            cause = "Its Deployment is scaled to 0."
            fix = f"Run {command(*scope, 'scale', 'deployment', CONTROLLER, '--replicas=2')}."
        else:
            conditions = deployment.get("status", {}).get("conditions", ())
            said = " ".join(c["message"] for c in conditions if c["type"] == "ReplicaFailure")
            cause = f"It has no pod. {said}".strip()
            fix = f"Run {command(*scope, 'describe', 'deployment', CONTROLLER)}."
        message = f"No replica of the controller is ready. {_work_undone(deployment)} {cause}"
        yield Finding("controller-down", "error", f"{namespace}/{CONTROLLER}", message, fix)

    def _named(self, name: str) -> list[Json]:
        pods = (pod for pod in self._pods if pod["metadata"]["labels"].get(NAME_LABEL) == name)
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    async def _list(self, kind: Kind, labels: str) -> list[Json]:
        try:
            return await self._api.list(kind.path(), Json, {"labelSelector": labels})
        except ApiError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            if error.status == HTTPStatus.FORBIDDEN:
                self.forbidden.append(f"Verbena's {kind.plural}")
            return []


def is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def is_running(pod: Json) -> bool:
    """A pod in a crash loop has the phase Running too, but no container to run a command in."""
    states = pod.get("status", {}).get("containerStatuses", ())
    return any("running" in each.get("state", {}) for each in states)


def trouble(pod: Json) -> tuple[str, str]:
    """What a pod that is not ready is doing, and its last message."""
    status = pod.get("status", {})
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state = each.get("state", {})
        ended = state.get("terminated") or each.get("lastState", {}).get("terminated") or {}
        if ended.get("exitCode") and not each.get("ready"):
            said = _last_words(ended.get("message", "")) or f"{ended.get('reason', 'none')}."
            return f"is in a crash loop, with exit status {ended['exitCode']}", said
        if (waiting := state.get("waiting", {})).get("message"):
            return f"cannot start ({waiting.get('reason')})", sentence(waiting["message"][:_QUOTED])
    unmet = (c.get("message") for c in status.get("conditions", ()) if c["type"] == "PodScheduled")
    if said := next(filter(None, unmet), ""):
        return "cannot be scheduled", sentence(said[:_QUOTED])
    return "is running, but is not ready" if status.get("phase") == "Running" else "is starting", ""


def _last_words(log: str) -> str:
    """The last error, from the end of a log in which records and plain lines are mixed."""
    lines: list[str] = []
    for line in log.splitlines():
        try:
            record = json.loads(line)
            if record["level"] == "error":
                lines = [sentence(str(record["event"]))]
        except (ValueError, TypeError, KeyError, RecursionError):
            lines = [line] if line.startswith(("error [", "Error: ")) else [*lines, line]
    text = " ".join(" ".join(lines).split())
    return sentence(text[:_QUOTED] if text.lower().startswith("error") else text[-_QUOTED:])


def _grouped(code: str, part: str, pods: list[Json]) -> Iterator[Finding]:
    alike: dict[tuple[str, str], list[Json]] = {}
    for pod in pods:
        if not is_ready(pod):
            alike.setdefault(trouble(pod), []).append(pod)
    for (state, said), group in alike.items():
        nodes = listing(pod["spec"].get("nodeName", "a node") for pod in group)
        message = f"The {part} on {nodes} {state}." + (f" Its last message: {said}" if said else "")
        yield Finding(code, "error", nodes, message, _look_at(group[0]))


def _look_at(pod: Json) -> str:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    logs = command("kubectl", "-n", namespace, "logs", name, "--all-containers")
    return f"Mend what it says. For its whole log, run {logs}."


def _work_undone(deployment: Json) -> str:
    """What a controller with this Deployment's flags would be doing."""
    containers = deployment["spec"]["template"]["spec"]["containers"]
    flags = {flag for each in containers for flag in each.get("args", ())}
    effects = []
    if "--no-guids" not in flags:
        effects.append("Pods that select networks are refused, and partitions are not joined.")
    if "--placement" in flags:
        effects.append("New pods that opt in to placement are refused, and no job is placed.")
    return " ".join(effects)
