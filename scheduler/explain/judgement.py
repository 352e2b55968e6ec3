"""What would become of one pod, and why."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis.blockers import in_full_order, rank_nodes
from scheduler.diagnosis.devices.errors import advice_on_error
from scheduler.diagnosis.holds import Hold, HoldFinder
from scheduler.diagnosis.teams import TeamStatus, team_status
from scheduler.engine.cycle import DoesNotFit
from scheduler.engine.preemption.search import Plan
from scheduler.explain.device_reasons import device_reasons
from scheduler.explain.devices import Grant, awaited_devices, claim_hold, given_back, grants
from scheduler.explain.node_reasons import node_reasons
from scheduler.explain.reason import Reason
from scheduler.explain.teams import by_evicting, queue_reasons, teams_of_victims
from scheduler.explain.topology_reasons import topology_reasons
from scheduler.explain.volume_reasons import volume_reasons
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.faults import PluginFaultError, PodError
from scheduler.framework.runner import Framework
from scheduler.model.affinity import PodAffinity
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.model.taints import CORDON
from scheduler.model.wire import Toleration
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.plugins.quota.table import QueueTable
from scheduler.snapshot.claim_controller import deallocated
from scheduler.snapshot.objects import Snapshot
from scheduler.snapshot.reservations import held_back_from, reservation_against
from scheduler.snapshot.view import ClusterView
from scheduler.state.nodes import NodeTable
from scheduler.state.trial import Trial
from scheduler.state.vectors import Mask, Vector

Verdict = Literal[
    "Fits",
    "Preempts",
    "Bound",
    "DoesNotFit",
    "Gated",
    "NoScheduler",
    "WaitingForGang",
    "WaitingForQuota",
    "Reserved",
    "OverQuota",
    "Refused",
    "NoPods",
    "Error",
]
#: The verdicts that call for no change.
FINE = ("Fits", "Preempts", "Bound", "NoPods")


class Scored(NamedTuple):
    """A feasible node with its scores."""

    node_name: str
    #: Weighted, by plugin.
    scores: dict[str, int]

    @property
    def total(self) -> int:
        """The sum of the scores."""
        return sum(self.scores.values())


class NodeGroup(NamedTuple):
    """Nodes that are rejected for the same reasons, the nearest first."""

    rows: list[int]
    names: list[str]
    reasons: list[Reason]


@dataclasses.dataclass(frozen=True)
class Judgement:
    """What the filters, the scorers and preemption make of one pod."""

    pod: Pod
    nodes: NodeTable
    holds: list[Hold]
    reasons: list[Reason]
    #: How far each row is from taking the pod. Infinite for one that is no node.
    distances: Vector
    evaluation: Evaluation
    plan: Plan | None = None
    #: Why preemption does not help, where there are pods that it might evict.
    no_plan: str = ""
    #: Why the pod cannot be judged or scored.
    error: str = ""
    #: Fields that were left out, since the pod's own scheduler may know them.
    unevaluated: tuple[str, ...] = ()
    #: What it would get on the best node.
    devices: Sequence[Grant] = ()
    #: The names of the claims that are taken to have been deallocated first.
    deallocated: Sequence[str] = ()
    #: As `awaited_devices` gives it.
    awaited: str = ""
    #: None for a pod in no Queue.
    team: TeamStatus | None = None
    #: How the `plan` makes room, to follow "fits".
    means: str = ""

    @property
    def feasible(self) -> int:
        """The number of nodes that pass the filters."""
        return len(self.evaluation.rows)

    @property
    def verdict(self) -> Verdict:
        """What becomes of the pod, in one word."""
        waits_for_quota = self.team and self.team.past_limit
        if self.holds:
            return (
                "WaitingForQuota" if waits_for_quota and self.is_reserved else self.holds[0].verdict
            )
        if self.error:
            return "Error"
        if self.feasible or self.plan:
            return "Fits" if self.feasible else "Preempts"
        return "WaitingForQuota" if waits_for_quota else "DoesNotFit"

    @property
    def is_reserved(self) -> bool:
        """Whether another's reservation is what first holds the pod back."""
        return bool(self.holds) and self.holds[0].verdict == "Reserved"

    @cached_property
    def nearest_row(self) -> int:
        """The row of the node that comes nearest to taking the pod. Ties fall by name."""
        rows = np.flatnonzero(self.distances == self.distances.min()).tolist()
        return self.nodes.rows[min([self.nodes.by_row[row].name for row in rows])]

    @property
    def on_every_node(self) -> list[Reason]:
        """The reasons that lie with the pod itself."""
        return [each for each in self.reasons if each.mask is None]

    @property
    def on_nearest(self) -> list[Reason]:
        """The nearest node's other reasons."""
        return [
            each for each in self.reasons if each.mask is not None and each.mask[self.nearest_row]
        ]

    def node_groups(self) -> list[NodeGroup]:
        """Return the nodes with reasons of their own, grouped by those, the nearest first."""
        by_row, distances = self.nodes.by_row, self.distances.tolist()
        indexes: dict[int, list[int]] = {}
        for index, reason in enumerate(self.reasons):
            for row in [] if reason.mask is None else np.flatnonzero(reason.mask).tolist():
                indexes.setdefault(row, []).append(index)
        alike: dict[tuple[int, ...], list[int]] = {}
        for row in sorted(indexes, key=lambda row: (distances[row], by_row[row].name)):
            alike.setdefault(tuple(indexes[row]), []).append(row)
        return [
            NodeGroup(rows, [by_row[row].name for row in rows], [self.reasons[i] for i in shared])
            for shared, rows in alike.items()
        ]

    @property
    def partial(self) -> str:
        """A sentence on the fields that were left out, or "" if none was."""
        fields, scheduler = ", ".join(self.unevaluated), self.pod.spec.scheduler_name
        return fields and (
            f"This answer is partial: Berth does not evaluate {fields}, which {scheduler} may."
        )

    @property
    def cause(self) -> str:
        """The gist, in words that pods stuck for a like reason share."""
        if self.holds:
            return "; ".join(hold.reason for hold in self.holds)
        match self.verdict:
            case "Error":
                return self.error
            case "Preempts" if self.pod.nominated_node:
                return "nominated, and waits for preempted pods to go"
            case "Fits" if self.awaited:
                return "has its devices, and waits for their binding conditions"
            case "Fits" if self.pod.nominated_node:
                return "nominated, and waits for its scheduler"
            case "Fits" if self.unevaluated:
                return f"fits, unless {', '.join(self.unevaluated)} is in the way"
            case "Fits":
                return "fits, and waits for its scheduler"
            case "Preempts":
                return f"fits {self.means}"
            case "WaitingForQuota" if self.team:
                return self.team.limit_cause
        causes = (each.cause or each.rule for each in (*self.on_every_node, *self.on_nearest))
        return "; ".join(dict.fromkeys(causes)) or "the cluster has no nodes"

    def settled(self) -> "Judgement":
        """Return it with its sentences on the cluster worked out now, before a trial is undone."""
        reasons = [
            each._replace(context=partial(str, each.context())) if each.context else each
            for each in self.reasons
        ]
        return dataclasses.replace(self, reasons=reasons)

    def ranking(self) -> list[Scored]:
        """Return the feasible nodes, best first."""
        columns = {name: each.tolist() for name, each in self.evaluation.score_vectors().items()}
        scored = (
            Scored(name, {plugin: int(column[index]) for plugin, column in columns.items()})
            for index, name in enumerate(self.evaluation.feasible_nodes())
        )
        return sorted(scored, key=lambda each: (-each.total, each.node_name))


