"""A replica that stands in the way of its own successor."""

from collections.abc import Iterator
from functools import partial

from scheduler.explain.fixes.case import Case
from scheduler.explain.fixes.change import Change, Cost
from scheduler.model.pod import Pod
from scheduler.state.trial import Trial


def propose(case: Case) -> Iterator[Change]:
    """A template's new rules do not reach running pods, whose anti-affinity still repels."""
    subject = case.setting.subject
    if any(change.alter for change in case.changes):
        return
    eased = case.pod.spec.pod_affinity.forbidden != subject.pod.spec.pod_affinity.forbidden
    for replica in case.setting.replicas:
        # Of a Deployment's pods, one of another ReplicaSet is waiting to be replaced anyway.
        outdated = subject.applied and replica.spec.controller != subject.pod.spec.controller
        if eased or (outdated and subject.owner.kind == "Deployment"):
            # It adds nothing to a new template's cost: every rollout replaces the old replicas.
            yield Change(
                "let the rollout stop an old replica first",
                1 if eased else Cost.RELAX,
                alter=partial(_retire, replica),
                retires=replica,
            )
            return


def _retire(replica: Pod, trial: Trial) -> None:
    trial.delete(replica)
