"""One run of `doctor fabric`, from the choice of nodes to the deletion of the pods."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from verbena import threads
from verbena.doctor.components import Components, is_running, trouble
from verbena.doctor.fabric import causes, faults, nodes, ports, request, results
from verbena.doctor.fabric.pods import Blueprint, Pods
from verbena.doctor.fabric.ports import Port
from verbena.doctor.fabric.request import Request
from verbena.doctor.fabric.results import Result
from verbena.doctor.fabric.rounds import AT_ONCE, Rounds
from verbena.doctor.fabric.shell import Shell, Unreachable
from verbena.doctor.fabric.survey import Fault, Scope, Survey
from verbena.doctor.fabric.untested import Untested
from verbena.doctor.node_access import Nodes
from verbena.doctor.pod import Rail, rails
from verbena.doctor.pod_probe import PodProbe
from verbena.doctor.why.pod import Why
from verbena.doctor.why.view import View
from verbena.findings import Finding, InputError
from verbena.kube.api import Api
from verbena.kube.kubectl import Kubectl
from verbena.kube.objects import Json
from verbena.wording import counted, sentence

_MOST_EXAMINED = 16  # Faults whose nodes are looked at. perftest's words explain the rest.
# What `why` says of a pod that only waits its turn. All else means that something is broken.
_BUSY = ("no-capacity", "claim-pending", "unschedulable", "starting", "gated", "scheduler-suspect")
_SAID = "device-unhealthy"  # Of every node, before any pod is made
_AGAIN = "Test it again when its devices are free, or give the pods longer with --timeout."


class Options(NamedTuple):
    names: Sequence[str]
    selector: str | None
    namespace: str | None
    request: Request
    image: str | None
    priority_class: str | None
    seconds: int
    tolerance: float  # A fraction
    floor: float
    timeout: int
    lifetime: int


class Run:
    """After `test`, however that ends, call `clean_up`."""

    def __init__(
        self, api: Api, kubectl: Kubectl, options: Options, progress: Callable[[str], None]
    ) -> None:
        self.results: list[Result] = []
        self.findings: list[Finding] = []
        self.request = options.request
        self._api, self._kubectl, self._options, self._progress = api, kubectl, options, progress
        self._namespace = options.namespace or api.namespace
        self._pods: Pods | None = None
        self._untested = Untested()
        self._examined = 0

    async def test(self) -> None:
        """Raises InputError and ApiError."""
        options = self._options
        self._kubectl.require()
        components = await Components.of(self._api)
        names = await self._choose(components)
        image = options.image or _agents_image(components)
        blueprint = Blueprint(
            self._namespace, self.request, image, options.lifetime, options.priority_class
        )
        self._pods = pods = Pods(self._api, blueprint, names if names[1:] else names * 2)
        await pods.create()
        shells = await self._started(pods, components)
        with Nodes(self._kubectl, components, None, self._namespace) as access:
            by_rail = await self._ports(shells, pods, access)
            tested = await self._test_rails(by_rail, pods, access)
        self.results = self._untested.filled(names, list(by_rail), tested)
        self.findings += self._untested.findings(self.results)
        if not names[1:] and any(each.tests for each in self.results):
            message = "Both pods were on this one node, so no cable or switch was tested."
            fix = "Run the test on two nodes, or on three to tell a bad port from its peer."
            self.findings.append(Finding("skipped", "info", names[0], message, fix))

    async def clean_up(self) -> list[Finding]:
        return await self._pods.remove() if self._pods else []

    async def _choose(self, components: Components) -> list[str]:
        options = self._options
        chosen = await nodes.chosen(self._api, options.names, options.selector)
        self.request = await request.complete(self._api, self._namespace, options.request, chosen)
        names = [node["metadata"]["name"] for node in chosen]
        self.findings += await nodes.unhealthy(components, names, self.request)
        if options.names or options.selector:
            return names
        equipped = await nodes.equipped(self._api, chosen, self.request)
        if rest := [name for name in names if name not in equipped]:
            self.findings += [*components.agents_down(set(rest)), nodes.left_out(rest)]
        if not equipped:
            message = f"No node offers the devices for {self.request}."
            fix = "Run `verbena doctor node` for a node that should, or name the nodes."
            raise InputError(*self.findings, Finding("no-node", "error", "cluster", message, fix))
        return equipped

    async def _started(self, pods: Pods, components: Components) -> list[Shell]:
        found = await pods.settled(self._options.timeout, self._progress)
        running = {name: pod for name, pod in found.items() if is_running(pod)}
        view = View(self._api, self._namespace, components)
        for name, node in pods.nodes.items():
            if name not in found:
                self._untested.add(node, None, "Its test pod was deleted or preempted.", _AGAIN)
            elif name not in running:
                await self._note_stalled(node, found[name], view)
        # Otherwise they would take the next device that a job gives back.
        await pods.delete(found.keys() - running.keys())
        return [Shell(self._kubectl, running[name]) for name in pods.nodes if name in running]

    async def _note_stalled(self, node: str, pod: Json, view: View) -> None:
        found = await Why(view, pod).causes()
        broken = next((each for each in found if each.code not in (*_BUSY, _SAID)), None)
        state, said = trouble(pod)
        if cause := broken or next((each for each in found if each.code != "starting"), None):
            reason = f"Its test pod did not start. {cause.message}"
        elif pod["status"].get("phase") == "Pending":
            reason = f"Its test pod {state}. {said}".strip()
        else:
            reason = f"Its test pod has ended. {sentence(pod['status'].get('message', ''))}".strip()
        # The pod's name differs on every node, and means nothing once the run is over.
        reason = reason.replace(pod["metadata"]["name"], "POD")
        if broken:
            self.findings.append(Finding(broken.code, "error", node, broken.message, broken.fix))
            reason = f"Its test pod did not start, for the cause that {broken.code} gives."
        self._untested.add(node, None, reason, _AGAIN if cause else "See --image and --timeout.")

    async def _ports(
        self, shells: Sequence[Shell], pods: Pods, access: Nodes
    ) -> dict[str, dict[str, Port]]:
        """By rail, and then by pod."""
        self._progress(f"Reading the interfaces of {counted(len(shells), 'pod')}")
        turns = asyncio.Semaphore(AT_ONCE)

        async def read(shell: Shell) -> dict[str, Rail]:
            node = pods.nodes[shell.name]
            async with turns:
                try:
                    seen = await ports.read(shell)
                    if not seen.rails:
                        probe = PodProbe(shell.pod, None, None, access)
                        own = ports.by_name(rails(await threads.run(probe.inspect)))
                        seen = seen._replace(rails=own)
                except Unreachable as error:
                    self._note_lost(node, None, str(error))
                    return {}
                except InputError as error:
                    reason = f"Its pod has no file of interfaces. {error.findings[-1].message}"
                    self._untested.add(node, None, reason, "Set `podEnv` on the pool.")
                    return {}
            if seen.unusable:
                self._untested.add_devices(node, seen.unusable)
            return seen.rails

        by_rail: dict[str, dict[str, Port]] = {}
        for shell, own in zip(shells, await asyncio.gather(*map(read, shells)), strict=True):
            for name, rail in own.items():
                by_rail.setdefault(name, {})[shell.name] = Port(shell, rail)
        return {name: by_rail[name] for name in sorted(by_rail, key=nodes.naturally)}

    async def _test_rails(
        self, by_rail: dict[str, dict[str, Port]], pods: Pods, access: Nodes
    ) -> list[Result]:
        """One rail at a time, so that a port's rate does not depend on its node's other ports."""
        options, surveys = self._options, {}
        tested: list[Result] = []
        for number, (rail, own) in enumerate(by_rail.items(), 1):
            heading = f"Testing {rail} ({number} of {len(by_rail)})"
            surveys[rail] = survey = Survey(list(own), options.tolerance, options.floor)
            rounds, reasons = Rounds(own, survey, options.seconds), dict[str, str]()
            await rounds.run(heading, self._progress)
            for pod, said in rounds.lost.items():
                self._note_lost(pods.nodes[pod], rail, said)
            for fault in survey.faults():
                cause = await self._cause(rounds, fault, access)
                found = faults.finding(rail, survey, fault, pods.nodes, cause)
                self.findings.append(found)
                if fault.scope is not Scope.ONCE:
                    reasons |= dict.fromkeys(fault.ports, found.message)
            tested += results.of_rail(rail, survey, own, pods.nodes, reasons)
        self.findings += faults.slow_rails(surveys, options.tolerance)
        return tested

    async def _cause(self, rounds: Rounds, fault: Fault, access: Nodes) -> Finding | None:
        trial = next((each for each in fault.trials if not each.rate), None)
        if not trial or fault.scope is Scope.ONCE:
            return None
        sender, receiver = (rounds.ports[pod] for pod in trial.pair)
        self._examined += 1
        if self._examined <= _MOST_EXAMINED:
            self._progress("Looking for the cause of a failure")
            try:
                if found := await threads.run(causes.from_nodes, access, sender, receiver):
                    return found
            except InputError as error:
                why = error.findings[-1]
                message = f"A failure's cause rests on perftest's output alone. {why.message}"
                fix = "For more, you need the right to exec into an agent's pod on that node."
                self.findings.append(Finding("skipped", "info", why.subject, message, fix))
        return causes.from_output(rounds.failure(trial), sender)

    def _note_lost(self, node: str, rail: str | None, said: str) -> None:
        reason = f"A command could not be run in its test pod: {sentence(said)}"
        fix = "Check that you may exec into pods. If the pod had ended, raise --lifetime."
        self._untested.add(node, rail, reason, fix)


def _agents_image(components: Components) -> str:
    """It has perftest, and the nodes have it already."""
    for pod in components.agents().values():
        return str(pod["spec"]["containers"][0]["image"])
    message = "No agent's pod was found, whose image the test pods would use."
    fix = "Name Verbena's image, or another with perftest, with --image."
    raise InputError(Finding("usage", "error", "--image", message, fix))
