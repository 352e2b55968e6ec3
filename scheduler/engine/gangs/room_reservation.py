"""Room that is kept for a gang or a pod that does not fit yet, and what is said about it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.engine.gangs.reservation_queue import Requester
from scheduler.engine.instructions import HOLDING, RESERVATION
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.model.standing import Standing
from scheduler.model.words import rfc3339
from scheduler.state.cluster import Cluster

_NODES_NAMED = 10


class NominationRequest(NamedTuple):
    """A gang's or a single pod's request to reserve room, made anew for each decision."""

    requester: Requester
    namespace: str
    #: "gang" or "pod", and its name.
    kind: str
    name: str
    framework: Framework
    standing: Standing
    #: When it began to wait for a node.
    since: float
    #: Seconds until it is old enough, and the most that its reservation would last.
    due_in: float
    length: float


@dataclass(slots=True)
class RoomReservation:
    """Room that is kept for one gang or pod as it comes free, through nominations."""

    request: NominationRequest
    cluster: Cluster
    began: float
    #: When it last got closer to having its room.
    progressed: float
    #: The pods whose message says that it holds them back, by UID, each with its namespace.
    held_back: dict[str, str] = field(default_factory=dict)
    #: The UIDs of the pods that have room, and their nodes.
    uids: frozenset[str] = frozenset()
    node_names: frozenset[str] = frozenset()
    #: Each member's room is kept against pods up to its own standing. This is the highest.
    _top: Standing = Standing(0)  # noqa: RUF009 (it is immutable)
    #: The amounts that it keeps, by resource and then by node.
    _held: Mapping[str, Counter[str]] = field(default_factory=dict)
    _least_short: float | None = None

    @property
    def deadline(self) -> float:
        """When it ends at the latest."""
        return self.began + self.request.length

    @property
    def ends(self) -> float:
        """When it ends if nothing more comes free."""
        idle = self.request.framework.profile.gang_args.reserve_idle
        return min(self.deadline, self.progressed + idle)

    def move(self, members: Sequence[Pod], nodes: Mapping[str, str]) -> None:
        """Keep room for these members from now on, on `nodes`, which is by UID."""
        held: dict[str, Counter[str]] = defaultdict(Counter)
        members = [pod for pod in members if pod.uid in nodes]
        for pod in members:
            for name, amount in self.request.framework.scarce.requests(pod):
                held[name][nodes[pod.uid]] += amount
        self._held, self.node_names = dict(held), frozenset(nodes.values())
        self.uids = frozenset(nodes)
        self._top = max(map(self.cluster.standing, members))
        self.note_progress()

    def note_progress(self) -> None:
        """Record if it is closer to its room than ever. Pods that come and go do not prolong it."""
        short = sum(
            1 - sum(self._idle(name).values()) / max(1, held.total())
            for name, held in self._held.items()
        )
        if self._least_short is None or short < self._least_short:
            self._least_short, self.progressed = short, self.cluster.clock()

    def idle_units(self) -> dict[str, int]:
        """Return how many units of scarce resources are free and kept for it, on each node."""
        idle = dict.fromkeys(sorted(self.node_names), 0)
        for kind in self.request.framework.scarce.offered():
            for node_name, amount in self._idle(kind).items():
                idle[node_name] += int(amount)
        return idle

    def is_against(self, pod: Pod) -> bool:
        """Return whether the room is kept from a pod."""
        own = self.request.requester in (pod.uid, pod.spec.group and pod.spec.group.key)
        return not own and self._top.holds_against(self.cluster.standing(pod))

    def message_for_holder(self) -> str:
        """Return the sentence that tells the holder what is reserved, and until when."""
        idle = self.idle_units()
        names = ", ".join(list(idle)[:_NODES_NAMED])
        if len(idle) > _NODES_NAMED:
            names += f" and {len(idle) - _NODES_NAMED} more nodes"
        count, unit = sum(idle.values()), self.request.framework.scarce.unit
        cost = f"1 {unit} idles" if count == 1 else f"{count} {unit}s idle"
        sentence = f"{HOLDING}{names}, where {cost} for it, until {rfc3339(self.deadline)}"
        if self.ends < self.deadline:
            sentence += f", or until {rfc3339(self.ends)} if nothing more comes free"
        return f"{sentence}."

    def message_for(self, pod: Pod) -> str:
        """Return the sentence for a pod that it holds back."""
        request = self.request
        return held_back_message(pod, request.namespace, request.kind, request.name, self.deadline)

    def nodes_still_short(self) -> set[str]:
        """Return the nodes on which not all of the reserved room is free yet."""
        idle = {name: self._idle(name) for name in self._held}
        return {
            node_name
            for name, held in self._held.items()
            for node_name, amount in held.items()
            if idle[name].get(node_name, 0) < amount
        }

    def _idle(self, name: str) -> dict[str, float]:
        rows, free = self.cluster.nodes.rows, self.request.framework.scarce.free(name)
        return {
            node_name: min(amount, max(0.0, free[rows[node_name]]))
            for node_name, amount in self._held.get(name, Counter()).items()
            if node_name in rows
        }


def held_back_message(pod: Pod, namespace: str, kind: str, name: str, until: float) -> str:
    """Return the sentence for a pod that is held back. It gives no other namespace's names."""
    holder = f"the {kind} {name}" if namespace == pod.namespace else f"another namespace's {kind}"
    return (
        f"{RESERVATION}room that this pod could use is kept for {holder}, "
        f"until {rfc3339(until)} at the latest."
    )
