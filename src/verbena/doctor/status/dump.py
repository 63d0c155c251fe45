"""What a bug report needs besides the status: configs, logs, and snapshots of nodes."""

import asyncio
from collections.abc import Callable, Iterator, Sequence

import msgspec

from verbena import threads
from verbena.doctor.components import Components, is_running
from verbena.doctor.node_access import Nodes
from verbena.doctor.snapshot import Tree
from verbena.doctor.status.archive import Archive
from verbena.doctor.status.verdict import Verdict
from verbena.findings import Finding, InputError
from verbena.kube.api import Api, ApiError
from verbena.kube.kubectl import Kubectl
from verbena.kube.objects import CONFIG_MAP, POD, Json
from verbena.wording import sentence

MOST_NODES = 20
_LOG = "tailLines=5000&limitBytes=4194304"


def chosen_nodes(verdict: Verdict) -> list[str]:
    """Those with findings, and one sound node of each kind to compare them with."""
    troubled = verdict.troubled
    sound = (sorted(group.keys() - set(troubled))[:1] for group in verdict.groups)
    samples = [node for each in sound for node in each][: MOST_NODES // 4]
    return troubled[: MOST_NODES - len(samples)] + samples


class Dump:
    """What cannot be had is left out, and becomes one of `findings`."""

    def __init__(
        self, api: Api, components: Components, kubectl: Kubectl, archive: Archive
    ) -> None:
        self.findings: list[Finding] = []
        self._api = api
        self._components = components
        self._nodes = Nodes(kubectl, components, None, api.namespace)
        self._archive = archive

    async def add(self, nodes: Sequence[str], progress: Callable[[str], None]) -> None:
        agents = self._components.agents()
        for namespace, name, key in sorted({c for pod in agents.values() for c in _configs(pod)}):
            await self._config(namespace, name, key)
        for pod in self._components.others():
            await self._logs(pod)
        progress(f"Taking snapshots of {len(nodes)} nodes...")
        await asyncio.gather(*(self._node(node, agents[node]) for node in nodes))

    async def _node(self, node: str, pod: Json) -> None:
        await self._logs(pod)
        arguments = pod["spec"]["containers"][0].get("args", ())
        self._archive.add_text(["arguments", f"{node}.txt"], "".join(f"{a}\n" for a in arguments))
        if not is_running(pod):
            self._left_out(f"the snapshot of {node}", "its agent does not run")
            return
        try:
            words = self._nodes.command(node, "doctor", "node", "--tree")
            output = (await threads.run(self._nodes.kubectl.run, words)).stdout
        except InputError as error:
            self._left_out(f"the snapshot of {node}", error.findings[0].message)
            return
        try:
            tree = msgspec.json.decode(output[output.find("{") :], type=Tree)
        except msgspec.DecodeError:
            self._left_out(f"the snapshot of {node}", output[-300:])
        else:
            self._archive.add_tree(["nodes", node], tree)

    async def _config(self, namespace: str, name: str, key: str) -> None:
        try:
            found = await self._api.get(CONFIG_MAP.path(namespace, name), Json) or {}
            self._archive.add_text(["configs", f"{name}_{key}"], found["data"][key])
        except ApiError as error:
            self._left_out(f"the config {name}", str(error))
        except KeyError:
            self._left_out(f"the config {name}", f"there is no such ConfigMap with the key {key}")

    async def _logs(self, pod: Json) -> None:
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        title = "_".join(filter(None, (pod["spec"].get("nodeName"), name)))
        for container in pod.get("status", {}).get("containerStatuses", ())[:1]:
            path = f"{POD.path(namespace, name)}/log?container={container['name']}&{_LOG}"
            wanted = {"": ""}
            if container["restartCount"]:
                wanted[".previous"] = "&previous=true"
            for suffix, query in wanted.items():
                try:
                    text = (await self._api.read(path + query)).decode(errors="replace")
                    self._archive.add_text(["logs", f"{title}{suffix}.log"], text)
                except ApiError as error:
                    self._left_out(f"a log of {name}", str(error))

    def _left_out(self, what: str, cause: str) -> None:
        message = f"The dump lacks {what}. {sentence(cause)}"
        fix = "It needs kubectl, and the rights to read ConfigMaps and logs and to exec in pods."
        self.findings.append(Finding("skipped", "warning", "dump", message, fix))


def _configs(agent: Json) -> Iterator[tuple[str, str, str]]:
    """Only the keys that the agent mounts, since a ConfigMap may hold more than pools."""
    for volume in agent["spec"].get("volumes", ()):
        sources = (
            volume.get("projected", {}).get("sources", ()) if volume["name"] == "pools" else ()
        )
        for config_map in (each["configMap"] for each in sources if "configMap" in each):
            for item in config_map.get("items", ()):
                yield agent["metadata"]["namespace"], config_map["name"], item["key"]
