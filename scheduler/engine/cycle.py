"""One attempt to find a pod a node. It changes nothing: the engine acts on the verdict."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from scheduler.engine.gangs.peers import near_peers
from scheduler.engine.other_schedulers import OtherSchedulers
from scheduler.engine.preemption.history import PreemptionHistory
from scheduler.engine.preemption.queueing_hints import ChanceToPreempt
from scheduler.engine.preemption.search import NoPlan, Plan, Preemption
from scheduler.framework.queueing import EnqueueExtensions
from scheduler.framework.reserve import Reservation
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.trial import Trial


class Fits(NamedTuple):
    node_name: str
    #: When filtering ended.
    filtered: float
    #: What must come true before the pod is bound there.
    reservations: Sequence[Reservation]


class DoesNotFit(NamedTuple):
    message: str
    #: What can wake the pod.
    causes: frozenset[EnqueueExtensions]
    filtered: float
    #: None where preemption was not tried.
    plan: Plan | NoPlan | None = None


def run_cycle(
    framework: Framework,
    pod: Pod,
    random: Random,
    *,
    history: PreemptionHistory | None = None,
    others: OtherSchedulers | None = None,
) -> Fits | DoesNotFit:
    nominated_node = framework.cluster.nominations.node_of(pod.uid)
    with Trial(framework.cluster) as trial:
        trial.withdraw_nomination(pod.uid)  # The room that it holds is not held against it.
        return _decide(
            framework, pod, random, nominated_node, history or PreemptionHistory(), others
        )


def _decide(
    framework: Framework,
    pod: Pod,
    random: Random,
    nominated_node: str,
    history: PreemptionHistory,
    others: OtherSchedulers | None,
) -> Fits | DoesNotFit:
    cluster, rivals = framework.cluster, framework.nominated_pods_for(pod)
    evaluation = framework.filter(pod, rivals)
    filtered = cluster.clock()
    if len(evaluation.rows):
        if nominated_node and cluster.nodes.rows.get(nominated_node, -1) in evaluation.rows:
            node_name = nominated_node
        else:
            if pod.spec.group and framework.profile.gangs:
                evaluation.rows = near_peers(framework, pod, evaluation)
            framework.score(pod, evaluation)
            node_name = evaluation.best_node(random)
        return Fits(node_name, filtered, framework.reserve(pod, node_name))

    message, plugins = evaluation.diagnosis
    causes: frozenset[EnqueueExtensions] = plugins
    if not (framework.profile.preemption and plugins):
        return DoesNotFit(message, causes, filtered)
    any_victims = framework.victim_policy.has_candidates(pod.spec.priority)
    if not pod.spec.may_preempt:
        tail = " preemption: not eligible due to preemptionPolicy=Never." if any_victims else ""
        return DoesNotFit(message + tail, causes, filtered)
    chance = {ChanceToPreempt(framework, pod.spec.priority), *evaluation.unhinted()}
    if not any_victims:
        return DoesNotFit(message, causes | chance, filtered)
    plan = Preemption(framework, pod, rivals, random, others).plan(nominated_node, history)
    if isinstance(plan, NoPlan):
        return DoesNotFit(f"{message} preemption: {plan.why}.", causes | chance, filtered, plan)
    return DoesNotFit(message, causes, filtered, plan)
