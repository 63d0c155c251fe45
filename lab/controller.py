"""Controllers in the cluster lab, under the accounts and admission rules of the chart."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import httpx2
import yaml

from lab import manifests, product
from lab.balancer import Balancer
from lab.client import Client, Refused
from lab.instance import Instance
from lab.manifests import Object
from lab.processes import Process, tail
from lab.waiting import wait_for

PODS = "/api/v1/namespaces/default/pods"
NETWORKS = "/apis/k8s.cni.cncf.io/v1/namespaces/default/network-attachment-definitions"
STATE = "/api/v1/namespaces/verbena/configmaps"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/verbena/leases"
SELECTION = "k8s.v1.cni.cncf.io/networks"
VERBENA = Path(sys.executable).with_name("verbena")

GUIDS = {"enabled": True, "backend": "opensm", "claims": True}

_PORTS = (9443, 9444)


class Controllers:
    """Inside the block, this thread is on the lab's network and the webhook is in force."""

    def __init__(self, cluster: Instance, *, balanced: bool = True, values: Object = GUIDS) -> None:
        """Unless `balanced`, there is one replica, which listens at the Service's address.

        `values` are the chart's under `controller`.
        """
        self._values = values
        self.cluster = cluster
        self.replicas: dict[int, Process] = {}
        self._balanced = balanced
        self._others: list[Process] = []
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        cluster, kubectl = self.cluster, self.cluster.kubectl
        # Helm may have to be downloaded, and the lab's network has no route out.
        templates = ["controller-rights.yaml", "admission.yaml"]
        templates += ["placement.yaml"] if self._values.get("placement") else []
        objects = product.rendered({"config": "unused", "controller": self._values}, *templates)
        with self._stack as stack:
            stack.enter_context(cluster.namespaces.network())
            self.api = Client(cluster.control_plane)
            stack.callback(self.api.http.close)
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "verbena"}}
            kubectl.apply(manifests.NETWORK_CRD, namespace)
            kubectl.apply(*objects)
            stack.callback(kubectl, "delete", "-f", "-", stdin=yaml.safe_dump_all(objects))
            service = self.api("GET", "/api/v1/namespaces/verbena/services/verbena-controller")
            self.address = service["spec"]["clusterIP"]
            cluster.namespaces.run("ip", "address", "replace", self.address, "dev", "lo")
            if self._balanced:
                replicas = [("127.0.0.1", port) for port in _PORTS]
                stack.callback(Balancer((self.address, 443), lambda: replicas).close)
            stack.callback(self.reset)
            accounts = (o["metadata"]["name"] for o in objects if o["kind"] == "ServiceAccount")
            names = [account.removeprefix("verbena-") for account in accounts]
            self._kubeconfigs = {name: self._kubeconfig(name) for name in names}
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def reset(self) -> None:
        for process in (*self.replicas.values(), *self._others):
            process.kill()
        self.replicas, self._others = {}, []
        for path in (PODS, NETWORKS, STATE, LEASES, "/api/v1/namespaces/default/events"):
            self.api("DELETE", path, {"gracePeriodSeconds": 0})

    def start(
        self,
        *flags: object,
        replica: int = 0,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Process:
        address = f":{_PORTS[replica]}" if self._balanced else f"{self.address}:443"
        own = (f"--webhook-address={address}", f"--metrics-address=:{9100 + replica}", "--lease=3")
        self.replicas[replica] = process = self._spawn("controller", *own, *flags, env=env)
        if wait:
            self.wait_ready(replica)
        return process

    def wait_ready(self, replica: int = 0) -> None:
        def ready() -> bool:
            process = self.replicas[replica]
            assert self.endpoint("readyz", replica) == "ok\n", tail(process.log)
            return True

        wait_for(ready, 60, "the controller", interval=0.05)

    def endpoint(self, name: str, replica: int = 0) -> str:
        try:
            return self.api.http.get(f"http://127.0.0.1:{9100 + replica}/{name}").text
        except httpx2.TransportError:
            return ""

    def start_writer(self, name: str, *flags: object) -> Process:
        self._others.append(self._spawn("opensm-writer", f"--name={name}", *flags))
        return self._others[-1]

    def network(self, name: str, **keys: object) -> None:
        """Create or replace an ib-sriov network."""
        network = manifests.network(name, {"cniVersion": "1.0.0", "type": "ib-sriov", **keys})
        try:
            self.api("POST", NETWORKS, network)
        except Refused:
            self.api("PATCH", f"{NETWORKS}/{name}", network)

    def _spawn(self, command: str, *flags: object, env: Mapping[str, str] | None = None) -> Process:
        kubeconfig = f"--kubeconfig={self._kubeconfigs[command]}"
        return self.cluster.namespaces.spawn(
            VERBENA, command, kubeconfig, *map(str, flags), env=env
        )

    def _kubeconfig(self, account: str) -> Path:
        plane = self.cluster.control_plane
        path = f"/api/v1/namespaces/verbena/serviceaccounts/verbena-{account}/token"
        config = yaml.safe_load(plane.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = self.api("POST", path, {"spec": {}})["status"][
            "token"
        ]
        file = plane.folder / f"{account}.kubeconfig"
        file.write_text(yaml.safe_dump(config))
        return file


def pod(name: str, networks: str | None, **spec: object) -> Object:
    """One that nobody schedules, since the node has no Multus and no adapter."""
    annotations = {} if networks is None else {SELECTION: networks}
    return manifests.pod(name, annotations=annotations, schedulerName="nobody", **spec)  # type: ignore[arg-type]
