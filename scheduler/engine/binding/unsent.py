"""Bindings that are decided and not sent yet, and what each waits for.

In order: its own and its gang's reservations at PreBind; the Binding of the pod that its required
affinity counts on; and a moment in which another scheduler might take the same room, or place a pod
that must keep its distance.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from scheduler.engine.binding.affinity_pods import Company
from scheduler.engine.binding.anti_affinity import Distances, came_near, distances_to
from scheduler.engine.instructions import Bind
from scheduler.engine.other_schedulers import MOMENT, OtherSchedulers
from scheduler.engine.queue.heap import Timers
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster

#: How many unlike members of a gang are held against the pods of other schedulers.
_MOST_ROLES = 8


@dataclass(slots=True, eq=False)
class _Batch:
    """Pods that were decided together, and are sent together or not at all."""

    #: Each pod's node, by UID.
    nodes: dict[str, str]
    ready: list[Bind] = field(default_factory=list)
    #: The UIDs of the pods that must be bound first.
    awaited: set[str] = field(default_factory=set)
    #: When it began to wait for other schedulers.
    since: float = math.inf
    #: Their pods that waited then, and that a rule keeps apart from these.
    distances: Distances = field(default_factory=dict)


class Unsent:
    def __init__(
        self,
        cluster: Cluster,
        framework_for: Callable[[Pod], Framework],
        company: Company,
        others: OtherSchedulers,
        send: Callable[[Iterable[Bind]], None],
        forget: Callable[[str], None],
    ) -> None:
        """`forget` puts the pod with a UID back in the queue, and the rest of its batch."""
        self._cluster, self._framework_for = cluster, framework_for
        self._company, self._others, self._send = company, others, send
        self._take_back = forget
        self._batches: dict[str, _Batch] = {}
        self._on_node: dict[str, dict[str, None]] = {}
        self._awaiting: dict[str, dict[_Batch, None]] = {}
        self._timers: Timers[_Batch] = Timers()

    def __len__(self) -> int:
        return len(self._batches)

    def __contains__(self, uid: object) -> bool:
        return uid in self._batches

    @property
    def due(self) -> float:
        return self._timers.due

    def on_node(self, node_name: str) -> list[Pod]:
        """The pods that are assumed there, in the order of their decisions."""
        return list(filter(None, map(self._cluster.pods.get, self._on_node.get(node_name, ()))))

    def has_peers(self, uid: str) -> bool:
        return uid in self._batches and len(self._batches[uid].nodes) > 1

    def expect(self, nodes: dict[str, str]) -> None:
        """These pods, by UID, are about to be assumed on these nodes as one batch."""
        batch = _Batch(nodes)
        for uid, node_name in nodes.items():
            self._batches[uid] = batch
            self._on_node.setdefault(node_name, {})[uid] = None

    def ready(self, bind: Bind) -> None:
        """Take in that a pod has nothing left to wait for at PreBind."""
        batch = self._batches[bind.pod.uid]
        batch.ready.append(bind)
        self._advance(batch)

    def bound(self, uid: str) -> None:
        """The pod is bound where it was assumed, though perhaps by someone else."""
        if batch := self._batches.get(uid):
            self._unfile(uid, batch.nodes.pop(uid))
            batch.ready = [bind for bind in batch.ready if bind.pod.uid != uid]
            self._advance(batch)
        for waiting in self._awaiting.pop(uid, ()):
            waiting.awaited.remove(uid)
            self._advance(waiting)

    def drop(self, uid: str) -> Collection[str]:
        """The pod will not be bound as planned. Return the UIDs of the rest of its batch."""
        if (batch := self._batches.get(uid)) is None:
            return ()
        self._close(batch)
        return [each for each in batch.nodes if each != uid]

    def counting_on(self, uid: str) -> list[str]:
        """The UIDs of one pod in each batch that waits for this one to be bound."""
        return [next(iter(batch.nodes)) for batch in self._awaiting.get(uid, ())]

    def review(self, now: float) -> None:
        for batch in self._timers.expired(now):
            if batch.distances and came_near(self._cluster, batch.distances, batch.nodes.values()):
                self._take_back(next(iter(batch.nodes)))
            else:
                self._advance(batch)

    def _advance(self, batch: _Batch) -> None:
        if batch.nodes and (len(batch.ready) < len(batch.nodes) or batch.awaited):
            return
        self._timers.discard(batch)
        if awaited := set(self._company_of(batch)):
            batch.awaited = awaited
            for uid in awaited:
                self._awaiting.setdefault(uid, {})[batch] = None
            return
        if self._others and (due := self._next_look(batch)) > self._cluster.clock():
            self._timers.set(batch, due)
            return
        self._close(batch)
        if len(together := tuple(batch.nodes)) > 1:
            batch.ready = [replace(bind, together=together) for bind in batch.ready]
        self._send(batch.ready)

    def _next_look(self, batch: _Batch) -> float:
        """When to ask again whether the other schedulers have had their chance."""
        if batch.since == math.inf:
            batch.since = self._cluster.clock()
            if batch.ready and (theirs := self._others.newest_in(batch.ready[0].pod.namespace)):
                roles = islice({b.pod.spec: b.pod for b in batch.ready}.values(), _MOST_ROLES)
                batch.distances = distances_to(theirs, ((p, self._framework_for(p)) for p in roles))
        looks = []
        for name in set(batch.nodes.values()):
            if (row := self._cluster.nodes.rows.get(name)) is not None:
                unsent = self.on_node(name)
                own = [pod for pod in unsent if pod.uid in batch.nodes]
                looks.append(self._others.next_look(row, own, unsent, batch.since))
        return max([*looks, batch.since + MOMENT if batch.distances else -math.inf])

    def _company_of(self, batch: _Batch) -> Iterator[str]:
        for bind in batch.ready:
            if bind.pod.spec.pod_affinity.required and (
                pod := self._cluster.pods.get(bind.pod.uid)
            ):
                yield from self._company.awaited(self._framework_for(pod), pod, batch.nodes, self)

    def _close(self, batch: _Batch) -> None:
        self._timers.discard(batch)
        for uid, node_name in batch.nodes.items():
            self._unfile(uid, node_name)
        while batch.awaited:
            del self._awaiting[uid := batch.awaited.pop()][batch]
            if not self._awaiting[uid]:
                del self._awaiting[uid]

    def _unfile(self, uid: str, node_name: str) -> None:
        del self._batches[uid], self._on_node[node_name][uid]
        if not self._on_node[node_name]:
            del self._on_node[node_name]
