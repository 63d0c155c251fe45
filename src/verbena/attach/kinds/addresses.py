"""Addresses alone, for an interface that another plugin makes: `verbena-ipam` as an IPAM plugin."""

from collections.abc import Iterator, Mapping

from verbena.addresses import TYPE
from verbena.attach.kernel import Kernel
from verbena.attach.kinds.base import Kind, Preflight
from verbena.attach.record import Attachment
from verbena.attach.steps import Context
from verbena.cnierror import CniError, Code
from verbena.linux.netns import Namespace
from verbena.networks import config as configs
from verbena.networks.keys import Keys
from verbena.networks.plan import Plan
from verbena.networks.result import Result


class AddressesOnly(Kind):
    """Its record holds the addresses, so DEL, GC, tombstones and the sweep all free them."""

    name = TYPE
    keys = ()
    changes_kernel = False

    def plan(self, config: Keys, arguments: Mapping[str, str]) -> Plan:
        if configs.ipam_type(config) != TYPE:
            config.section("ipam").refuse("type", f'"{TYPE}", which is only an IPAM plugin')
        master = config.get("master")
        return Plan(
            plugin=self.name,
            network=configs.network_name(config),
            master=master if isinstance(master, str) else None,
        )

    def warnings(self, config: Keys) -> Iterator[str]:
        """The other keys are the calling plugin's."""
        return iter(())

    def preflight(self, kernel: Kernel, host_netns: Namespace, plan: Plan) -> Preflight:
        return Preflight(plan=plan, adds_link=False)

    def apply(self, context: Context, sandbox: Namespace, found: Preflight) -> None:
        return None

    def undo(self, context: Context, sandbox: Namespace | None, patience: float) -> None:
        return None

    def check(self, kernel: Kernel, record: Attachment, sandbox: Namespace, result: Result) -> None:
        listed = {ip.address for ip in result.ips}
        for address in record.addresses:
            if address not in listed:
                raise CniError(Code.FAILED, f"prevResult lacks the address {address}")
