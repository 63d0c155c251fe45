"""Objects that an operator turns into others, read as what they would become."""

from typing import Any

import msgspec

from verbena.allocator.nodes import Wire
from verbena.allocator.objects import Alternative, ClaimSpec, Request, Template
from verbena.documents.source import Source

TRAINER_GROUP = "trainer.kubeflow.org"
RUNTIMES = ("ClusterTrainingRuntime", "TrainingRuntime")

_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_OVERRIDDEN = ("nodeSelector", "affinity", "tolerations")

Json = dict[str, Any]


class _Named(Wire, frozen=True):
    name: str


class _Reference(_Named, frozen=True):
    kind: str = RUNTIMES[0]


class _Trainer(Wire, frozen=True):
    num_nodes: int | None = None
    resources_per_node: Json | None = None


class _Override(Wire, frozen=True):
    target_jobs: tuple[_Named, ...] = ()
    spec: Json = {}


class _TrainJob(Wire, frozen=True):
    runtime_ref: _Reference
    trainer: _Trainer = _Trainer()
    pod_template_overrides: tuple[_Override, ...] = ()


class _Mpi(Wire, frozen=True):
    run_launcher_as_node: bool = False


class _Policy(Wire, frozen=True):
    num_nodes: int = 1
    mpi: _Mpi = _Mpi()


def compute_domain(source: Source) -> Template:
    """NVIDIA's driver makes a template for one IMEX channel."""
    name = source.read(_Named, "spec", "channel", "resourceClaimTemplate").name
    channel = Alternative(name="channel", device_class=_CHANNEL_CLASS)
    spec = ClaimSpec(requests=(Request(name="channel", alternatives=(channel,)),))
    return Template(namespace=source.namespace, name=name, spec=spec)


def runtime_key(kind: str, namespace: str, name: str) -> str:
    return f"{kind} {name if kind == RUNTIMES[0] else f'{namespace}/{name}'}"


def job_set(job: Source, runtimes: dict[str, Source]) -> Source:
    """The JobSet that Kubeflow's Trainer makes of a TrainJob. Raises InputError."""
    spec = job.read(_TrainJob, "spec")
    key = runtime_key(spec.runtime_ref.kind, job.namespace, spec.runtime_ref.name)
    if not (runtime := runtimes.get(key)):
        message = f"Its pods are described by the {key}, which was not given."
        job.refuse(("spec", "runtimeRef"), message, "Add that object, or use --live.")
    policy = runtime.read(_Policy, "spec", "mlPolicy")
    nodes = policy.num_nodes if spec.trainer.num_nodes is None else spec.trainer.num_nodes
    path = "spec", "template", "spec", "replicatedJobs"
    # Not deepcopy: jobs that are written alike may share their data, and must not stay so.
    jobs: list[Json] = msgspec.to_builtins(runtime.read(list[Json], *path))
    named_node = any(each.get("name") == "node" for each in jobs)
    for index, each in enumerate(jobs):
        at = *path, index, "template"
        containers = runtime.read(list[Json], *at, "spec", "template", "spec", "containers")
        trains = runtime.read(Json, *at, "metadata", "labels").get(_STEP_LABEL) == "trainer"
        pod = each["template"]["spec"]["template"]["spec"]
        is_node = each.get("name") == "node" if named_node else trains
        if is_node:
            count = nodes - policy.mpi.run_launcher_as_node
            each["template"]["spec"] |= {"parallelism": count, "completions": count}
        runs_trainer = is_node or (trains and policy.mpi.run_launcher_as_node)
        if runs_trainer and spec.trainer.resources_per_node and containers:
            main = next(
                (c for c in pod["containers"] if c.get("name") == "node"), pod["containers"][0]
            )
            main["resources"] = spec.trainer.resources_per_node
        for number, override in enumerate(spec.pod_template_overrides):
            if each.get("name") in [target.name for target in override.target_jobs]:
                pod |= {key: value for key, value in override.spec.items() if key in _OVERRIDDEN}
                for field in ("labels", "annotations"):
                    own = runtime.read(Json, *at, "spec", "template", "metadata", field)
                    added = job.read(
                        Json, "spec", "podTemplateOverrides", number, "metadata", field
                    )
                    metadata = each["template"]["spec"]["template"].setdefault("metadata", {})
                    metadata[field] = own | metadata.get(field, {}) | added
    made = {"kind": job.kind, "metadata": job.metadata, "spec": {"replicatedJobs": jobs}}
    return Source(made, [])