class Judge:
    """What works out judgements against one view of the cluster."""

    def __init__(self, view: ClusterView, holds: HoldFinder) -> None:
        self._view, self._holds = view, holds

    def judge(self, pod: Pod, *, exists: bool = True) -> Judgement:
        """Return the pod's judgement. A plugin that fails on it gives the verdict `Error`."""
        view, holds = self._view, list[Hold]()
        try:
            judgement = self._with_claims_freed(pod, exists=exists)
            return self._with_claims_awaited(judgement) if exists else judgement
        except PluginFaultError as error:
            words = error.in_full()
        except PodError as error:
            holds = [hold for hold in self._holds.of(pod) if exists or not hold.presumed]
            advice = advice_on_error(view.cluster, view.snapshot, pod)
            words = f"{error}. {advice}" if advice else str(error)
        nodes = view.cluster.nodes
        nothing = Evaluation(nodes, [], np.zeros(0, np.intp))
        reasons, far = [Reason(words, None)], np.where(nodes.present, 0, np.inf)
        return Judgement(pod, nodes, holds, reasons, far, nothing, error=words)

    def _with_claims_awaited(self, judgement: Judgement) -> Judgement:
        """Return the judgement with what a quota, the claim controller or a driver holds up."""
        view, pod = self._view, judgement.pod
        # A lack of devices outlasts a slow controller, so it is the better answer.
        if (hold := claim_hold(view, pod)) and (
            hold.verdict != "Error" or judgement.verdict in FINE
        ):
            judgement.holds.append(hold)
        awaited = awaited_devices(view.cluster.table(DeviceTable), pod)
        return dataclasses.replace(judgement, awaited=awaited) if awaited else judgement

    def _with_claims_freed(self, pod: Pod, *, exists: bool) -> Judgement:
        """Judge a pod as its next attempt would, if this one only gives its devices back."""
        cluster, judgement = self._view.cluster, self._with_reservations(pod, exists=exists)
        if not (claims := given_back(self._view.framework_for(pod), pod, judgement.evaluation)):
            return judgement
        names = [each.name for each in claims if each.key not in cluster.table(DeviceTable).vacated]
        with Trial(cluster) as trial:
            for claim in claims:
                if claim.extended:
                    trial.delete(claim)
                else:
                    trial.update(deallocated(claim))
            judgement = self._with_reservations(pod, exists=exists).settled()
        return dataclasses.replace(judgement, deallocated=names)

    def _with_reservations(self, pod: Pod, *, exists: bool) -> Judgement:
        """Judge a pod that only a reservation keeps waiting without it, and tell it of it."""
        view, judgement = self._view, self._judge(pod, exists=exists)
        if view.reservations and not (judgement.feasible or judgement.plan):
            with view.without_reservations():
                if len(view.filter(judgement.pod).rows):
                    judgement = self._judge(pod, exists=exists).settled()
                    nodes = judgement.evaluation.feasible_nodes()
                    judgement.holds.append(
                        Hold("Reserved", held_back_from(nodes, view.reservations))
                    )
                    return judgement
        if judgement.feasible and (kept := reservation_against(pod)):
            judgement.holds.append(Hold("Reserved", kept))
        return judgement

    def _judge(self, pod: Pod, *, exists: bool) -> Judgement:
        view = self._view
        if pod.node_name and view.cluster.team_of(pod):
            # It passes no scheduler, and its kubelet knows nothing of Queues.
            with Trial(view.cluster) as trial:
                for queue in list(view.cluster.table(QueueTable).queues.values()):
                    trial.delete(queue)
                return self._judge(pod, exists=exists).settled()
        unevaluated, pod = view.policy.left_out_of(pod), view.policy.as_judged(pod)
        pod = self._as_its_kubelet_sees(pod) if pod.node_name else pod
        # Someone may well ask about a file before installing its scheduler.
        holds = [hold for hold in self._holds.of(pod) if exists or not hold.presumed]
        framework, (tried, evaluation) = view.framework_for(pod), view.filter_ways(pod)
        reasons, far = _reasons(framework, tried, view.snapshot)
        plan, no_plan = None, ""
        if not len(evaluation.rows):
            tried, plan, no_plan = self._preempt(pod)
        error = pod.spec.refusal or self._score(tried, evaluation)
        nodes = view.cluster.nodes
        judgement = Judgement(
            pod, nodes, holds, reasons, far, evaluation, plan, no_plan, error, unevaluated
        )
        judgement = self._with_team(judgement, tried)
        if error or not (judgement.feasible and view.cluster.table(DeviceTable).concerns(pod)):
            return judgement
        names = [each.node_name for each in judgement.ranking()]
        best = pod.nominated_node if pod.nominated_node in names else names[0]
        return dataclasses.replace(judgement, devices=grants(framework, tried, best))

    def _with_team(self, judgement: Judgement, tried: Pod) -> Judgement:
        """Return the judgement with where the pod's team stands, and whose its victims are."""
        cluster, victims = self._view.cluster, judgement.plan.victims if judgement.plan else ()
        team = None if judgement.error else team_status(self._view.framework_for(tried), [tried])
        theirs = teams_of_victims(cluster, tried, victims)
        means = by_evicting(cluster.team_of(tried), (theirs.get(each.uid) for each in victims))
        return dataclasses.replace(judgement, team=team, means=means)

    def _as_its_kubelet_sees(self, pod: Pod) -> Pod:
        """Return the pod freed of cordons, `NoSchedule` taints, pod affinity and spread."""
        node = self._view.cluster.nodes.get(pod.node_name)
        taints = [t for t in (*(node.taints if node else ()), CORDON) if t.effect == "NoSchedule"]
        waived = (Toleration(t.key, "Equal", t.value, t.effect) for t in taints)
        tolerations = (*pod.spec.tolerations, *waived)
        spec = replace(pod.spec, tolerations=tolerations, pod_affinity=PodAffinity(), spread=())
        return replace(pod, spec=spec)

    def _preempt(self, pod: Pod) -> tuple[Pod, Plan | None, str]:
        """Return the pod as it is tried, and its plan or else why it has none."""
        cluster = self._view.cluster
        any_victims = cluster.pods.columns.lowest_priority < pod.spec.priority
        if pod.node_name or not (any_victims or cluster.team_of(pod)):
            return pod, None, ""
        decision = self._view.decide(pod)
        assert isinstance(decision, DoesNotFit)
        tried = pod.as_entitled(decision.entitled_to)
        if isinstance(decision.plan, Plan):
            return tried, decision.plan, ""
        return tried, None, decision.message.partition(" preemption: ")[2]

    def _score(self, pod: Pod, evaluation: Evaluation) -> str:
        """Return what went wrong, if anything did."""
        # The engine has no need to score a sole node, but scores it alike if it is there twice.
        sole = len(evaluation.rows) == 1
        scored = Evaluation(evaluation.nodes, [], evaluation.rows.repeat(2 if sole else 1))
        try:
            self._view.framework_for(pod).score(pod, scored)
        except PluginError as error:
            words = error.in_full() if isinstance(error, PluginFaultError) else str(error)
            return "" if sole else words
        count = len(evaluation.rows)
        evaluation.scores = {name: each[:count] for name, each in scored.score_vectors().items()}
        return ""


