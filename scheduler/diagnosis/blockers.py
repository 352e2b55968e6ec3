"""What keeps a pod off each node, and which nodes come nearest to taking it.

`berth explain` and hints both put this into words, so they name the same nodes. The nearest are
those whose blockers have the least sum of `Distance`. What other pods take up adds nothing to that
sum, which keeps a hint steady while they come and go.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis.devices.obstacle import Cause
from scheduler.diagnosis.devices.supply import offered, served_on
from scheduler.diagnosis.devices.unmet import Unmet, unmet_on
from scheduler.diagnosis.spelling import corrected, nodes_meeting
from scheduler.diagnosis.taints import blocking, idle, is_mistyped, meant_for, spell_taint
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.faults import blame
from scheduler.framework.filter import Facts, Filter, Rejection
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.model.record import Record
from scheduler.model.resources import PODS
from scheduler.model.selectors import NOTHING, NodeTerm, Requirement
from scheduler.model.taints import CORDON, Tolerations, guards_control_plane, marks_a_condition
from scheduler.model.wire import Taint
from scheduler.model.words import spell_requirement
from scheduler.plugins.dynamic_resources.facts import (
    AllocatedElsewhere,
    CannotAllocate,
    FailedSelector,
    SearchTooLong,
)
from scheduler.plugins.gang_topology import InAnotherDomain, InNoDomain
from scheduler.plugins.inter_pod_affinity import AntiAffinity, UnmetAffinity
from scheduler.plugins.node_affinity import Unselected
from scheduler.plugins.node_declared_features import UndeclaredFeature
from scheduler.plugins.node_name import NotNodeName
from scheduler.plugins.node_resources_fit import Shortage
from scheduler.plugins.node_unschedulable import Cordoned
from scheduler.plugins.pod_topology_spread import MissingSpreadKey
from scheduler.plugins.quota.facts import PastLimit
from scheduler.plugins.taint_toleration import UntoleratedTaint
from scheduler.plugins.unevaluated import Unevaluated
from scheduler.plugins.volumes.facts import MissingDriver, NoVolume, UnreachableVolume
from scheduler.state.cluster import Cluster
from scheduler.state.index_keys import PlacedTerm
from scheduler.state.trial import Trial
from scheduler.state.vectors import Mask, Vector

# Arbitrary. Both bound the edit distances that a pod with huge rules can cost.
_MOST_CORRECTIONS = 16
#: Pairs of a taint and a toleration.
MOST_PAIRS = 128
#: Arbitrary: how many kinds of node have their devices looked into, by default.
_DEVICE_EFFORT = 500


class Distance(IntEnum):
    """How strongly a blocker suggests that the pod was not meant for a node.

    Only the order and rough ratios matter. From `NO_AFFINITY_POD` on, each outweighs all before it.
    """

    #: It shows that the pod was meant for those very nodes, even more than for untainted ones.
    MISTYPED_TOLERATION = -5
    #: A cordon, or a taint for a node's condition.
    CONDITION = 10
    #: A taint that is tolerated with another value.
    OTHER_TOLERATION = 15
    TOO_SMALL = 20
    #: A rejection with no detail, as from a third-party plugin.
    UNKNOWN = 25
    NO_TOPOLOGY_KEY = 30
    POOL = 40
    #: It has devices of the class, but not such as the request wants.
    OTHER_DEVICES = 100
    CONTROL_PLANE = 150
    NO_VOLUME = 180
    NOT_OFFERED = 200
    NO_AFFINITY_POD = 10**4
    MISTYPED_LABEL = 10**5
    UNSELECTED = 10**6
    NOT_NAMED = 10**9
    NOT_NODE_NAME = 10**11


_DEVICE_DISTANCES = {
    Cause.POOL: Distance.CONDITION,
    Cause.TAINT: Distance.OTHER_TOLERATION,
    Cause.CAPACITY: Distance.OTHER_DEVICES,
    Cause.SELECTOR: Distance.OTHER_DEVICES,
    Cause.CLASS: Distance.NOT_OFFERED,
    Cause.UNKNOWN: Distance.NOT_OFFERED,
}


class Blocker(NamedTuple):
    """One thing that keeps a pod off some nodes."""

    #: A record from a rejection's detail, a `FailedTerm`, an `Unmet` or an `Undetailed`.
    fact: object
    mask: Mask
    distance: float | Vector = 0
    #: False for what may end as other pods come and go.
    lasting: bool = True
    #: Whether the fault is with the pod itself, wherever it might go.
    everywhere: bool = False


class FailedTerm(Record, frozen=True):
    """One way in which a node is `Unselected`."""

    #: "nodeSelector", "node affinity" or "addedAffinity".
    field: str
    #: The same with the term's position, if there are several.
    label: str
    #: None for an affinity that has no terms.
    term: NodeTerm | None
    #: The requirement that is not met. None if the term is not valid, or names other nodes.
    requirement: Requirement | None = None
    #: That with a typo put right, if no node meets it as it is.
    corrected: Requirement | None = None


class Undetailed(Record, frozen=True):
    """A rejection of which only the reason is known."""

    #: "" for a built-in plugin, whose reason says it all.
    plugin: str
    reason: str


class Ranking(NamedTuple):
    """One pass of the filters, as blockers. It holds only until the cluster next changes."""

    evaluation: Evaluation
    #: In the order of the filters.
    blockers: list[Blocker]
    #: Each node's sum, and infinite for a row that is no node.
    distances: Vector
    #: The nodes with the least sum. Of those that tie, the ones that are blocked alike.
    nearest: Mask


def rank_nodes(
    framework: Framework,
    pod: Pod,
    trial: Trial,
    *,
    redact: bool = False,
    most_terms: int | None = None,
    device_effort: int = _DEVICE_EFFORT,
) -> Iterator[Ranking]:
    """Yield a ranking without the nominated pods that matter, and then, if any do, one with them.

    As in a real attempt, a node must pass both, so the first in which none passes is what counts.
    With `redact`, it matters only whether a node has exactly what the pod names, and not whether
    it nearly has. `most_terms` limits the anti-affinity terms, since each takes a count of pods.
    `device_effort` limits the searches among nodes' devices.
    """
    trial.withdraw_nomination(pod.uid)
    ranker = _Ranker(framework.cluster, pod, redact, most_terms, device_effort)
    yield ranker.rank(framework.filter(pod))
    if nominated := framework.nominated_pods_for(pod):
        trial.add_nominated(nominated)
        yield ranker.rank(framework.filter(pod))


def in_full_order(cluster: Cluster, pod: Pod, ranking: Ranking) -> Vector:
    """Return the distances with ties broken: `nearest` first, then the node that lacks least."""
    lacking = np.zeros(cluster.nodes.size)
    for fact, mask, _, lasting, _ in ranking.blockers:
        lacking += mask * (not lasting)
        if isinstance(fact, Shortage):
            name, standing = fact.resource, cluster.standing(pod)
            has = cluster.resources[name].allocatable if lasting else cluster.room(name, standing)
            lacking += mask * np.clip(1 - has / fact.amount, 0, 1)
        elif isinstance(fact, Unmet):
            lacking += mask * fact.missing
    ordered: Vector = ranking.distances + (~ranking.nearest + lacking / (lacking + 1)) / 2
    return ordered


def terms_forbidding(cluster: Cluster, pod: Pod, *, nearby: bool) -> list[PlacedTerm]:
    """Return the terms behind an `ExistingAntiAffinity`. With `nearby`, only the namespace's."""
    terms = cluster.pods.anti_affinity_terms.as_written(
        pod, cluster.nodes.label_keys, nearby=nearby
    )
    labels = cluster.namespaces.labels(pod.namespace)
    return [each for each in terms if each.term.covers(pod.namespace, labels)]


