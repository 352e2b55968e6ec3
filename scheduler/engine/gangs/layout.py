"""Putting a gang's members on nodes, one after another, in a trial."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from random import Random
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from scheduler.engine.other_schedulers import OtherSchedulers
from scheduler.engine.preemption.queueing_hints import AnyFilter
from scheduler.engine.queue.pod_events import PodEventIndex
from scheduler.framework.evaluation import Diagnosis, Evaluation
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.model.resources import PODS
from scheduler.state.changes import PodChange
from scheduler.state.cluster import Cluster
from scheduler.state.trial import Trial
from scheduler.state.vectors import Indexes

# Arbitrary. So many members stand for a gang, where looking at all would cost too much.
_SAMPLE = 8

_T = TypeVar("_T")
#: A computation that may be long. It yields wherever it can be paused.
Work = Generator[None, None, _T]
#: Picks a node for a pod that fits on some.
Chooser = Callable[[Pod, Evaluation], str]


def finish(work: Work[_T]) -> _T:
    """Run a computation without a pause, and return its result."""
    try:
        while True:
            next(work)
    except StopIteration as done:
        result: _T = done.value
        return result


@dataclass
class Layout:
    """The nodes that one pass found for a gang's members, and why the others got none."""

    #: Each placed member's node, by UID, in the order in which they were placed.
    nodes: dict[str, str] = field(default_factory=dict)
    #: Why each of the others had none, by UID, with the members before it in place.
    failures: dict[str, Diagnosis] = field(default_factory=dict)


class Placer:
    """The trials in which one decision places members, kept so that it can be suspended.

    The cluster may change at any pause, so no slot may be held across one, except through `fresh`.
    """

    def __init__(
        self,
        cluster: Cluster,
        framework_for: Callable[[Pod], Framework],
        random: Random,
        others: OtherSchedulers | None = None,
    ) -> None:
        self.cluster = cluster
        self.framework_for = framework_for
        self.random = random
        #: Only a running engine follows the pods that wait for other schedulers.
        self.others = others
        #: How often the trials were replayed.
        self.replays = 0
        self._trials: list[Trial] = []

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Return a trial that may last across a pause."""
        with Trial(self.cluster) as trial:
            self._trials.append(trial)
            try:
                yield trial
            finally:
                self._trials.pop()

    def rewind(self) -> None:
        """Undo all open trials for now."""
        for trial in reversed(self._trials):
            trial.rewind()

    def replay(self) -> None:
        """Redo them after `rewind`."""
        self.replays += 1
        for trial in self._trials:
            trial.replay()

    def fresh(self, build: Callable[[], _T]) -> Callable[[], _T]:
        """Return a function that caches what `build` returns until the next `replay`."""
        built = lru_cache(1)(lambda replays: build())
        return lambda: built(self.replays)

    def filter(self, pod: Pod) -> Evaluation:
        """Run the filters for a pod, counting the nominated pods."""
        framework = self.framework_for(pod)
        return framework.filter(pod, framework.nominated_pods_for(pod))

    def lay_out(
        self, members: Sequence[Pod], choose: Chooser, *, all_or_none: bool = False
    ) -> Work[Layout]:
        """Place as many as will fit. With `all_or_none`, give up at the first that does not."""
        layout, places = Layout(), {pod.uid: place for place, pod in enumerate(members)}
        # A member that lacked peers is tried again only once a pod that it waits for is placed.
        awaiting_peers: PodEventIndex[int] = PodEventIndex()
        with self.trial() as trial:
            todo = members
            while todo:
                again: set[int] = set()
                for pod in todo:
                    yield
                    evaluation = self.filter(pod)
                    if len(evaluation.rows):
                        layout.failures.pop(pod.uid, None)
                        layout.nodes[pod.uid] = choose(pod, evaluation)
                        self.put(trial, pod, layout.nodes[pod.uid])
                        arrival = PodChange(None, pod)
                        for place in set(awaiting_peers.of(arrival)) if layout.failures else ():
                            awaiting_peers.remove(place)
                            again.add(place)
                        continue
                    if may_need_peers(pod):
                        events = AnyFilter(self.framework_for(pod)).pod_events(pod)
                        awaiting_peers.add(places[pod.uid], pod.namespace, events)
                    elif all_or_none:
                        return layout
                    layout.failures[pod.uid] = evaluation.diagnosis
                todo = [members[place] for place in sorted(again)]
        return layout

    def put(self, trial: Trial, pod: Pod, node_name: str) -> None:
        """Put a pod on a node with its reservations, or the next member would count on the same."""
        for reservation in self.framework_for(pod).reserve(pod, node_name):
            for record in reservation.edited_records():
                trial.update(record)
        trial.update(replace(pod, node_name=node_name))

    def by_score(self, pod: Pod, evaluation: Evaluation) -> str:
        """Return the feasible node with the highest score."""
        self.framework_for(pod).score(pod, evaluation)
        return evaluation.best_node(self.random)

    def tightest(self, pod: Pod, evaluation: Evaluation) -> str:
        """Return the fullest feasible node, since spreading can leave a large member none."""
        return self.tightest_of(pod, evaluation.rows)

    def tightest_of(self, pod: Pod, rows: Indexes) -> str:
        """Return the node, among `rows`, that has least free of what the pod asks for."""
        left, scarce = np.zeros(len(rows)), self.framework_for(pod).scarce
        for name, _ in scarce.requests(pod):
            free = scarce.free(name)[rows]
            left += free / max(1, free.max())
        return self.cluster.nodes.by_row[int(rows[left.argmin()])].name

    def roomiest(self, pod: Pod, evaluation: Evaluation) -> str:
        """Return the feasible node that has room for the most pods like this one."""
        scarce, rows = self.framework_for(pod).scarce, evaluation.rows
        fits = [scarce.free(name)[rows] / n for name, n in ((PODS, 1), *scarce.requests(pod))]
        return self.cluster.nodes.by_row[int(rows[np.min(fits, axis=0).argmax()])].name

    def are_tied(self, members: Sequence[Pod]) -> bool:
        """Return whether the first member's node may decide that of the others."""
        filters = self.framework_for(members[0]).filters
        return any(each.ties_to_peers(pod) for pod in members[:_SAMPLE] for each in filters)

    def as_in(self, nodes: Mapping[str, str], otherwise: Chooser) -> Chooser:
        """Return a chooser that takes a pod's node from `nodes` if it fits, or asks `otherwise`."""

        def choose(pod: Pod, evaluation: Evaluation) -> str:
            row = self.cluster.nodes.rows.get(nodes.get(pod.uid, ""), -1)
            return nodes[pod.uid] if row in evaluation.rows else otherwise(pod, evaluation)

        return choose


def may_need_peers(pod: Pod) -> bool:
    """Return whether a pod that does not fit now may fit once other members are placed."""
    return bool(pod.spec.pod_affinity.required or pod.spec.spread)


def nominees_first(members: Sequence[Pod], nominated: Mapping[str, str]) -> list[Pod]:
    """Return the members that are in `nominated`, in its order, and then the others."""
    places = {uid: place for place, uid in enumerate(nominated)}
    return sorted(members, key=lambda pod: places.get(pod.uid, len(places)))