def _reasons(framework: Framework, pod: Pod, snapshot: Snapshot) -> tuple[list[Reason], Vector]:
    """Return the blockers in words, and each node's distance."""
    cluster, reasons, orders = framework.cluster, list[Reason](), []
    of_devices = partial(device_reasons, snapshot)
    describers = node_reasons, volume_reasons, of_devices, topology_reasons, queue_reasons
    with Trial(cluster) as trial:
        for ranking in rank_nodes(framework, pod, trial):
            orders.append((len(ranking.evaluation.rows) > 0, in_full_order(cluster, pod, ranking)))
            for blocker in ranking.blockers:
                for describe in describers:
                    reasons += describe(cluster, pod, blocker)
    return list(_each_rule_once(reasons)), min(orders, key=lambda each: each[0])[1]


def _each_rule_once(reasons: Iterable[Reason]) -> Iterator[Reason]:
    """Yield the reasons, each without the nodes that have had its rule already."""
    told: dict[str, Mask | None] = {}
    for reason in reasons:
        rest = union = reason.mask
        if (earlier := told.get(reason.rule)) is None and reason.rule in told:
            continue
        if earlier is not None and reason.mask is not None:
            rest, union = reason.mask & ~earlier, reason.mask | earlier
        told[reason.rule] = union
        if rest is None or rest.any():
            yield reason._replace(mask=rest)
