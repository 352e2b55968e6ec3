"""Gangs, as the engine knows them. Any API that can be decoded to these records can define one."""

import math

from msgspec.structs import replace

from scheduler.model import limits, wire
from scheduler.model.record import HashedRecord, Labels, Record, shared
from scheduler.model.resources import Amounts
from scheduler.model.text import printable

GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
#: On pods, it stands in for a PodGroup.
MIN_MEMBER_LABEL = "berth/min-member"
#: The same two, as scheduler-plugins 0.18 spelt them.
OLD_GROUP_LABEL = "pod-group.scheduling.sigs.k8s.io/name"
OLD_MIN_MEMBER_LABEL = "pod-group.scheduling.sigs.k8s.io/min-available"
GROUP_LABELS = GROUP_LABEL, OLD_GROUP_LABEL


#: scheduler-plugins 0.19 to 0.24 keeps the terms for this label in an API that Berth does not read.
_RETIRED_LABEL = "pod-group.scheduling.sigs.k8s.io"
_LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
_LWS_GROUP = "leaderworkerset.sigs.k8s.io/group-index"
#: The longest value of a label. An annotation or an owner's name is cut to it.
_LONGEST_NAME = 63

#: A namespace and a name, which together are the key of the PodGroup. Where several gangs share
#: those, words follow that tell this one from the others, and then perhaps a UID.
GroupKey = tuple[str, ...]


def gang_name(key: GroupKey) -> str:
    """Return what messages call the gang: `train`, or `train (Job run-2)`."""
    return f"{key[1]} ({key[2]})" if len(key) > 2 else key[1]


def group_label(labels: Labels) -> str | None:
    """Return the key of the label that names a pod's gang, if it has one."""
    return next((label for label in GROUP_LABELS if labels.get(label)), None)


class Membership(HashedRecord, frozen=True):
    """The gang that a pod belongs to, and the minimum that it asks for, as its metadata say."""

    key: GroupKey
    #: As the pod's own label gives it, if it has one.
    min_member: str | None = None
    #: The UID of its controller. Under one name, one run's pods must not count for the next run.
    owner: str = ""
    #: The name of that controller, if it is a Job.
    job: str = ""
    #: The label that gives `min_member`.
    min_label: str = MIN_MEMBER_LABEL
    #: How many pods its group of a LeaderWorkerSet has, and so the most that the gang can need.
    size: int | None = None
    #: Whether all that it has is the mark of a scheduler whose terms Berth cannot read.
    foreign: bool = False

    @classmethod
    def of(cls, pod: wire.ObjectMeta) -> "Membership | None":
        """Read a pod's labels and annotations. Return None if they name no gang."""
        labels = pod.labels
        if not (name := labels.get(GROUP_LABEL) or labels.get(OLD_GROUP_LABEL)):
            return cls._foreign(pod) if pod.annotations or _RETIRED_LABEL in labels else None
        key: GroupKey = pod.namespace, name
        owner = next((owner for owner in pod.owner_references if owner.controller), None)
        job, size = "", None
        if (index := labels.get(_LWS_GROUP)) is not None:
            key += (f"group {index} of {labels.get(_LWS_NAME) or 'a LeaderWorkerSet'}",)
            size = _number(pod.annotations.group_size) if pod.annotations else None
        elif owner and (owner.api_version, owner.kind) == ("batch/v1", "Job"):
            job = printable(owner.name[:_LONGEST_NAME])
        old = MIN_MEMBER_LABEL not in labels and OLD_MIN_MEMBER_LABEL in labels
        label = OLD_MIN_MEMBER_LABEL if old else MIN_MEMBER_LABEL
        return shared(cls(key, labels.get(label), owner.uid if owner else "", job, label, size))

    @classmethod
    def _foreign(cls, pod: wire.ObjectMeta) -> "Membership | None":
        annotations = pod.annotations or wire.GangAnnotations()
        for mark, name in (
            ("Volcano's annotation scheduling.k8s.io/group-name", annotations.volcano),
            ("KAI's annotation pod-group-name", annotations.kai),
            (f"the label {_RETIRED_LABEL}", pod.labels.get(_RETIRED_LABEL)),
        ):
            if name:
                key = pod.namespace, printable(name[:_LONGEST_NAME]), mark
                return shared(cls(key, foreign=True))
        return None

    def terms(self, declared: "PodGroup | None") -> "PodGroup | None":
        """Return its gang's terms. `declared`, the PodGroup of its name, outranks labels."""
        terms = declared if declared and not self.foreign else self.implied_group()
        if terms and self.size and self.size < terms.min_member:
            return replace(terms, min_member=self.size)
        return terms

    def implied_group(self) -> "PodGroup | None":
        """Return the terms that the pod itself gives, if it gives any."""
        namespace, name = self.key[:2]
        written = self.min_member
        if self.foreign:
            problem = (
                "Berth cannot tell from that mark how many members it needs. Give the pods "
                f"the labels {GROUP_LABEL} and {MIN_MEMBER_LABEL}"
            )
        elif written is None:
            return None
        elif (number := _number(written)) is None:
            problem = f'the label {self.min_label} is "{written}", not a number'
        elif number > limits.MIN_MEMBER:
            problem = f"the label {self.min_label} is {written}; the limit is {limits.MIN_MEMBER:,}"
        else:
            return PodGroup(namespace, name, number)
        return PodGroup(namespace, name, 1, problem=problem)