class _Ranker:
    """What turns one pod's rejections into a `Ranking`."""

    def __init__(
        self, cluster: Cluster, pod: Pod, redact: bool, most_terms: int | None, device_effort: int
    ) -> None:
        self._device_effort = device_effort
        self._cluster, self._nodes, self._pod = cluster, cluster.nodes, pod
        self._redact, self._most_terms = redact, most_terms
        self._corrections: dict[Requirement, Requirement | None] = {}

    def rank(self, evaluation: Evaluation) -> Ranking:
        blockers = list(self._blockers(evaluation))
        distances = np.where(self._nodes.present, self._sum(blockers), np.inf)
        nearest = self._nodes.present & (distances == distances.min(initial=np.inf))
        nearest = nearest if self._redact else self._with_most_devices(nearest, blockers)
        for fact, mask, _, lasting, everywhere in blockers:
            if lasting and not everywhere and (blocked := nearest & mask).any():
                by_taint = isinstance(fact, UntoleratedTaint) and not self._redact
                nearest = self._tainted_alike(blocked) if by_taint else blocked
        return Ranking(evaluation, blockers, distances, nearest)

    def _with_most_devices(self, nearest: Mask, blockers: Iterable[Blocker]) -> Mask:
        """Return the nodes without those that count too few of a resource, if others have more."""
        for fact, mask, _, lasting, _ in blockers:
            if not (isinstance(fact, Shortage) and lasting and (small := nearest & mask).any()):
                continue
            if (served := nearest & served_on(self._cluster, fact.resource)).any():
                has = offered(self._cluster, fact.resource)
                nearest = nearest & ~small if has[served].max() > has[small].max() else nearest
        return nearest

    def _sum(self, blockers: Iterable[Blocker]) -> Vector:
        total = np.zeros(self._nodes.size)
        for each in blockers:
            if isinstance(each.distance, np.ndarray) or each.distance:
                np.add(total, each.distance + 0.0, out=total, where=each.mask)
        return total

    def _blockers(self, evaluation: Evaluation) -> Iterator[Blocker]:
        for plugin, rejection in evaluation.rejections:
            for fact, mask in self._facts(plugin, rejection):
                if mask is None:
                    yield Blocker(fact, self._nodes.present, everywhere=True)
                elif (nodes := mask & self._nodes.present).any():
                    yield from (each for each in self._weigh(fact, nodes) if each.mask.any())

    def _facts(self, plugin: Filter, rejection: Rejection) -> Facts:
        try:
            for index, (fact, mask) in enumerate(rejection.facts()):
                if index == self._most_terms and isinstance(fact, AntiAffinity):
                    break
                if fact is None or isinstance(fact, Unevaluated):
                    yield Undetailed("" if fact else plugin.name, rejection.reason), mask
                else:
                    yield fact, mask
        except Exception as error:
            blame(plugin, "filter", self._pod, error)

    def _weigh(self, fact: object, mask: Mask) -> Iterator[Blocker]:
        """Yield a fact with its distance, in parts where that differs from node to node."""
        match fact:
            case NotNodeName():
                yield Blocker(fact, mask, Distance.NOT_NODE_NAME)
            case Unselected():
                yield from self._unselected(fact, mask)
            case Cordoned():
                yield Blocker(fact, mask, Distance.CONDITION)
            case UntoleratedTaint():
                key = "taint distances", self._redact, self._pod.spec.tolerations
                yield Blocker(fact, mask, self._nodes.remember(key, self._taint_distances))
            case Shortage(resource, amount) if resource != PODS:
                allocatable = self._cluster.resources[resource].allocatable
                small, absent = mask & (allocatable < amount), mask & (allocatable <= 0)
                yield Blocker(fact, mask & ~small, lasting=False)
                yield Blocker(fact, small & ~absent, Distance.TOO_SMALL)
                yield Blocker(fact, absent, Distance.NOT_OFFERED)
            case CannotAllocate():
                for unmet, nodes in unmet_on(self._cluster, fact, mask, self._device_effort):
                    far = _DEVICE_DISTANCES.get(unmet.obstacle.cause, Distance.TOO_SMALL)
                    yield Blocker(unmet, nodes, far * unmet.lasting, unmet.lasting)
            case PastLimit(asked=asked, limit=limit) if asked > limit:
                yield Blocker(fact, mask, Distance.TOO_SMALL)
            case FailedSelector() | SearchTooLong():
                yield Blocker(fact, mask, Distance.UNKNOWN)
            case UnreachableVolume() | NoVolume() | MissingDriver() | AllocatedElsewhere():
                yield Blocker(fact, mask, Distance.NO_VOLUME)
            case UndeclaredFeature():
                yield Blocker(fact, mask, Distance.NOT_OFFERED)
            case InAnotherDomain():
                # Its peers show where it is meant to go.
                yield Blocker(fact, mask, Distance.NO_AFFINITY_POD, lasting=False)
            case MissingSpreadKey() | InNoDomain():
                yield Blocker(fact, mask, Distance.NO_TOPOLOGY_KEY)
            case UnmetAffinity(labelled=False):
                yield Blocker(fact, mask, Distance.NO_AFFINITY_POD + Distance.NO_TOPOLOGY_KEY)
            case UnmetAffinity():
                # The pods that it must be near show where it is meant to go.
                yield Blocker(fact, mask, Distance.NO_AFFINITY_POD, lasting=False)
            case Undetailed(plugin) if plugin:
                yield Blocker(fact, mask, Distance.UNKNOWN)
            case _:
                yield Blocker(fact, mask, lasting=False)

    def _unselected(self, fact: Unselected, mask: Mask) -> Iterator[Blocker]:
        """Yield each node's blockers for the term that it comes nearest to: any one would do."""
        if fact.selector.requirements:
            term = NodeTerm(fact.selector)
            yield from self._failures(FailedTerm("nodeSelector", "nodeSelector", term))
        if (terms := fact.terms) is None:
            return
        field = "addedAffinity" if fact.added else "node affinity"
        failing, valid = mask & ~self._nodes.matching_any(terms), []
        if not terms:
            yield Blocker(FailedTerm(field, field, None), failing, Distance.UNSELECTED)
        for number, term in enumerate(terms, start=1):
            label = field if len(terms) == 1 else f"{field} term {number} of {len(terms)}"
            if term.labels == NOTHING:
                yield Blocker(FailedTerm(field, label, term), failing, Distance.UNSELECTED)
            else:
                valid.append(list(self._failures(FailedTerm(field, label, term))))
        sums = [self._sum(blockers) for blockers in valid]
        least = reduce(np.minimum, sums, np.full(len(mask), np.inf))
        for blockers, total in zip(valid, sums, strict=True):
            held, failing = failing & (total == least), failing & (total != least)
            yield from (each._replace(mask=held & each.mask) for each in blockers)

    def _failures(self, failed: FailedTerm) -> Iterator[Blocker]:
        nodes, term = self._nodes, failed.term
        assert term is not None
        for wanted in sorted(term.labels.requirements, key=spell_requirement):
            meeting = nodes_meeting(nodes, wanted)
            theirs = failed.field == "addedAffinity"
            better = None if theirs or meeting.any() else self._corrected(wanted)
            fact = replace(failed, requirement=wanted, corrected=better)
            if better:
                meeting = nodes_meeting(nodes, better)
                yield Blocker(fact, meeting, Distance.MISTYPED_LABEL)
            yield Blocker(fact, nodes.present & ~meeting, Distance.UNSELECTED)
        if term.only_names is not None:
            yield Blocker(failed, nodes.present & ~nodes.named(term.only_names), Distance.NOT_NAMED)
        if term.except_names:
            yield Blocker(failed, nodes.named(term.except_names), Distance.UNSELECTED)

    def _corrected(self, wanted: Requirement) -> Requirement | None:
        if wanted not in self._corrections and len(self._corrections) < _MOST_CORRECTIONS:
            self._corrections[wanted] = corrected(self._nodes, wanted, redact=self._redact)
        return self._corrections.get(wanted)

    def _taint_distances(self) -> Vector:
        column, tolerations = self._nodes.taints, self._pod.spec.tolerations
        in_use = set(chain(*column.values))
        unused = idle(tolerations[: MOST_PAIRS // len(in_use)], in_use)
        distance = {each: self._of_taint(each, unused) for each in blocking(in_use, tolerations)}
        return column.map(lambda taints: sum(distance.get(each, 0) for each in taints or ()))

    def _of_taint(self, taint: Taint, unused: Tolerations) -> int:
        if taint == CORDON:
            return 0  # The cordon itself counts.
        if marks_a_condition(taint):
            return Distance.CONDITION
        if miss := meant_for(taint, unused, redact=self._redact):
            mistyped = is_mistyped(miss, taint, redact=self._redact)
            return Distance.MISTYPED_TOLERATION if mistyped else Distance.OTHER_TOLERATION
        return Distance.CONTROL_PLANE if guards_control_plane(taint) else Distance.POOL

    def _tainted_alike(self, among: Mask) -> Mask:
        """Return those of the nodes that the same taints forbid, the first such set by name."""
        column = self._nodes.taints
        sets = column.values_on(among)
        forbidding = set(blocking(set(chain(*sets)), self._pod.spec.tolerations))
        names = {each: sorted(map(spell_taint, forbidding.intersection(each))) for each in sets}
        first = min(names.values())
        return among & column.among(each for each in sets if names[each] == first)
