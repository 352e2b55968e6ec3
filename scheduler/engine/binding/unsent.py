"""Bindings that are decided and not sent yet, and what each waits for.

In order: its own and its gang's reservations at PreBind; the Binding of the pod that its required
affinity counts on; and a moment in which another scheduler might take the same room, or place a pod
that must keep its distance.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from scheduler.engine.binding.affinity_pods import (
    AffinityPods,
    Separation,
    separation_of,
    shares_domain,
)
from scheduler.engine.instructions import Bind
from scheduler.engine.other_schedulers import HEAD_START, OtherSchedulers
from scheduler.engine.queue.heap import Timers
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.cleanup import remove_nested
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
    #: Other schedulers' pods that waited then, and that a rule keeps apart from these.
    separation: Separation = field(default_factory=dict)


class UnsentBindings:
    """The assumed pods whose Binding is held back, in batches that are sent all or none."""

    def __init__(
        self,
        cluster: Cluster,
        framework_for: Callable[[Pod], Framework],
        affinity_pods: AffinityPods,
        others: OtherSchedulers,
        send: Callable[[Iterable[Bind]], None],
        forget: Callable[[str], None],
    ) -> None:
        """`forget` returns the pod with a UID to the queue, with the rest of its batch."""
        self._cluster, self._framework_for = cluster, framework_for
        self._affinity_pods, self._others, self._send = affinity_pods, others, send
        self._forget = forget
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
        """When `review` next has work."""
        return self._timers.due

    def on_node(self, node_name: str) -> list[Pod]:
        """Return the pods that are assumed on a node and not sent, in the order of decision."""
        return list(filter(None, map(self._cluster.pods.get, self._on_node.get(node_name, ()))))

    def has_peers(self, uid: str) -> bool:
        """Return whether a pod is in a batch with others."""
        return uid in self._batches and len(self._batches[uid].nodes) > 1

    def expect(self, nodes: dict[str, str]) -> None:
        """Start a batch of pods that are about to be assumed. `nodes` is by UID."""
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
        """Take in that a pod is bound where it was assumed, though perhaps by someone else."""
        if batch := self._batches.get(uid):
            self._unindex(uid, batch.nodes.pop(uid))
            batch.ready = [bind for bind in batch.ready if bind.pod.uid != uid]
            self._advance(batch)
        for dependent in self._awaiting.pop(uid, ()):
            dependent.awaited.remove(uid)
            self._advance(dependent)

    def drop(self, uid: str) -> Collection[str]:
        """Give up the batch of a pod that will not be bound. Return the UIDs of its other pods."""
        if (batch := self._batches.get(uid)) is None:
            return ()
        self._close(batch)
        return [each for each in batch.nodes if each != uid]

    def counting_on(self, uid: str) -> list[str]:
        """Return the UIDs of one pod in each batch that waits for this one to be bound."""
        return [next(iter(batch.nodes)) for batch in self._awaiting.get(uid, ())]

    def review(self, now: float) -> None:
        """Send or forget the batches whose wait for other schedulers is over."""
        for batch in self._timers.expired(now):
            if batch.separation and shares_domain(
                self._cluster, batch.separation, batch.nodes.values()
            ):
                self._forget(next(iter(batch.nodes)))
            else:
                self._advance(batch)

    def _advance(self, batch: _Batch) -> None:
        if batch.nodes and (len(batch.ready) < len(batch.nodes) or batch.awaited):
            return
        self._timers.discard(batch)
        if awaited := set(self._awaited_by(batch)):
            batch.awaited = awaited
            for uid in awaited:
                self._awaiting.setdefault(uid, {})[batch] = None
            return
        if self._others and (due := self._next_check(batch)) > self._cluster.clock():
            self._timers.set(batch, due)
            return
        self._close(batch)
        if len(together := tuple(batch.nodes)) > 1:
            batch.ready = [replace(bind, together=together) for bind in batch.ready]
        self._send(batch.ready)

    def _next_check(self, batch: _Batch) -> float:
        """Return when to ask again whether the other schedulers have had their chance."""
        if batch.since == math.inf:
            batch.since = self._cluster.clock()
            if batch.ready and (theirs := self._others.newest_in(batch.ready[0].pod.namespace)):
                roles = islice({b.pod.spec: b.pod for b in batch.ready}.values(), _MOST_ROLES)
                batch.separation = separation_of(
                    theirs, ((p, self._framework_for(p)) for p in roles)
                )
        looks = []
        for name in set(batch.nodes.values()):
            if (row := self._cluster.nodes.rows.get(name)) is not None:
                unsent = self.on_node(name)
                own = [pod for pod in unsent if pod.uid in batch.nodes]
                looks.append(self._others.next_check(row, own, unsent, batch.since))
        return max([*looks, batch.since + HEAD_START if batch.separation else -math.inf])

    def _awaited_by(self, batch: _Batch) -> Iterator[str]:
        for uid in (bind.pod.uid for bind in batch.ready if bind.pod.spec.pod_affinity.required):
            if pod := self._cluster.pods.get(uid):
                framework = self._framework_for(pod)
                yield from self._affinity_pods.awaited(framework, pod, batch.nodes, self)

    def _close(self, batch: _Batch) -> None:
        self._timers.discard(batch)
        for uid, node_name in batch.nodes.items():
            self._unindex(uid, node_name)
        while batch.awaited:
            remove_nested(self._awaiting, batch.awaited.pop(), batch)

    def _unindex(self, uid: str, node_name: str) -> None:
        del self._batches[uid]
        remove_nested(self._on_node, node_name, uid)
