"""Admission, joined to what this replica knows and holds."""

from msgspec.structs import replace

from verbena.controller.metrics import Metrics
from verbena.controller.stock import NoGuidsError, Stock
from verbena.controller.view import View
from verbena.fabric.admission import Admission, RefusalError
from verbena.fabric.guids import GuidSet
from verbena.fabric.ports import Annotations, Rules
from verbena.kube.api import Api, ApiError
from verbena.kube.objects import NETWORK, Network, Pod
from verbena.networks.infiniband import infiniband
from verbena.networks.selection import SelectionError
from verbena.webhook.server import Verdict


class Admitter:
    def __init__(
        self,
        api: Api,
        view: View,
        stock: Stock,
        whole: GuidSet,
        partitioning: bool,
        metrics: Metrics,
    ) -> None:
        self._api = api
        self._view = view
        self._stock = stock
        self._whole = whole
        self._partitioning = partitioning
        self._metrics = metrics

    async def admit(self, pod: Pod, dry_run: bool) -> Verdict:
        result = "refused"
        try:
            with self._metrics.admission_seconds.time():
                verdict = await self._admit(pod, dry_run)
            result = "changed" if verdict.patch else "unchanged"
            return verdict
        except (SelectionError, NoGuidsError, ApiError) as error:
            raise RefusalError(str(error)) from error
        finally:
            self._metrics.admissions.labels(result).inc()

    async def _admit(self, pod: Pod, dry_run: bool) -> Verdict:
        if pod.spec.host_network:  # Multus is never called for it.
            return Verdict()
        annotations = Annotations(pod, self._view.rules)
        admission = Admission(
            pod,
            annotations,
            await self._rules(annotations),
            whole=self._whole,
            in_use=self._view.holders,
            partitioning=self._partitioning,
        )
        needed = admission.needed
        guids = self._stock.sample(needed) if dry_run else await self._stock.take(needed)
        return Verdict(admission.patch(guids), admission.warnings)

    async def _rules(self, annotations: Annotations) -> Rules:
        """A network that was applied together with its pod may not have been seen yet."""
        rules, networks = self._view.rules, {}
        for key, selection in {each.network: each for _, each in annotations}.items():
            if key in rules.networks and not self._view.networks.problem:
                networks[key] = rules.networks[key]
            elif "/" not in selection.name + selection.namespace:
                path = NETWORK.path(selection.namespace, selection.name)
                try:
                    if found := await self._api.get(path, Network):
                        networks[key] = infiniband(found.spec.config)
                except ApiError as error:
                    if error.status != 400:  # No object can have such a name.
                        raise
        return replace(rules, networks=networks)
