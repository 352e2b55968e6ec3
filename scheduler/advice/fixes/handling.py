"""Why no scheduler would even try a pod: its scheduler's name, and its gates."""

from collections.abc import Iterator, Mapping

from scheduler.advice.fixes.change import Change, Cost, put
from scheduler.advice.fixes.spelling import typos_for
from scheduler.advice.snapshot import Json
from scheduler.advice.view import ClusterView
from scheduler.model.config.load import DEFAULT_NAME
from scheduler.model.pod import Pod


def prerequisites(pod: Pod, view: ClusterView, schedulers: Mapping[str, bool]) -> Iterator[Change]:
    """The changes that every fix of this pod must include."""
    written = pod.spec.scheduler_name
    known = {profile.scheduler_name for profile in view.policy.configuration.profiles}
    known |= {DEFAULT_NAME, "default-scheduler", *schedulers}
    guesses = typos_for(written, known)
    if written in ("default", "kube-scheduler") and written not in known:
        guesses = ["default-scheduler"]
    # A scheduler that has placed pods exists, however its name is spelt.
    if guesses and all(other.spec.scheduler_name != written for other in view.cluster.pods):

        def rename(spec: Json) -> None:
            if spec.get("schedulerName") == written:
                spec["schedulerName"] = guesses[0]

        yield Change(f"correct schedulerName {written} to {guesses[0]}", Cost.TYPO, rename)
    if gates := pod.spec.gates:
        summary = f"remove the scheduling gate {', '.join(gates)}, unless a controller is to do so"
        yield Change(summary, Cost.OMISSION, ungate)


def ungate(spec: Json) -> None:
    put(spec, ["schedulingGates"], None)
