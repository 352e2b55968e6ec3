"""What the engine asks its host to do."""

from dataclasses import dataclass

from scheduler.model.pod import Pod

#: The reasons of a false `PodScheduled` condition. Autoscalers add nodes for the first only.
UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = "SchedulerError"


@dataclass(frozen=True, slots=True)
class Attempt:
    """Times are on the engine's clock."""

    number: int
    #: When the engine first heard of the pod.
    arrived: float
    first_started: float
    started: float
    filtered: float
    #: None where the attempt did not get as far as scoring.
    scored: float | None = None


@dataclass(frozen=True, slots=True)
class Bind:
    """The room is already taken. Answer with `Engine.bound` or `Engine.bind_failed`."""

    pod: Pod
    node_name: str
    attempt: Attempt


@dataclass(frozen=True, slots=True)
class MarkUnschedulable:
    pod: Pod
    reason: str
    message: str
    #: None where the attempt ended in a `Bind` that then failed.
    attempt: Attempt | None = None
    #: A fault in Berth itself, for the log.
    crash: Exception | None = None


Instruction = Bind | MarkUnschedulable
