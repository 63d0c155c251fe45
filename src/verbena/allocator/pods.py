"""Pods, and the checks on a node that have nothing to do with devices."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from verbena.allocator.nodes import LabelSelector, Node, NodeSelector, Toleration, Wire, untolerated
from verbena.allocator.objects import Namespace, Value


class AffinityTerm(Wire, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class ClaimUse(Value, frozen=True, kw_only=True):
    name: str
    claim: str | None = None
    template: str | None = None


class Placing(Value, frozen=True, kw_only=True, cache_hash=True):
    """Where a pod may go, whatever else runs there."""

    node: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    affinity: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()

    def objection(self, node: Node) -> str | None:
        unknown = ", or its labels are unknown: no Node object was given" if node.inferred else ""
        if self.node and self.node != node.name:
            return f"the pod names the node {self.node}"
        if lacking := [
            f"{key}={value}" for key, value in self.labels if node.labels.get(key) != value
        ]:
            return f"the node lacks {lacking[0]} of the pod's nodeSelector{unknown}"
        if self.affinity and not self.affinity.matches(node):
            return f"the node does not match the pod's node affinity{unknown}"
        if not self.node and (taint := untolerated(node.taints, self.tolerations)):
            return f"the pod does not tolerate the node's taint {taint}"
        return None


class Membership(Value, frozen=True, kw_only=True):
    """Of a pod in a job that is placed as a whole."""

    job: str  # Such as "JobSet team/train"
    size: int | None = None  # Unless the workload says
    same: str | None = None  # The attribute in which its pods' devices must agree
    topology: str | None = None  # The node label that names a leaf switch


class Pod(Value, frozen=True, kw_only=True):
    namespace: str
    name: str
    claims: tuple[ClaimUse, ...] = ()
    placing: Placing = Placing()
    labels: dict[str, str] = {}
    attracted: tuple[AffinityTerm, ...] = ()
    repelled: tuple[AffinityTerm, ...] = ()
    placed: bool = False  # It is on `placing.node` already.
    on_every_node: bool = False  # A DaemonSet's
    requests: tuple[tuple[str, int], ...] = ()  # By resource, in billionths
    workload: str | None = None  # Such as "Job team/train"
    membership: Membership | None = None


def distinct_terms(pods: Iterable[Pod]) -> list[tuple[AffinityTerm, Pod]]:
    """Each with a pod that has it. What a term selects also depends on that pod's namespace."""
    terms = {
        (msgspec.json.encode(term), pod.namespace): (term, pod)
        for pod in pods
        for term in (*pod.attracted, *pod.repelled)
    }
    return list(terms.values())


class Neighbours(msgspec.Struct):
    """The pods that are on nodes, for required pod affinity and anti-affinity."""

    namespaces: Mapping[str, Namespace]
    pods: list[tuple[Pod, Node]] = []
    repelling: list[tuple[Pod, Node]] = []

    def add(self, pod: Pod, node: Node) -> None:
        self.pods.append((pod, node))
        if pod.repelled:
            self.repelling.append((pod, node))

    def remove_last(self) -> None:
        if self.pods.pop()[0].repelled:
            self.repelling.pop()

    def copy(self) -> "Neighbours":
        return Neighbours(self.namespaces, list(self.pods), list(self.repelling))

    def concerning(self, pods: Sequence[Pod]) -> "Neighbours":
        """A copy with just those that attract or repel one of the pods."""
        terms = distinct_terms(pods)
        found = Neighbours(self.namespaces)
        for other, node in self.pods if terms else self.repelling:
            is_sought = any(self.selects(term, owner, other) for term, owner in terms)
            if is_sought or any(self.selects_any(term, other, pods) for term in other.repelled):
                found.add(other, node)
        return found

    def clash(self, one: Pod, other: Pod, node: Node) -> bool:
        """Whether anti-affinity keeps the two from sharing the node."""
        return any(
            term.topology_key in node.labels and self.selects(term, owner, pod)
            for owner, pod in ((one, other), (other, one))
            for term in owner.repelled
        )

    def selects_any(self, term: AffinityTerm, owner: Pod, pods: Sequence[Pod]) -> bool:
        return any(self.selects(term, owner, pod) for pod in pods)

    def objections(self, pod: Pod, nodes: Sequence[Node]) -> dict[str, str]:
        found = {}
        barred = {
            (term.topology_key, node.labels.get(term.topology_key))
            for other, node in self.repelling
            for term in other.repelled
            if self.selects(term, other, pod)
        }
        for term in pod.repelled:
            barred |= {(term.topology_key, value) for value in self._places(term, pod)}
        for node in nodes if barred else ():
            if not barred.isdisjoint(node.labels.items()):
                found[node.name] = "pod anti-affinity keeps the pod away"
        for term in pod.attracted:
            places = self._places(term, pod)
            # The first pod of a group that seeks its own kind may go anywhere.
            first = not places and self.selects(term, pod, pod)
            for node in nodes:
                value = node.labels.get(term.topology_key)
                if value is None or not (first or value in places):
                    found[node.name] = "no pod that its affinity asks for is near"
        return found

    def _places(self, term: AffinityTerm, owner: Pod) -> set[str | None]:
        return {
            n.labels.get(term.topology_key) for p, n in self.pods if self.selects(term, owner, p)
        }

    def selects(self, term: AffinityTerm, owner: Pod, pod: Pod) -> bool:
        if term.namespace_selector is None:
            inside = pod.namespace in (term.namespaces or (owner.namespace,))
        else:
            known = self.namespaces.get(pod.namespace)
            labels = known.labels if known else {"kubernetes.io/metadata.name": pod.namespace}
            inside = pod.namespace in term.namespaces or term.namespace_selector.matches(labels)
        return (
            inside and term.label_selector is not None and term.label_selector.matches(pod.labels)
        )