def _number(text: str) -> int | None:
    return int(text) if len(text) <= _LONGEST_NAME and text.isascii() and text.isdigit() else None


class PodGroup(Record, frozen=True):
    """A gang's terms. It has no status, so a change of status decodes to an equal record."""

    namespace: str
    name: str
    min_member: int
    #: What the whole gang will ask for, with the members that do not exist yet.
    min_resources: Amounts = ()
    #: Seconds for which a gang that has started keeps room for its other members.
    timeout: float | None = None
    #: Why its terms cannot be read, if they cannot. Its members then wait.
    problem: str = ""

    @property
    def key(self) -> tuple[str, str]:
        """Its namespace and name."""
        return self.namespace, self.name


class FinishedMember(Record, frozen=True):
    """A gang's pod that has succeeded or failed. It holds no room."""

    uid: str
    membership: Membership
    succeeded: bool
    #: Whether it was made to end. A server that is told to stop exits with 0 too.
    stopped: bool = False

    @property
    def key(self) -> str:
        """Its UID."""
        return self.uid

    @property
    def did_its_part(self) -> bool:
        """Whether it succeeded without being stopped, and so still counts towards the minimum."""
        return self.succeeded and not self.stopped


class Job(Record, frozen=True):
    """A Job's counts of its pods, which outlast the pods themselves."""

    uid: str
    #: The namespace and name of the gang that its template names, if that names one.
    group: GroupKey | None = None
    #: How many pods it runs at once, until too few completions are left.
    size: int = 1
    completions: int = 1
    #: The completions that need no further pod: those that succeeded, and indexes given up.
    done: int = 0
    #: How many more of its pods could be evicted before it fails for good.
    disruptions_left: float = 6
    #: Seconds since the epoch.
    created: float = 0.0
    #: When it completed or failed, likewise.
    ended: float = math.inf

    @property
    def key(self) -> str:
        """Its UID."""
        return self.uid

    def retired(self, succeeded: int = 0) -> int:
        """Return how many of its `size` pods have done their part, and will get no successor.

        `succeeded` is a count of its pods, which may be ahead of its status.
        """
        left = max(0, self.completions - max(self.done, succeeded))
        return max(0, self.size - left)


#: The records besides pods that bear on how a gang stands.
GroupRecord = PodGroup | FinishedMember | Job
