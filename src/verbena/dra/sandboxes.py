"""Attaching claims' devices when a container is created, and releasing them. Calls block."""

import contextlib
import json
import time
from collections.abc import Callable, Container, Mapping
from concurrent.futures import wait

from msgspec.structs import replace

from verbena import addresses, threads
from verbena.addresses import config as address_configs
from verbena.attach import kinds
from verbena.attach.attacher import Attacher, Request
from verbena.attach.kernel import Kernel, doing
from verbena.attach.kinds import guid as guid_kind
from verbena.attach.locks import NamedLocks
from verbena.attach.record import Owner
from verbena.attach.store import AttachmentStore, Entry
from verbena.cnierror import CniError, Code
from verbena.dra import rendering
from verbena.dra.claims import Claims
from verbena.dra.links import Links
from verbena.dra.record import Item, Link, Network, Prepared
from verbena.ipam import Delegate, Ipam
from verbena.linux.netns import Namespace
from verbena.networks.keys import Keys
from verbena.networks.plan import Plan

_TAKEOVER_SECONDS = 20.0  # For a dead sandbox's devices to return to the host


class Sandboxes:
    def __init__(
        self,
        claims: Claims,
        kernel: Kernel,
        store: AttachmentStore,
        attacher: Attacher,
        ipam: Ipam,
        cni_path: str,
    ) -> None:
        self._claims = claims
        self._kernel = kernel
        self._store = store
        self._attacher = attacher
        self._ipam = ipam
        self._cni_path = cni_path
        self._links = Links(claims, kernel, store)
        self._locks = NamedLocks()

    def hook(self, asked: Mapping[str, str], sandbox: Namespace | None) -> None:
        """Raises CniError, and then the container does not start."""
        uid, device = asked.get("claim", ""), asked.get("device", "")
        with self._locks.hold(f"claim {uid}"), doing(f"attach {device[:64]}"):
            claim, item, network = self._prepared(uid, device)
            if sandbox is None:
                raise CniError(Code.FAILED, "the container's network namespace cannot be opened")
            self._ensure_attached(claim, item, network, sandbox, asked.get("netns", ""))
        nodes = {
            path
            for offer in rendering.offers_of(item, self._claims.pools)
            for path in offer.grant.nodes
        }
        if nodes != set(filter(None, asked.get("nodes", "").split(","))):
            message = f"{device} was renumbered, and this container has its old device nodes"
            raise CniError(Code.FAILED, f"{message}; a restarted container gets the new ones")

    def attach_children(self, variables: Container[str], sandbox: Namespace) -> None:
        """Before its hooks would, so that the container with these variables learns its GID."""
        with contextlib.suppress(CniError):  # The hook tries again, and fails the container.
            for seen, wanted in list(self._claims.items_in(variables)):
                if wanted.network and wanted.network.plan.adapter:
                    with self._locks.hold(f"claim {seen.uid}"), doing(f"attach {wanted.device}"):
                        claim, item, network = self._prepared(seen.uid, wanted.device)
                        if not (item.link and item.link.sandbox == sandbox.identity):
                            self._ensure_attached(claim, item, network, sandbox, "")

    def give_guids(self, uid: str, guids: Mapping[str, str]) -> None:
        """To the claim's VFs, which are still on the host. Raises CniError."""
        with self._locks.hold(f"claim {uid}"):
            for device, guid in guids.items():
                with doing(f"give {device} its GUID"):
                    self._give_guid(*self._prepared(uid, device)[:2], guid)

    def with_guids(self) -> set[str]:
        """The UIDs of the claims that have a GUID on a VF."""
        owners = (entry.record.owner for entry in self._store.all() if _is_guid(entry))
        return {owner.claim for owner in owners if owner.claim}

    def release(self, uid: str, forget: Callable[[], None]) -> None:
        """`forget` runs before any other hook can. What fails here, the sweep tries again."""
        with self._locks.hold(f"claim {uid}"):
            entries = [entry for entry in self._store.all() if entry.record.owner.claim == uid]
            attached = [entry for entry in entries if not _is_guid(entry)]
            # A VF must be back on the host before it can be rebound.
            for step in (attached, list(filter(_is_guid, entries))):
                detaching = [threads.start(self._attacher.detach_device, e, None) for e in step]
                wait(detaching)
                for each in detaching:
                    each.result()
            self._attacher.await_addresses(attached)
            forget()

    def _give_guid(self, claim: Prepared, item: Item, guid: str) -> None:
        owner = Owner.of_guid(claim.uid, item.device, f"{claim.namespace}/{claim.name}")
        if entry := self._guid_entry(claim.uid, item.device):
            if entry.record.plan.vf.port_guid == guid:
                return
            self._attacher.detach_device(entry, None)  # The claim has been allocated anew.
        elif item.link and (found := self._kernel.function(item.device)) and found.netdev_in_pod:
            return  # The journal was lost while its pod ran.
        with self._kernel.host_netns() as host_netns:
            plan = guid_kind.plan(item.device, guid)
            self._attacher.attach(
                Request(owner=owner, plan=plan, sandbox=host_netns, sandbox_path="")
            )

    def _guid_entry(self, uid: str, device: str) -> Entry | None:
        """One that is in force. A reboot takes the GUID away."""
        for entry in filter(_is_guid, self._store.holding(device)):
            record = entry.record
            is_of_this_boot = record.boot_id == self._kernel.boot_id
            if entry.in_force and record.owner.claim == uid and is_of_this_boot:
                return entry
        return None

    def _prepared(self, uid: str, device: str) -> tuple[Prepared, Item, Network]:
        if claim := self._claims.prepared.get(uid):
            for item in claim.items:
                if item.device == device and item.network:
                    return claim, item, item.network
        if uid in self._claims.lost:
            message = f"the record of the claim for {device[:64]} was lost, and is not yet rebuilt"
            raise CniError(Code.TRY_AGAIN, message, "The agent's log says what it waits for.")
        raise CniError(Code.FAILED, f"no prepared claim has {device[:64]}; re-create the pod")

    def _ensure_attached(
        self, claim: Prepared, item: Item, network: Network, sandbox: Namespace, path: str
    ) -> None:
        # Another claim's device must not choose the same free name.
        with self._locks.hold(f"sandbox {sandbox.identity}"):
            found = self._links.find(claim, item, network, sandbox)
            path = self._kernel.path_of(sandbox) or path
            link = found or self._attach(claim, item, network, sandbox, path)
            link = self._links.with_gids(link, item, network, sandbox, is_new=found is None)
            if link != item.link:
                self._claims.attached(claim.uid, item.device, link)
            self._claims.write_interfaces(sandbox.identity)

    def _plan(self, item: Item, plan: Plan) -> Plan:
        """With what only the node can tell."""
        kernel = self._kernel
        if plan.adapter:
            with kernel.host_netns() as host_netns:
                return replace(plan, master=self._links.master(host_netns, plan))
        function = kernel.function(item.device)
        if (
            function
            and (function.rdma_devices or function.rdma_in_pod)
            and not function.is_userspace
        ):
            with kernel.host_netns() as host_netns:
                return replace(plan, move_rdma=host_netns.rdma.netns_mode() == "exclusive")
        return plan

    def _attach(
        self,
        claim: Prepared,
        item: Item,
        network: Network,
        sandbox: Namespace,
        path: str,
    ) -> Link:
        if network.needs_guid and not self._guid_entry(claim.uid, item.device):
            raise CniError(Code.FAILED, f"{item.device} has lost its GUID; re-create the pod")
        # What a killed agent left half done may still have the interface's name.
        for entry in self._links.entries(claim.uid, item.device):
            if not entry.in_force:
                self._attacher.detach_device(entry, sandbox)
            elif network.plan.adapter:  # No device stands in a second sandbox's way.
                self._attacher.release_if_ended(entry)
                if entry.in_force:
                    raise _attached_elsewhere(claim, item)
        interface = network.interface or next(
            name for n in range(1, 10_000) if not self._is_taken(name := f"net{n}", claim, sandbox)
        )
        pod = ", ".join(sorted(claim.pods.values())) or claim.name
        owner = Owner.of_claim(claim.uid, sandbox.identity, interface, f"{claim.namespace}/{pod}")
        request = Request(
            owner=owner,
            plan=self._plan(item, network.plan),
            sandbox=sandbox,
            sandbox_path=path,
            ipam=self._delegate(claim, network, owner, path),
            addressing=address_configs.of_network(Keys(json.loads(network.config or "{}"))),
            static=network.static,
        )
        deadline = time.monotonic() + _TAKEOVER_SECONDS
        while True:
            try:
                result = self._attacher.attach(request)
                return Link(
                    interface=interface,
                    mac=result.interfaces[0].mac,
                    addresses=tuple(ip.address for ip in result.ips),
                )
            except CniError as error:
                self._refuse_if_final(error, claim, item, deadline)
            time.sleep(0.5)

    def _refuse_if_final(
        self, error: CniError, claim: Prepared, item: Item, deadline: float
    ) -> None:
        if error.code == Code.INVALID_NETNS:
            raise CniError(error.code, f"a hostNetwork pod cannot have {item.device} attached")
        if error.code == Code.TRY_AGAIN and any(
            e.in_force for e in self._links.entries(claim.uid, item.device)
        ):
            raise _attached_elsewhere(claim, item)
        if error.code != Code.TRY_AGAIN or time.monotonic() > deadline:
            raise error

    def _is_taken(self, name: str, claim: Prepared, sandbox: Namespace) -> bool:
        """A device that is bound for DPDK has a name in the journal alone."""
        records = (entry.record for entry in self._store.all() if entry.in_force)
        wanted = claim.uid, sandbox.identity, name
        return sandbox.has_link(name) or any(
            (r.owner.claim, r.sandbox.identity, r.owner.ifname) == wanted for r in records
        )

    def _delegate(
        self, claim: Prepared, network: Network, owner: Owner, path: str
    ) -> Delegate | None:
        if network.ipam is None or network.ipam == addresses.TYPE:
            return None
        uid, pod = next(iter(claim.pods.items()), ("", ""))
        arguments = f"K8S_POD_NAMESPACE={claim.namespace};K8S_POD_NAME={pod};K8S_POD_UID={uid}"
        environment = {
            "CNI_CONTAINERID": owner.container_id,
            "CNI_NETNS": path,
            "CNI_IFNAME": owner.ifname,
            "CNI_PATH": self._cni_path,
            "CNI_ARGS": f"IgnoreUnknown=true;{arguments}",
        }
        return self._ipam.delegate(network.ipam, environment, network.config)


def _attached_elsewhere(claim: Prepared, item: Item) -> CniError:
    message = f"{item.device} of {claim} is attached to another pod"
    return CniError(Code.FAILED, f"{message}; give each pod its own claim, from a template")


def _is_guid(entry: Entry) -> bool:
    return kinds.of(entry.record.plan).on_host
