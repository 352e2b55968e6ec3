"""What would become of one pod, and why."""

import dataclasses
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis.holds import Hold, HoldFinder
from scheduler.engine.cycle import DoesNotFit
from scheduler.engine.preemption.search import Plan
from scheduler.explain.blocker import Blocker, distances
from scheduler.explain.blockers import BlockerSearch
from scheduler.framework.evaluation import Evaluation
from scheduler.model.affinity import PodAffinity
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.model.taints import CORDON
from scheduler.model.wire import Toleration
from scheduler.snapshot.reservations import held_back_from, reservation_against
from scheduler.snapshot.view import ClusterView
from scheduler.state.nodes import NodeTable
from scheduler.state.vectors import Vector

Verdict = Literal[
    "Fits",
    "Preempts",
    "Bound",
    "DoesNotFit",
    "Gated",
    "NoScheduler",
    "WaitingForGang",
    "Reserved",
    "OverQuota",
    "Refused",
    "NoPods",
    "Error",
]
#: The verdicts that call for no change.
FINE = ("Fits", "Preempts", "Bound", "NoPods")


class Scored(NamedTuple):
    node_name: str
    #: Weighted, by plugin.
    scores: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.scores.values())


@dataclasses.dataclass(frozen=True)
class Judgement:
    pod: Pod
    nodes: NodeTable
    holds: list[Hold]
    blockers: list[Blocker]
    #: How far each row is from taking the pod. Infinite for one that is no node.
    distances: Vector
    evaluation: Evaluation
    plan: Plan | None = None
    #: Why preemption does not help, where there are pods of lower priority.
    no_plan: str = ""
    #: Why the pod cannot be scored.
    error: str = ""
    #: Fields that were left out, since the pod's own scheduler may know them.
    unevaluated: tuple[str, ...] = ()

    @property
    def feasible(self) -> int:
        return len(self.evaluation.rows)

    @property
    def verdict(self) -> Verdict:
        if self.holds:
            return self.holds[0].verdict
        if self.error:
            return "Error"
        return "Fits" if self.feasible else "Preempts" if self.plan else "DoesNotFit"

    @property
    def nearest_row(self) -> int:
        return int(self.distances.argmin())

    @property
    def partial(self) -> str:
        """A sentence, or "" if nothing was left out."""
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
            case "Fits" if self.pod.nominated_node:
                return "nominated, and waits for its scheduler"
            case "Fits" if self.unevaluated:
                return f"fits, unless {', '.join(self.unevaluated)} is in the way"
            case "Fits":
                return "fits, and waits for its scheduler"
            case "Preempts":
                return "fits by preempting pods of lower priority"
        causes = [blocker.cause for blocker in self.blockers if blocker.nodes is None]
        if self.nodes:
            row = self.nearest_row
            causes += [b.cause for b in self.blockers if b.nodes is not None and b.nodes[row]]
        return "; ".join(dict.fromkeys(causes)) or "the cluster has no nodes"

    def settled(self) -> "Judgement":
        """With what it says of the whole cluster worked out now, before a trial is undone."""
        blockers = [
            each._replace(context=partial(str, each.context())) if each.context else each
            for each in self.blockers
        ]
        return dataclasses.replace(self, blockers=blockers)

    def ranking(self) -> list[Scored]:
        """The feasible nodes, best first."""
        columns = {name: each.tolist() for name, each in self.evaluation.score_vectors().items()}
        scored = (
            Scored(name, {plugin: int(column[index]) for plugin, column in columns.items()})
            for index, name in enumerate(self.evaluation.feasible_nodes())
        )
        return sorted(scored, key=lambda each: (-each.total, each.node_name))


class Judge:
    def __init__(self, view: ClusterView, holds: HoldFinder) -> None:
        self._view, self._holds, self._search = view, holds, BlockerSearch()

    def judge(self, pod: Pod, *, exists: bool = True) -> Judgement:
        """A pod that only a reservation keeps waiting is judged without it, and told of it."""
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
        unevaluated, pod = view.policy.left_out_of(pod), view.policy.as_judged(pod)
        pod = self._as_its_kubelet_sees(pod) if pod.node_name else pod
        # Someone may well ask about a file before installing its scheduler.
        holds = [hold for hold in self._holds.of(pod) if exists or not hold.presumed]
        blockers = self._search.find(view.framework_for(pod), pod)
        evaluation = view.filter(pod)
        plan, no_plan = (None, "") if len(evaluation.rows) else self._preempt(pod)
        error = pod.spec.refusal or self._score(pod, evaluation)
        nodes = view.cluster.nodes
        far = np.where(nodes.present, distances(nodes.size, blockers), np.inf)
        return Judgement(
            pod, nodes, holds, blockers, far, evaluation, plan, no_plan, error, unevaluated
        )

    def _as_its_kubelet_sees(self, pod: Pod) -> Pod:
        """A kubelet heeds no cordon, `NoSchedule` taint, pod affinity or spread."""
        node = self._view.cluster.nodes.get(pod.node_name)
        taints = [t for t in (*(node.taints if node else ()), CORDON) if t.effect == "NoSchedule"]
        waived = (Toleration(t.key, "Equal", t.value, t.effect) for t in taints)
        tolerations = (*pod.spec.tolerations, *waived)
        spec = replace(pod.spec, tolerations=tolerations, pod_affinity=PodAffinity(), spread=())
        return replace(pod, spec=spec)

    def _preempt(self, pod: Pod) -> tuple[Plan | None, str]:
        any_victims = self._view.cluster.pods.columns.lowest_priority < pod.spec.priority
        if pod.node_name or not any_victims:
            return None, ""
        decision = self._view.decide(pod)
        assert isinstance(decision, DoesNotFit)
        if isinstance(decision.plan, Plan):
            return decision.plan, ""
        return None, decision.message.partition(" preemption: ")[2]

    def _score(self, pod: Pod, evaluation: Evaluation) -> str:
        """Return what went wrong, if anything did."""
        # The engine has no need to score a sole node, but scores it alike if it is there twice.
        sole = len(evaluation.rows) == 1
        scored = Evaluation(evaluation.nodes, [], evaluation.rows.repeat(2 if sole else 1))
        try:
            self._view.framework_for(pod).score(pod, scored)
        except PluginError as error:
            return "" if sole else str(error)
        count = len(evaluation.rows)
        evaluation.scores = {name: each[:count] for name, each in scored.score_vectors().items()}
        return ""
