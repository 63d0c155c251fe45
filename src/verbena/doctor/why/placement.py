"""Why the controller has not placed a pod's job, from what it has said of that job."""

import contextlib

from verbena.allocator import parse
from verbena.allocator.pods import Pod
from verbena.allocator.reading import membership
from verbena.doctor.why.view import View
from verbena.findings import InputError
from verbena.kube.objects import Json

_FIXES = {
    membership.WAITING: "Ask `verbena why KIND/NAME` what holds up the rest of the job.",
    membership.NOT_PLACED: (
        "Change the job, or create or free what it needs. `verbena fit --live FILE` tries a change."
    ),
}
_SILENT = (
    "It waits for the controller to place its job, and the controller has given no reason.",
    "See the controller's log. If placement has been turned off, run `verbena release-pods`.",
)


async def held_up(view: View, pod: Json) -> tuple[str, str] | None:
    """The message and the fix, if it waits for its gate or for a claim of the controller's."""
    metadata, spec = pod["metadata"], pod["spec"]
    if membership.TEMPLATES not in metadata.get("annotations", {}) or spec.get("nodeName"):
        return None
    job, wanted = None, set()
    with contextlib.suppress(InputError):  # An Event then says what is wrong with it.
        (read,) = parse(pod)
        assert isinstance(read, Pod)
        job = read.membership and read.membership.job
        wanted = {use.claim for use in read.claims if use.template}
    is_gated = {"name": membership.GATE} in spec.get("schedulingGates", ())
    if not is_gated and wanted <= {claim.metadata.name for claim in await view.claims(pod)}:
        return None

    def is_about_it(event: Json) -> bool:
        named = event["metadata"].get("annotations", {}).get(membership.JOB_OF_EVENT)
        return bool(named) and (named == job or event["involvedObject"]["uid"] == metadata["uid"])

    # Their times are whole seconds, and their names end in finer ones.
    events = filter(is_about_it, await view.events())
    last = max(events, key=lambda event: event["metadata"]["name"].rpartition(".")[2], default={})
    fix = _FIXES.get(last.get("reason", ""))
    return (last["message"], fix) if fix else _SILENT
