"""Whether two pods can talk RDMA, rail by rail."""

import shlex
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_interface

import msgspec

from verbena.doctor import perftest, remedies
from verbena.doctor.log.diagnosis import diagnose
from verbena.doctor.log.evidence import Evidence
from verbena.doctor.pod import Rail
from verbena.doctor.pod_probe import PodProbe
from verbena.findings import Finding, Severity

_RUN_SECONDS = 20
_FULL = 0x8000


class Link(msgspec.Struct, rename="camel"):
    server: Rail
    client: Rail
    commands: list[str] = []
    gigabits_per_second: float | None = None


def links(server: list[Rail], client: list[Rail]) -> list[Link]:
    """Rails on one subnet belong together; the rest are paired in order."""
    found, left, rest = [], [], list(client)
    for rail in server:
        near = (
            each
            for each in rest
            if _subnet(each) == _subnet(rail) and rail.gid_kind != "link-local"
        )
        if other := next(near, None):
            found.append(Link(rail, rest.pop(rest.index(other))))
        else:
            left.append(rail)
    return found + [Link(*pair) for pair in zip(left, rest, strict=False)]


class Pair:
    def __init__(self, server: PodProbe, client: PodProbe) -> None:
        self._server, self._client = server, client

    def commands(self, link: Link) -> list[str]:
        ends = zip((self._server, self._client), self._words(link), strict=True)
        return [shlex.join(["kubectl", *probe.exec_words(*words)]) for probe, words in ends]

    def examine(self, link: Link) -> Iterator[Finding]:
        a, b = link.server, link.client
        names = self._server.name, self._client.name
        if (a.link_layer, a.transport) != (b.link_layer, b.transport):
            yield self._found(
                link,
                "link-mismatch",
                "error",
                f"One end is {a.transport or a.link_layer}, and the other "
                f"{b.transport or b.link_layer}.",
                "Request both devices from the same kind of pool.",
            )
            return
        if a.gid_kind != b.gid_kind:
            poorer, rail = max(
                zip(names, (a, b), strict=True), key=lambda end: end[1].gid_kind or ""
            )
            message = (
                f"The best GID is {a.gid_kind} on {names[0]} and {b.gid_kind} on {names[1]}; no "
                "-x makes those match."
            )
            yield self._found(
                link,
                "gid-mismatch",
                "error",
                message,
                f"Give {rail.interface} of {poorer} an address of the other's kind, through its "
                "network's ipam.",
            )
            return
        if a.active_mtu != b.active_mtu:
            message = (
                f"The MTU is {a.mtu} on {names[0]} and {b.mtu} on {names[1]}, so the active MTUs "
                f"are {a.active_mtu} and {b.active_mtu}."
            )
            yield self._found(link, "mtu-mismatch", "error", message, remedies.MTU)
        if a.pkey and b.pkey:
            first, second = int(a.pkey, 16), int(b.pkey, 16)
            if (first ^ second) & ~_FULL or not (first | second) & _FULL:
                message = (
                    f"Their first PKeys are {a.pkey} and {b.pkey}: not one partition, or neither "
                    "is a full member."
                )
                yield self._found(
                    link,
                    "pkey-mismatch",
                    "error",
                    message,
                    "Attach both pods to one network, and see `verbena guids`.",
                )
        source, target = self._addresses(link)
        with self._server.listening(target, perftest.PORT) as free:
            if not free:
                yield self._found(
                    link,
                    "port-in-use",
                    "warning",
                    f"Something in {names[0]} has TCP port {perftest.PORT}, so TCP was not tested.",
                    "End that server.",
                )
            elif cause := self._client.connect(source, target, perftest.PORT):
                message = (
                    f"TCP from {source} to {target}:{perftest.PORT} fails ({cause}), so the "
                    "ends never get as far as RDMA."
                )
                yield self._found(link, "tcp-blocked", "error", message, remedies.TCP)

    def run(self, link: Link) -> Iterator[Finding]:
        """Sets the link's bandwidth."""
        limit = "timeout", str(_RUN_SECONDS)
        serving, sending = self._words(link)
        with ThreadPoolExecutor(1) as executor:
            server = executor.submit(self._server.run, *limit, *serving)
            for _ in range(8):  # Until the server listens
                time.sleep(0.5)
                client = self._client.run(*limit, *sending)
                if server.done() or perftest.UNCONNECTED not in client.stdout:
                    break
            results = {self._server.name: server.result(), self._client.name: client}
        if (rate := perftest.average_rate(client.stdout)) is not None:
            link.gigabits_per_second = rate
            return
        evidence = Evidence()
        for name, result in results.items():
            evidence.scan(name, iter([result.stdout]))
        found = diagnose(evidence)
        causes = [each for each in found if each.severity == "error" and each.code != "peer-failed"]
        if causes:
            yield from (
                self._found(link, each.code, "error", each.message, each.fix) for each in causes
            )
        elif client.returncode == perftest.TIMED_OUT or any(
            each.code == "roce-blocked" for each in found
        ):
            fix = remedies.ROCE if link.server.gid_kind else remedies.INFINIBAND
            yield self._found(
                link,
                "roce-blocked",
                "error",
                "TCP works and the settings agree, but no RDMA packet is acknowledged.",
                fix,
            )
        else:
            said = " ".join((client.stdout or server.result().stdout).split())[-200:]
            yield self._found(
                link,
                "test-failed",
                "error",
                f"ib_send_bw did not run to its end: {said}",
                "Both images need perftest and `timeout`.",
            )

    def _addresses(self, link: Link) -> tuple[str, str]:
        """The client's and the server's, for TCP."""
        a, b = link.server, link.client
        if a.address and b.address and "link-local" not in (a.gid_kind, b.gid_kind):
            return b.address.partition("/")[0], a.address.partition("/")[0]
        return self._client.address, self._server.address

    def _words(self, link: Link) -> tuple[list[str], list[str]]:
        _, server = self._addresses(link)

        def words(rail: Rail) -> list[str]:
            return [
                "ib_send_bw",
                *perftest.flags(rail, server),
                "-n",
                "100",
                "-F",
                "--report_gbits",
            ]

        return words(link.server), [*words(link.client), server]

    def _found(self, link: Link, code: str, severity: Severity, message: str, fix: str) -> Finding:
        subject = (
            f"{self._server.name} {link.server.device} and {self._client.name} {link.client.device}"
        )
        return Finding(code, severity, subject, message, fix)


def _subnet(rail: Rail) -> object:
    return ip_interface(rail.address).network if rail.address else rail.pkey
