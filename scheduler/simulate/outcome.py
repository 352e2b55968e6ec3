"""What a simulation found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import replace

from scheduler.diagnosis.gangs.words import spell_domains
from scheduler.engine.instructions import WAITING_FOR_QUOTA
from scheduler.model.groups import GroupKey, gang_name
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.simulate.queues import QueueResult
from scheduler.snapshot.objects import Json, Ref

Cause = Literal["preemption", "reclaim", "drain", "taint", "nodeLost", "partlyBound"]
#: The causes for which the scheduler evicts a pod to make room for another.
FOR_ROOM = ("preemption", "reclaim")

#: How the UID begins of a pod that a simulation made.
SIMULATED = "simulated-"
AWAITS_PEERS = "Not created: its operator waits until the resource's other pods run."
STRANDED = "It does not run: its node is lost, and it tolerates that for ever."


class PodResult(NamedTuple):
    """Where a pod ends up. One with no `node_name` is Pending, or was never created."""

    pod: Pod
    owner: Ref
    #: Why it has no node, or what is amiss on the one that it has.
    message: str
    hint: str = ""
    #: Whether a ResourceQuota keeps it, or its claim, from being created.
    over_quota: bool = False
    #: Whether admission refuses it for another reason.
    refused: bool = False
    #: Whether it waits for its Queue's limit, with the reason `WaitingForQuota`.
    past_limit: bool = False

    @property
    def is_new(self) -> bool:
        """Whether the simulation made the pod."""
        return self.pod.uid.startswith(SIMULATED)

    @property
    def explanation(self) -> str:
        """The message, followed by the hint."""
        stop = "." * bool(self.hint and self.message[-1:] not in ".?!")
        return f"{self.message}{stop} {self.hint}".strip()


class WorkloadResult(NamedTuple):
    """What becomes of one workload, or bare pod, of `-f`."""

    ref: Ref
    #: How many pods it wants at once.
    wanted: int
    #: How many of those have a node. The old pods of a stalled update do not count.
    placed: int
    fine: bool
    #: Whether a ResourceQuota keeps one of its pods, or a pod's claim, from being created.
    over_quota: bool
    #: Why its first pod without a node has none, or why it makes no pod, or "".
    message: str
    #: For a Pod or Job that is judged as if the present one were deleted first, a note on that.
    recreated: str = ""
    #: Whether admission refuses one of its pods for a reason other than quota.
    refused: bool = False
    #: What was assumed about it, or not checked. The outcome's notes say the same.
    caveats: Sequence[str] = ()
    #: Whether its first pod without a node waits for its Queue's limit.
    past_limit: bool = False

    def as_json(self) -> Json:
        """Return its entry of `workloads` in `-o json`."""
        return (
            self.ref._asdict()
            | {
                "wanted": self.wanted,
                "placed": self.placed,
                "fine": self.fine,
                "overQuota": self.over_quota,
                "message": self.message,
            }
            | _reason(past_limit=self.past_limit)
        )


class GangResult(NamedTuple):
    """What becomes of one gang."""

    key: GroupKey
    #: The workloads of those of its pods that are reported.
    owners: frozenset[Ref]
    #: None if it has no terms that can be read.
    min_member: int | None
    #: The node of each member that has one.
    nodes: Sequence[str]
    #: How many of the reported members have none.
    pending: int
    #: One domain that has all those nodes, as `key=value`.
    domain: str | None
    #: The node labels that it asks to share, each with the values that it gets.
    domains: Mapping[str, Sequence[str]]
    #: How near a required domain came, as in "the best rack holds 6 of 8", if one fell short.
    nearest: str
    #: Why it waits as a whole, as a clause, if it does.
    why_waiting: str
    notices: Sequence[str]
    #: A sentence on what would place its waiting members, if they lack room and that is known.
    remedy: str = ""

    @property
    def place(self) -> str:
        """Its one domain, or else those that it gets of the labels that it asks to share."""
        return self.domain or spell_domains(self.domains).removeprefix("in ")

    def as_json(self) -> Json:
        """Return its entry of `gangs` in `-o json`."""
        return {
            "namespace": self.key.namespace,
            "name": gang_name(self.key),
            "api": self.key.api or None,
            "minMember": self.min_member,
            "placed": len(self.nodes),
            "pending": self.pending,
            "nodes": sorted(set(self.nodes)),
            "domain": self.domain,
            "domains": dict(self.domains),
            "nearest": self.nearest or None,
        }


class EvictedPod(NamedTuple):
    """A pod that was evicted, with the cause and whether it is replaced."""

    #: As it was, on its node.
    pod: Pod
    owner: Ref
    cause: Cause
    #: Whether a controller wants another in its place. That one goes by the same name.
    replaced: bool
    #: Seconds from a taint to the eviction, or for which `minRunSeconds` puts off a reclaim.
    after: int = 0
    #: The preemptor's topmost owner.
    preemptor: Ref | None = None
    #: The PodDisruptionBudgets of its namespace that its scheduler violates by evicting it.
    violated_budgets: Sequence[str] = ()
    #: For a reclaim, the Queue in which it was borrowing, and the preemptor's.
    queues: tuple[str, str] | None = None

    def as_json(self) -> Json:
        """Return its entry of `evictions` in `-o json`."""
        entry = _named(self.pod) | {
            "cause": self.cause,
            "afterSeconds": self.after,
            "replaced": self.replaced,
            "violatedBudgets": list(self.violated_budgets),
        }
        return entry | dict(zip(("queue", "forQueue"), self.queues or (), strict=False))

    @property
    def is_a_loss(self) -> bool:
        """Whether nothing replaces it, and it is not one that belongs to its node."""
        return not self.replaced and self.owner.kind not in ("DaemonSet", "Node")

    @property
    def fails_its_job(self) -> bool:
        """Whether its Job has failed, and so does not replace it."""
        return not self.replaced and self.owner.kind in ("Job", "CronJob")

    @property
    def loss(self) -> str:
        """The message for a pod that is not replaced."""
        if self.fails_its_job:
            return (
                f"It is evicted from {self.pod.node_name}, which fails its Job: see backoffLimit "
                "and podFailurePolicy."
            )
        return f"It is evicted from {self.pod.node_name}, and no controller replaces it."


class BlockedEviction(NamedTuple):
    """A pod that a drain cannot evict."""

    pod: Pod
    owner: Ref
    message: str


class ResourceUsage(NamedTuple):
    """How much of a resource is requested, and how much is allocatable."""

    requested: int
    allocatable: int


@dataclass(frozen=True)
class SimulationResult:
    """All that a simulation found: where pods go, which are evicted, and what the nodes hold."""

    #: The pods that were asked about, and those that moved.
    placements: Sequence[PodResult]
    evictions: Sequence[EvictedPod]
    refusals: Sequence[BlockedEviction]
    #: By resource, over the nodes in service.
    before: Mapping[str, ResourceUsage]
    after: Mapping[str, ResourceUsage]
    nodes: Mapping[str, Node]
    #: By resource, for each node that has one of `placements`.
    node_usage: Mapping[str, Mapping[str, ResourceUsage]]
    notes: Sequence[str]
    #: Pods that stay on lost nodes, since they tolerate that for ever.
    stranded: Sequence[Pod] = ()
    #: Those of `-f`, in file order. One whose controller is given too is counted with that.
    workloads: Sequence[WorkloadResult] = ()
    #: The other objects of `-f` that a ResourceQuota refuses, with the API server's sentence.
    over_quota: Sequence[tuple[Ref, str]] = ()
    #: Those that have one of `placements`.
    gangs: Sequence[GangResult] = ()
    #: Those of `-f`, and the others whose jobs they change.
    queues: Sequence[QueueResult] = ()

    @property
    def fine(self) -> bool:
        """Whether every pod has a node, and no what-if is blocked or costs a pod for good."""
        troubled = self._losses() or self.refusals or self.stranded or self.over_quota
        placed = all(each.pod.node_name for each in self.placements)
        return placed and not troubled and all(each.fine for each in self.workloads)

    def _losses(self) -> list[EvictedPod]:
        return [each for each in self.evictions if each.is_a_loss and each.cause not in FOR_ROOM]

    def _pods(self) -> list[Json]:
        """Return the placed pods and all that a what-if harms, so that scripts need one key."""
        entries = [
            *((each.pod, each.explanation) for each in self.placements),
            *((replace(each.pod, node_name=""), each.loss) for each in self._losses()),
            *((each.pod, f"It cannot be evicted: {each.message}.") for each in self.refusals),
            *((pod, STRANDED) for pod in self.stranded),
        ]
        by_name: dict[tuple[str, str], Json] = {}
        for pod, message in entries:
            entry = by_name.setdefault((pod.namespace, pod.name), _named(pod) | {"message": ""})
            if entry["node"] == (pod.node_name or None):
                entry["message"] = entry["message"] or message
        for each in self.placements:
            by_name[each.pod.namespace, each.pod.name] |= _reason(past_limit=each.past_limit)
        return list(by_name.values())

    def as_json(self) -> Json:
        """Return the answer that `-o json` prints."""
        return {
            "workloads": [each.as_json() for each in self.workloads],
            "gangs": [each.as_json() for each in self.gangs],
            "pods": self._pods(),
            "evictions": [each.as_json() for each in self.evictions],
            "blocked": [_named(each.pod) | {"message": each.message} for each in self.refusals],
            "overQuota": [ref._asdict() | {"message": why} for ref, why in self.over_quota],
            "notes": list(self.notes),
        } | ({"queues": [each.as_json() for each in self.queues]} if self.queues else {})


def _reason(*, past_limit: bool) -> Json:
    return {"reason": WAITING_FOR_QUOTA} if past_limit else {}


def _named(pod: Pod) -> Json:
    return {"namespace": pod.namespace, "name": pod.name, "node": pod.node_name or None}
