"""Gangs, as the engine knows them. Any API that can be decoded to these records can define one."""

import math
from enum import Enum
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.model.record import HashedRecord, Record
from scheduler.model.resources import Amounts
from scheduler.model.topology import Topology


class GroupKey(NamedTuple):
    """What tells one gang from all others. The first three fields are the key of its PodGroup."""

    namespace: str
    name: str
    #: The API group of that PodGroup. Empty where none could be meant.
    api: str = ""
    #: Where several gangs share those three, words that tell this one apart, and perhaps a UID.
    part: str = ""
    uid: str = ""

    @property
    def pod_group(self) -> "GroupKey":
        """The key of its PodGroup."""
        return GroupKey(self.namespace, self.name, self.api) if self.part else self


def gang_name(key: GroupKey) -> str:
    """Return what messages call the gang: `train`, or `train (Job run-2)`."""
    return f"{key.name} ({key.part})" if key.part else key.name


class Convention(HashedRecord, frozen=True):
    """One way to express a gang, in the words that messages need."""

    #: The API group of its PodGroups, if it has any.
    api: str = ""
    #: What marks a pod as a member, as in "the label scheduling.x-k8s.io/pod-group".
    mark: str = ""
    #: The label by which a pod can give the minimum itself, if there is one.
    min_label: str = ""
    #: Whether the Jobs under one name can each be a gang, as a CronJob's runs are.
    reuses_names: bool = False
    #: Whether it is that of a scheduler whose terms Berth cannot read.
    foreign: bool = False


class Disruption(Enum):
    """What the eviction of one member means for the others."""

    #: They all go if fewer than the minimum would be left.
    MINIMUM = "minimum"
    #: They all go.
    ALL = "all"
    #: They stay.
    SINGLE = "single"


class PodGroup(Record, frozen=True):
    """A gang's terms. It has no status, so a change of status decodes to an equal record."""

    key: GroupKey
    min_member: int = 1
    #: What the whole gang will ask for, with the members that do not exist yet.
    min_resources: Amounts = ()
    #: Seconds for which a gang that has started keeps room for its other members.
    timeout: float | None = None
    #: How many of `min_member` must be of each of these tasks.
    min_task_member: tuple[tuple[str, int], ...] = ()
    #: The domain that all members share.
    topology: Topology | None = None
    disruption: Disruption = Disruption.MINIMUM
    #: If given, what its members have as victims, and must have to be placed.
    priority: int | None = None
    may_preempt: bool | None = None
    #: Why Berth cannot read or honour its terms, if it cannot. Its members then wait.
    problem: str = ""
    #: A sentence for each field that has no effect, and that no member need wait for.
    notices: tuple[str, ...] = ()


class Membership(HashedRecord, frozen=True):
    """The gang that a pod belongs to, and what the pod itself says of that gang."""

    key: GroupKey
    convention: Convention = Convention()
    #: The terms that hold while there is no PodGroup, if the pod gives any.
    implied: PodGroup | None = None
    #: The UID of its controller. Under one name, one run's pods must not count for the next run.
    owner: str = ""
    #: The name of that controller, if it is a Job.
    job: str = ""
    #: The most members that the gang can have, and so need, if the pod says.
    size: int | None = None
    #: Which of `PodGroup.min_task_member` it counts for.
    task: str = ""
    #: The domains that it shares with other members, besides that of its PodGroup.
    topologies: tuple[Topology, ...] = ()
    #: Whether other members are created only once it is bound, and how many. None is its Job's.
    leads: bool = False
    followers: int | None = None
    #: What it has, where its PodGroup may demand the same.
    priority: int | None = None
    may_preempt: bool | None = None
    #: Why Berth cannot honour what the pod asks of its gang, if it cannot.
    problem: str = ""
    #: Only in a trial: the node labels, each with a value, to which a decision confines it.
    confined_to: tuple[tuple[str, str], ...] = ()

    @property
    def foreign(self) -> bool:
        """Whether all that it has is the mark of a scheduler whose terms Berth cannot read."""
        return self.convention.foreign

    @property
    def job_may_be_a_gang(self) -> bool:
        """Whether its Job is a gang of its own if that has enough pods."""
        return bool(self.job) and self.convention.reuses_names

    @property
    def starts_with_its_job(self) -> bool:
        """Whether its Job is to start whole, since it requires a domain and gives no minimum.

        Otherwise its first pods could settle on a domain that never holds the rest.
        """
        if self.key.api or not (self.job and self.implied and self.implied.min_member == 1):
            return False
        return any(rule.required and not rule.exclusive for rule in self.topologies)

    def terms(self, declared: PodGroup | None) -> PodGroup | None:
        """Return its gang's terms. `declared`, the PodGroup of its name, outranks the pod's own."""
        if (terms := declared or self.implied) is None or terms.problem:
            return terms
        if problem := self.problem or self._mismatch(terms):
            return replace(terms, problem=problem)
        if self.size and self.size < terms.min_member:
            return replace(terms, min_member=self.size)
        return terms

    def _mismatch(self, terms: PodGroup) -> str:
        if terms.priority not in (None, self.priority):
            return (
                f"its PodGroup has the priority {terms.priority}, and a member has {self.priority}"
                ". Give them the same priorityClassName"
            )
        if terms.may_preempt not in (None, self.may_preempt):
            return "its PodGroup and a member differ in their preemptionPolicy"
        return ""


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
    #: The key of the PodGroup that its template names, or of the gang that it implies.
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
    #: Whether its own annotations ask for a gang, as a `Workload`'s may.
    asks_for_gang: bool = False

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
