"""Gangs, as the engine knows them. Any API that can be decoded to these records can define one."""

from scheduler.model import wire
from scheduler.model.record import Record, Rule, shared
from scheduler.model.resources import Amounts

GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
#: On pods, it stands in for a PodGroup.
MIN_MEMBER_LABEL = "berth/min-member"

#: A namespace and a name.
GroupKey = tuple[str, str]


class Membership(Rule, frozen=True):
    key: GroupKey
    #: As the pod's own label gives it, if it has one.
    min_member: str | None = None
    #: The UID of its controller. Under one name, one run's pods must not count for the next run.
    owner: str = ""

    @classmethod
    def of(cls, pod: wire.ObjectMeta) -> "Membership | None":
        if not (name := pod.labels.get(GROUP_LABEL)):
            return None
        owner = next((owner.uid for owner in pod.owner_references if owner.controller), "")
        return shared(cls((pod.namespace, name), pod.labels.get(MIN_MEMBER_LABEL), owner))

    def implied_group(self) -> "PodGroup | None":
        written = self.min_member
        if written is None:
            return None
        if written.isascii() and written.isdigit():
            return PodGroup(*self.key, int(written))
        problem = f'the label {MIN_MEMBER_LABEL} is "{written}", not a number'
        return PodGroup(*self.key, 1, problem=problem)


class PodGroup(Record, frozen=True):
    """It has no status, so a change of status decodes to a record equal to the last one."""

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
    def key(self) -> GroupKey:
        return self.namespace, self.name


class FinishedMember(Record, frozen=True):
    """A gang's pod that has ended. It holds nothing, but one that succeeded has done its part."""

    uid: str
    membership: Membership
    succeeded: bool

    @property
    def key(self) -> str:
        return self.uid


class Job(Record, frozen=True):
    """What a Job says of its pods, which outlasts them."""

    uid: str

    @property
    def key(self) -> str:
        return self.uid


#: The records besides pods that bear on how a gang stands.
GroupRecord = PodGroup | FinishedMember | Job
