"""The pods that wait for other schedulers, and the room that those might give them.

Two schedulers that wake on the same event choose the same room, and a kubelet then fails one of
the two pods. The others cannot see what Berth is about to do, so Berth lets them go first.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from heapq import nlargest

from scheduler.engine.heap import Timers
from scheduler.engine.instructions import UNSCHEDULABLE
from scheduler.model.pod import Pod, PodSpec, total_requests
from scheduler.model.taints import repels
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.cluster import Cluster

#: Seconds that another scheduler gets to bind a pod that has just come, or just got room. It is
#: more than the second after which the Job controller replaces a pod that has ended.
_MOMENT = 1.5
#: Pods that end together free a node piece by piece. Seconds to wait for the next piece.
_SETTLING = 0.25
#: The longest that one Binding waits, however busy the other schedulers are.
LONGEST_WAIT = 2.0
#: Past so many different shapes, or rules in one pod, Berth takes a clash for granted.
_MOST_SHAPES, _MOST_RULES = 64, 200


@dataclass(slots=True)
class _Shape:
    """Waiting pods that ask the same of a node."""

    sample: Pod
    count: int = 0
    #: When the last of them came, or was bound.
    stirred: float = 0.0
    #: Those that their scheduler has tried, and that want nothing but room, by UID.
    short_of_room: dict[Hashable, Pod] = field(default_factory=dict)


class OtherSchedulers:
    def __init__(self, cluster: Cluster, longest_nomination: float) -> None:
        self._cluster, self._longest_nomination = cluster, longest_nomination
        self._shapes: dict[Hashable, _Shape] = {}
        #: The shape and the number of pods, by a pod's UID or by the key of a controller.
        self._filed: dict[Hashable, tuple[Hashable, int]] = {}
        self._expected: Timers[Hashable] = Timers()
        self._stirred = -math.inf
        #: When each node last gained room.
        self._freed: dict[str, float] = {}
        #: Each nominated pod's node, by UID, and when Berth stops keeping room there.
        self._nominated: dict[str, str] = {}
        self.nominations: Timers[str] = Timers()

    def __bool__(self) -> bool:
        """Whether any pod waits for another scheduler, or is about to."""
        if self._expected:
            self._stop_expecting()
        return bool(self._shapes)

    def update(self, pod: Pod) -> str:
        """Return the node on which to keep room for the pod, if its scheduler is making some."""
        spec, now = pod.spec, self._cluster.clock()
        if (key := _shape_of(spec)) != self._filed.get(pod.uid, (None,))[0]:
            self._file(pod.uid, pod, 1)
        if key and _wants_only_room(pod):
            self._shapes[key].short_of_room[pod.uid] = pod
        if not (key and pod.nominated_node) or spec.refusal:
            self._stop_counting_nomination(pod.uid)
            return ""
        if self._nominated.get(pod.uid) != pod.nominated_node:
            self._nominated[pod.uid] = pod.nominated_node
            self.nominations.set(pod.uid, now + self._longest_nomination)
        return pod.nominated_node if pod.uid in self.nominations else ""

    def expect(self, controller: Hashable, sample: Pod, count: int) -> None:
        """A controller is about to create such pods.

        Their scheduler hears of them no later than Berth, when a Binding may be on its way already.
        """
        self._stop_expecting()
        self._file(controller, sample, count)
        self._expected.set(controller, self._cluster.clock() + _MOMENT)

    def remove(self, pod: Pod) -> bool:
        """The pod is bound, or gone. Return whether it was waiting."""
        if pod.uid not in self._filed:
            return False
        if pod.node_name:  # Its scheduler is at work, and the next may follow.
            self._shapes[self._filed[pod.uid][0]].stirred = self._stirred = self._cluster.clock()
        self._unfile(pod.uid)
        self._stop_counting_nomination(pod.uid)
        return True

    def notice(self, change: Change | None) -> None:
        """A fact changed the cluster, and the other schedulers hear of it at the same time."""
        match change:
            case NodeChange(old, None) if old:
                self._freed.pop(old.name, None)
            case NodeChange(_, new) if new:
                self._freed[new.name] = self._cluster.clock()
            case PodChange(was, now) if was and was.node_name in self._cluster.nodes.rows:
                if now is None or now.spec.requests != was.spec.requests:
                    self._freed[was.node_name] = self._cluster.clock()

    def short_of_room(self, most: int) -> list[tuple[Pod, int]]:
        """One pod of each of the commonest shapes that would take any room, and their number."""
        crowds = nlargest(most, (shape.short_of_room for shape in self._shapes.values()), key=len)
        return [(next(iter(pods.values())), len(pods)) for pods in crowds if pods]

    def quiet_at(self, node_name: str, unsent: Sequence[Pod]) -> float:
        """When the others will have had their chance at the room that these assumed pods took."""
        cluster, freed = self._cluster, self._freed.get(node_name, -math.inf)
        latest, row = max(freed, self._stirred) + _MOMENT, cluster.nodes.rows.get(node_name)
        if latest <= cluster.clock() or row is None or len(self._shapes) > _MOST_SHAPES:
            return latest
        taken, wanted = total_requests(unsent), Counter[str]()
        ports = any(pod.spec.host_ports for pod in unsent)
        settled, stirred, clash = -math.inf, freed, False
        for shape in self._shapes.values():
            asked = total_requests([shape.sample])
            if not self._suits(shape.sample.spec, row, asked):
                continue
            if any(asked[name] > cluster.resources[name].free[row] + taken[name] for name in asked):
                settled = freed + _SETTLING
                continue
            wanted.update({name: amount * shape.count for name, amount in asked.items()})
            stirred = max(stirred, shape.stirred)
            clash |= ports and bool(shape.sample.spec.host_ports)
        clash |= any(wanted[name] > cluster.resources[name].free[row] for name in wanted & taken)
        return max(settled, stirred + _MOMENT) if clash else settled

    def _suits(self, spec: PodSpec, row: int, asked: Counter[str]) -> bool:
        """Whether such a pod might go on the node if that were empty."""
        resources, node = self._cluster.resources, self._cluster.nodes.by_row[row]
        if any(amount > resources[name].allocatable[row] for name, amount in asked.items()):
            return False
        return spec.size > _MOST_RULES or (
            spec.selects(node) and not repels(node.taints, spec.tolerations)
        )

    def _file(self, name: Hashable, sample: Pod, count: int) -> None:
        self._unfile(name)
        if (key := _shape_of(sample.spec)) is not None:
            self._filed[name] = key, count
            shape = self._shapes.setdefault(key, _Shape(sample))
            shape.count += count
            shape.stirred = self._stirred = self._cluster.clock()

    def _unfile(self, name: Hashable) -> None:
        if name in self._filed:
            key, count = self._filed.pop(name)
            self._shapes[key].count -= count
            self._shapes[key].short_of_room.pop(name, None)
            if not self._shapes[key].count:
                del self._shapes[key]

    def _stop_expecting(self) -> None:
        for controller in self._expected.expired(self._cluster.clock()):
            self._unfile(controller)

    def _stop_counting_nomination(self, uid: str) -> None:
        if self._nominated.pop(uid, None):
            self.nominations.discard(uid)


def _shape_of(spec: PodSpec) -> Hashable:
    """None for a pod that no scheduler may place yet."""
    rules = spec.tolerations, spec.node_selector, spec.node_affinity.required
    return None if spec.gates else (spec.requests.actual, bool(spec.host_ports), *rules)


def _wants_only_room(pod: Pod) -> bool:
    spec, said = pod.spec, pod.scheduled_condition
    if said is None or said.reason != UNSCHEDULABLE or spec.size > _MOST_RULES:
        return False
    rules = (
        spec.pod_affinity.required,
        spec.pod_affinity.forbidden,
        [c for c in spec.spread if c.hard],
    )
    return not any((*rules, spec.host_ports, spec.mounts.claims, spec.unevaluated))
