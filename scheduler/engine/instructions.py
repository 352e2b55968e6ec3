"""What the engine asks its host to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scheduler.framework.reserve import Notice, Patch
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod

#: The reasons of a false `PodScheduled` condition. Autoscalers add nodes for the first only.
UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = "SchedulerError"
WAITING_FOR_GANG = "WaitingForGang"
WAITING_FOR_QUOTA = "WaitingForQuota"
#: In a failure message, it opens the sentence about a reservation: another's, or the pod's own.
RESERVATION = "reservation: "
HOLDING = f"{RESERVATION}holding "


@dataclass(frozen=True, slots=True)
class Attempt:
    """The number and the times of one scheduling attempt, on the engine's clock, for metrics."""

    number: int
    #: When the engine first saw the pod.
    arrived: float
    first_started: float
    started: float
    filtered: float
    #: None where the attempt did not get as far as scoring.
    scored: float | None = None


@dataclass(frozen=True, slots=True)
class Bind:
    """Bind an assumed pod to its node. Answer with `Engine.bound` or `Engine.bind_failed`."""

    pod: Pod
    node_name: str
    attempt: Attempt
    #: For a gang that starts, the UIDs of all its Bindings, which come in a row in one step.
    #: If the API server would refuse one of them, none is to be sent, and all have failed.
    together: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PreBind:
    """Send the patches that an assumed pod waits for. `then` follows once they have had effect.

    Answer with `Engine.patch_refused` for each that is certain not to be applied.
    """

    then: Bind
    patches: tuple[Patch, ...]
    #: Set once, when the pod begins to wait for more than its patches.
    notice: Notice | None = None


@dataclass(frozen=True, slots=True)
class Unreserve:
    """Send the patches that give back what a pod without a node has. Answer as for `PreBind`."""

    pod: Pod
    patches: tuple[Patch, ...]


@dataclass(frozen=True, slots=True)
class MarkUnschedulable:
    """Set a pod's PodScheduled condition to false, and report why."""

    pod: Pod
    reason: str
    message: str
    #: None where the attempt ended in a `Bind` that then failed.
    attempt: Attempt | None = None
    #: The node where victims are making room for it. Empty clears an earlier nomination.
    nominated_node: str = ""
    tried_preemption: bool = False
    #: An exception in Berth or in a plugin, for the log.
    crash: BaseException | None = None


@dataclass(frozen=True, slots=True)
class Evict:
    """Evict pods for a preemptor. Answer with `Engine.eviction_failed` for each that stays."""

    preemptor: Pod
    victims: tuple[Pod, ...]
    #: Whether the API server is to uphold their PodDisruptionBudgets.
    strict: bool
    #: The longest grace period that a victim gets, in seconds. One that is terminating already
    #: is among the victims only to have its grace period cut to this.
    max_grace_period: int
    #: The gangs among the victims that go whole. Of each, all members are to go, or else none.
    whole: frozenset[GroupKey] = frozenset()
    #: The names of the PodDisruptionBudgets that a victim's eviction violates, by its UID.
    violated: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: By the UID of each victim that goes for another team's guarantee, a clause that says so.
    borrowers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class EvictGang:
    """Evict what is left of a gang, for no preemptor. Answer as for `Evict`."""

    members: tuple[Pod, ...]
    #: A sentence for their events.
    why: str
    strict: bool
    max_grace_period: int
    #: As in `Evict`.
    violated: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


Instruction = Bind | PreBind | Unreserve | MarkUnschedulable | Evict | EvictGang
