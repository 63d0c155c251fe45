"""Finding the cluster and the credentials for it, as kubectl does."""

import os
from pathlib import Path

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config.client_adapter import ConnectionParams

from verbena import __version__
from verbena.findings import Finding, InputError
from verbena.kube.api import Api

_EXEC_V1BETA1 = "client.authentication.k8s.io/v1beta1"


def connect(kubeconfig: str | None = None, context: str | None = None) -> Api:
    """From `kubeconfig`, $KUBECONFIG, ~/.kube/config or the pod's service account."""
    listed = [kubeconfig] if kubeconfig else os.environ.get("KUBECONFIG", "").split(os.pathsep)
    files = [Path(name).expanduser() for name in listed if name]
    if not files and (usual := Path("~/.kube/config").expanduser()).exists():
        files = [usual]
    try:
        config = _chosen(files, context) if files else _service_account()
        if config.user and config.user.exec:
            # lightkube refuses v1, whose token is in the same place.
            config.user.exec.apiVersion = _EXEC_V1BETA1
        client = httpx2.AsyncClient(**ConnectionParams().httpx_params(config))
    except (ConfigError, OSError, ValueError, AssertionError) as error:
        raise _unusable(files, str(error)) from error
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, msgspec.MsgspecError) as error:
        # The parser's own message would quote a line, which may hold a credential.
        raise _unusable(files, "it is not a complete kubeconfig") from error
    client.headers["User-Agent"] = f"verbena/{__version__}"
    return Api(client, config.namespace)


def _service_account() -> SingleConfig:
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise ConfigError("there is no kubeconfig, and this is not a pod")
    config = KubeConfig.from_service_account().get()
    assert config
    return config


def _chosen(files: list[Path], context: str | None) -> SingleConfig:
    """Of several files, the first to define a name wins."""
    configs = [KubeConfig.from_file(file) for file in [f for f in files if f.exists()] or files]
    context = context or next((c.current_context for c in configs if c.current_context), None)
    merged = KubeConfig(
        clusters={name: v for c in reversed(configs) for name, v in c.clusters.items()},
        contexts={name: v for c in reversed(configs) for name, v in c.contexts.items()},
        users={name: v for c in reversed(configs) for name, v in c.users.items()},
        fname=next((c for c in configs if context in c.contexts), configs[0]).fname,
    )
    config = merged.get(context)
    assert config
    return config


def _unusable(files: list[Path], cause: str) -> InputError:
    subject = os.pathsep.join(map(str, files)) or "kubeconfig"
    fix = "Name a kubeconfig that works with kubectl, by --kubeconfig or KUBECONFIG."
    return InputError(Finding("no-cluster", "error", subject, f"No cluster to use: {cause}.", fix))
