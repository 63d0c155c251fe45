"""The chart, installed by Helm in a lab. Small proxies stand in for kube-proxy."""

import contextlib
import json

from lab import manifests, product
from lab.balancer import Balancer
from lab.client import Client
from lab.controller import NETWORKS
from lab.controlplane import API_SERVICE
from lab.waiting import wait_for

AGENT, CONTROLLER = "verbena-agent", "verbena-controller"
_SCOPED = "validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles"


class Release(contextlib.ExitStack):
    def __init__(self, lab, *, shared=True):
        """A lab that is `shared` with other tests is cleaned afterwards."""
        super().__init__()
        self.lab, self.kubectl = lab, lab.kubectl
        self.enter_context(lab.namespaces.network())
        self.api = Client(lab.control_plane)
        self.callback(self.api.http.close)
        self.kubectl.apply(manifests.NETWORK_CRD)
        self._proxy(API_SERVICE, lambda: [(lab.control_plane.address, 6443)])
        if shared:
            self.callback(self._remove)

    def helm(self, *arguments, values=None, check=True):
        words = product.helm(), "--namespace=verbena", *arguments
        flags = ["--timeout=120s", *(["--values=-"] if values else [])]
        done = self.lab.namespaces.run(
            *words, *flags, stdin=json.dumps(values), check=False, timeout=400
        )
        assert not (check and done.returncode), done.stderr + self._state()
        return done

    def install(self, values, *flags, chart=product.CHART):
        self.helm("install", "verbena", chart, "--create-namespace", *flags, values=values)
        self.proxy_webhook(values)

    def apply_template(self, values):
        """As `helm template | kubectl apply`."""
        words = product.helm(), "template", "verbena", product.CHART, "--namespace=verbena"
        text = self.lab.namespaces.run(*words, "--values=-", stdin=json.dumps(values)).stdout
        self.kubectl.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "verbena"}}
        )
        self.kubectl("apply", "-f", "-", stdin=text)
        self.callback(self.kubectl, "delete", "-f", "-", stdin=text)
        self.callback(self.kubectl.delete, "pods", "--all")
        self.proxy_webhook(values)

    def proxy_webhook(self, values):
        if any(map(values.get("controller", {}).get, ("enabled", "placement"))):
            service = self.kubectl.get("-n", "verbena", "service", CONTROLLER)["spec"]
            port = service["ports"][0]["targetPort"]
            self._proxy(
                service["clusterIP"],
                lambda: [
                    (p["status"]["podIP"], port) for p in self.pods(CONTROLLER) if is_ready(p)
                ],
            )

    def pods(self, name):
        selector = f"app.kubernetes.io/name={name}"
        return self.api("GET", "/api/v1/namespaces/verbena/pods", labelSelector=selector)["items"]

    def ready(self, name, timeout=90):
        def found():
            pods = self.pods(name)
            assert pods and all(map(is_ready, pods)), self.logs(name)
            return pods

        return wait_for(found, timeout, f"{name} to be ready", interval=0.5)

    def logs(self, name):
        selector = f"--selector=app.kubernetes.io/name={name}"
        return self.kubectl("logs", "-n", "verbena", selector, "--tail=200", check=False).stdout

    def leftovers(self):
        kinds = f"{_SCOPED},clusterrolebindings,mutatingwebhookconfigurations,deviceclasses"
        ours = "--selector=app.kubernetes.io/part-of=verbena"
        queries = (kinds, ours), ("resourceslices",), ("all,roles,rolebindings", "-n", "verbena")
        return [
            name for q in queries for name in self.kubectl("get", *q, "-o", "name").stdout.split()
        ]

    def _state(self):
        events = self.kubectl("get", "-n", "verbena", "pods,events").stdout
        return "\n".join(["", events, self.logs(AGENT), self.logs(CONTROLLER)])

    def _proxy(self, address, endpoints):
        self.lab.namespaces.run("ip", "address", "replace", address, "dev", "lo")
        self.callback(Balancer((address, 443), endpoints).close)

    def _remove(self):
        self.kubectl("delete", "pods", "--all", timeout=180)  # While the agent runs
        self.helm("uninstall", "verbena", "--no-hooks", "--ignore-not-found")
        self.kubectl.delete("resourceclaims,resourceslices", "--all")
        self.api.http.delete(NETWORKS)
        self.kubectl.delete("configmaps,leases,jobs", "--all", "-n", "verbena")
        self.kubectl("label", "node", "lab", "verbena.dev/agent-")


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def containers(kubectl, *pods):
    """What differs once a pod's container has restarted."""
    statuses = (kubectl.get("pod", pod)["status"]["containerStatuses"][0] for pod in pods)
    return [(each["containerID"], each["restartCount"], each["state"]) for each in statuses]
