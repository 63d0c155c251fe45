"""The agent's flags, and what they make of a config."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from verbena import shim
from verbena.findings import InputError
from verbena.linux.host import Host
from verbena.pools.config.load import isolation_without_cdi
from verbena.pools.spec import Config


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    host: Host
    configs: Sequence[str]
    resource_prefix: str = "intel.com"
    use_cdi: bool = False
    isolate: bool = False
    metrics_address: tuple[str, int] | None = None
    ipam_namespace: str = "verbena"
    manage_adapters: bool = False
    counters: bool = True
    pod_labels: bool = False
    events: bool = False
    generation: int | None = None
    started_file: str | None = None
    node_labels: dict[str, str] | None = None  # None asks the API server, if the config needs them.
    # For `dra` pools, and the first three for verbena-ipam too
    node_name: str = ""
    kubeconfig: str | None = None
    context: str | None = None
    cni_path: str = "/opt/cni/bin"
    binding_conditions: bool = False
    network_status: bool = False

    def applied_to(self, config: Config) -> Config:
        pools = tuple(
            replace(
                pool,
                use_cdi=pool.use_cdi or self.use_cdi or pool.dra,
                isolate=self.isolate if pool.isolate is None else pool.isolate,
            )
            for pool in config.pools
        )
        if isolated := next((pool for pool in pools if pool.isolate), None):
            # For all pools: without a hook, one's adapters would count as another plugin's.
            if not all(pool.use_cdi for pool in pools):
                raise InputError(isolation_without_cdi(isolated))
            shim.require("Isolation")
        return replace(config, pools=pools)
