"""The marks of schedulers whose terms Berth cannot read. A pod that has only such a mark waits."""

from scheduler.model import wire
from scheduler.model.conventions import decoding
from scheduler.model.conventions.coscheduling import GROUP_LABEL, MIN_MEMBER_LABEL
from scheduler.model.groups import Convention, GroupKey, Membership, PodGroup

#: scheduler-plugins 0.19 to 0.24 keeps the terms for this label in an API that Berth does not read.
RETIRED_LABEL = "pod-group.scheduling.sigs.k8s.io"
_PROBLEM = (
    "Berth cannot tell from that mark how many members it needs. Give the pods "
    f"the labels {GROUP_LABEL} and {MIN_MEMBER_LABEL}"
)


def membership_of(pod: wire.ObjectMeta) -> Membership | None:
    """Return a membership whose terms have a `problem`, or None if the pod has no such mark."""
    for mark, name in (
        ("KAI's annotation pod-group-name", pod.annotations and pod.annotations.kai),
        (f"the label {RETIRED_LABEL}", pod.labels.get(RETIRED_LABEL)),
    ):
        if name:
            key = GroupKey(pod.namespace, decoding.name(name), part=mark)
            terms = PodGroup(key.pod_group, problem=_PROBLEM)
            return Membership(key, Convention(mark=mark, foreign=True), terms)
    return None
