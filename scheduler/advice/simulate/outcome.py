"""What a simulation found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scheduler.advice.snapshot import Json, Ref
from scheduler.model.node import Node
from scheduler.model.pod import Pod

Cause = Literal["preemption", "drain", "taint", "nodeLost"]


class Placement(NamedTuple):
    """Where a pod ends up. One with no `node_name` is Pending, or was never created."""

    pod: Pod
    owner: Ref
    #: Why it has no node, or what is amiss on the one that it has.
    message: str
    hint: str = ""


class Eviction(NamedTuple):
    #: As it was, on its node.
    pod: Pod
    owner: Ref
    cause: Cause
    #: Whether a controller wants another in its place. That one goes by the same name.
    replaced: bool
    #: Seconds from a taint to the eviction.
    after: int = 0
    #: The preemptor's topmost owner.
    preemptor: Ref | None = None

    @property
    def is_a_loss(self) -> bool:
        """A pod that belongs to its node is not missed."""
        return not self.replaced and self.owner.kind not in ("DaemonSet", "Node")


class Refusal(NamedTuple):
    """A pod that a drain cannot evict."""

    pod: Pod
    owner: Ref
    message: str


class Usage(NamedTuple):
    requested: int
    allocatable: int


@dataclass(frozen=True)
class Outcome:
    #: The pods that were asked about, and those that moved.
    placements: Sequence[Placement]
    evictions: Sequence[Eviction]
    refusals: Sequence[Refusal]
    #: By resource, over the nodes in service.
    before: Mapping[str, Usage]
    after: Mapping[str, Usage]
    nodes: Mapping[str, Node]
    #: By resource, for each node that has one of `placements`.
    node_usage: Mapping[str, Mapping[str, Usage]]
    notes: Sequence[str]

    @property
    def fine(self) -> bool:
        """Whether every pod has a node, and no what-if is blocked or costs a pod for good."""
        lost = any(each.is_a_loss and each.cause != "preemption" for each in self.evictions)
        return not (lost or self.refusals) and all(p.pod.node_name for p in self.placements)

    def as_json(self) -> Json:
        return {
            "pods": [
                _named(each.pod) | {"message": f"{each.message} {each.hint}".strip()}
                for each in self.placements
            ],
            "evictions": [
                _named(each.pod)
                | {"cause": each.cause, "afterSeconds": each.after, "replaced": each.replaced}
                for each in self.evictions
            ],
            "blocked": [_named(each.pod) | {"message": each.message} for each in self.refusals],
            "notes": list(self.notes),
        }


def _named(pod: Pod) -> Json:
    return {"namespace": pod.namespace, "name": pod.name, "node": pod.node_name or None}
