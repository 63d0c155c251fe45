"""A pod: its networks, its requests, and what RDMA needs of its containers."""

from collections import Counter
from collections.abc import Iterator, Mapping

from verbena.doctor import remedies
from verbena.doctor.check.networks import Network, similar
from verbena.doctor.check.objects import RESOURCE_NAME, Container, Objects, Placed, PodSpec
from verbena.findings import Finding, nearest
from verbena.networks import selection
from verbena.pools.spec import PoolSpec

_ANNOTATION = "metadata", "annotations", selection.NETWORKS
_RDMA_WORDS = ("rdma", "hca", "roce", "infiniband", "mlnx", "efa")


class Pods:
    def __init__(
        self, objects: Objects, networks: Mapping[str, Network], pools: Mapping[str, PoolSpec]
    ) -> None:
        self._objects = objects
        self._networks = networks
        self._pools = pools
        self._guesses: dict[str, str | None] = {}

    def check(self, pod: Placed, spec: PodSpec) -> Iterator[Finding]:
        try:
            text = str(pod.annotations.get(selection.NETWORKS, ""))
            selected = selection.parse(selection.NETWORKS, text, pod.source.namespace)
        except selection.SelectionError as error:
            fix = "Write names with commas between them, or a JSON list."
            yield pod.finding(
                "bad-annotation", "error", f"Multus cannot read it: {error}.", fix, *_ANNOTATION
            )
            selected = []
        used = [self._networks[each.network] for each in selected if each.network in self._networks]
        for key in dict.fromkeys(each.network for each in selected):
            if key not in self._networks:
                yield from self._missing(pod, key)
        if not spec.resource_claims:  # Multus may take the devices from those.
            yield from self._requests(pod, spec, used)
        rdma = {n.resource for n in used if {"ib-sriov", "rdma"} & {*n.types}}
        for index, container in enumerate(spec.containers):
            own = [name for name in container.devices if name in rdma or self._is_rdma(name)]
            yield from self._memlock(pod, spec, container, index, own)
            yield from self._variables(pod, container, index, bool(own or used))

    def _missing(self, pod: Placed, key: str) -> Iterator[Finding]:
        if not self._networks and not self._objects.live:
            return
        namespace, _, name = key.partition("/")
        if key not in self._guesses:
            same = (each for each in self._networks if each.partition("/")[2] == name)
            near = [
                each.partition("/")[2]
                for each in self._networks
                if each.startswith(f"{namespace}/")
            ]
            self._guesses[key] = next(same, None) or nearest(name[:253], near[:500], 0.8)
        guess, live = self._guesses[key], self._objects.live
        message = (
            f"It selects the network {key}, which "
            f"{'does not exist' if live else 'is not among these objects'}."
        )
        fix = (
            f"Select {guess}, or create {name}."
            if guess
            else f"Create a NetworkAttachmentDefinition {name} in {namespace}."
        )
        yield pod.finding(
            "nad-missing", "error" if guess or live else "warning", message, fix, *_ANNOTATION
        )

    def _requests(self, pod: Placed, spec: PodSpec, used: list[Network]) -> Iterator[Finding]:
        have: Counter[str] = Counter()
        for container in spec.containers:
            have.update(container.devices)
        needed = Counter(
            network.resource for network in used if network.vf_plugin and network.resource
        )
        at = "spec", "containers", 0, "resources"
        for resource, count in needed.items():
            if have[resource] >= count:
                continue
            others = set(have) - set(needed)
            other = similar(resource, others) or next((n for n in others if n in self._pools), None)
            fix = f"Add `{resource}: {count}` to a container's resources.limits."
            if other and not have[resource]:
                if other in self._pools and resource not in self._pools:
                    fix = f"Set the network's {RESOURCE_NAME} to {other}."
                message = (
                    f"Its network needs {resource}, but it requests {other}, so the plugin gets "
                    "no device."
                )
                yield pod.finding("resource-mismatch", "error", message, fix, *at)
                continue
            message = (
                f"It has {count} attachments that each need one {resource}, and requests "
                f"{have[resource]}."
            )
            # With no request at all, network-resources-injector may be meant to add them.
            stored = pod.source.kind == "Pod" and "uid" in pod.source.metadata
            yield pod.finding(
                "too-few-devices",
                "error" if have[resource] or stored else "warning",
                message,
                fix,
                *at,
            )

    def _is_rdma(self, resource: str) -> bool:
        if pool := self._pools.get(resource):
            return pool.shared or any(selector.is_rdma for selector in pool.selectors)
        return any(word in resource.lower() for word in _RDMA_WORDS)

    def _memlock(
        self, pod: Placed, spec: PodSpec, container: Container, index: int, rdma: list[str]
    ) -> Iterator[Finding]:
        own, common = container.security_context, spec.security_context
        user = common.run_as_user if own.run_as_user is None else own.run_as_user
        non_root = bool(user or own.run_as_non_root or common.run_as_non_root)
        asks = bool({"IPC_LOCK", "CAP_IPC_LOCK", "ALL"} & {*own.capabilities.add})
        if any(self._pools[name].memlock for name in container.devices if name in self._pools):
            return
        at = "spec", "containers", index
        if non_root and (asks or rdma):
            who = f"user {user}" if user else "a user other than root"
            message = (
                f"Container {container.name} runs as {who}, for whom IPC_LOCK has no effect, so "
                "RDMA has only the runtime's locked-memory limit."
            )
            yield pod.finding("memlock", "warning", message, remedies.MEMLOCK, *at)
        elif rdma and not (asks or own.privileged):
            message = (
                f"Container {container.name} uses {rdma[0]}, and has only the runtime's "
                "locked-memory limit, which is often 8 MiB."
            )
            yield pod.finding(
                "memlock",
                "warning",
                message,
                f"{remedies.MEMLOCK} For root, adding the capability IPC_LOCK also works.",
                *at,
            )

    def _variables(
        self, pod: Placed, container: Container, index: int, has_rdma: bool
    ) -> Iterator[Finding]:
        for number, variable in enumerate(container.env):
            at, value = ("spec", "containers", index, "env", number), str(variable.value)
            if variable.name == "NCCL_IB_GID_INDEX" and value.isdecimal():
                message = (
                    f"NCCL_IB_GID_INDEX is fixed at {value}, but the right index can differ from "
                    "pod to pod."
                )
                yield pod.finding(
                    "gid-mismatch",
                    "warning",
                    message,
                    "Remove it; NCCL 2.21 and later choose by themselves.",
                    *at,
                )
            if variable.name != "NCCL_IB_HCA":
                continue
            if "=" not in value[:2] and any(
                name.partition(":")[0][-1:].isdecimal() for name in value.split(",")
            ):
                exact = f"^={value[1:]}" if value[:1] == "^" else f"={value}"
                message = "NCCL_IB_HCA matches by prefix, so mlx5_1 would also take mlx5_10."
                yield pod.finding("hca-prefix", "warning", message, f'Set it to "{exact}".', *at)
            others = [name for name in container.devices if "gpu" not in name.lower()]
            if not (
                has_rdma
                or others
                or container.resources.claims
                or container.security_context.privileged
            ):
                message = (
                    f"Container {container.name} sets NCCL_IB_HCA but requests no RDMA resource, "
                    "so it has no device node to open, and NCCL will use TCP."
                )
                yield pod.finding(
                    "no-device", "warning", message, "Request a resource of an RDMA pool.", *at
                )
