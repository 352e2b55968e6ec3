"""The scheduling cycle: one attempt to find a pod a node."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from scheduler.engine.gangs.peers import near_peers
from scheduler.engine.other_schedulers import OtherSchedulers
from scheduler.engine.preemption.queueing_hints import ChanceToPreempt
from scheduler.engine.preemption.search import NoPlan, Plan, Preemption
from scheduler.engine.queue.preemption_history import PreemptionHistory
from scheduler.framework.queueing import EnqueueExtensions
from scheduler.framework.reserve import Reservation
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.trial import Trial


class Fits(NamedTuple):
    """The result of an attempt that found a node."""

    node_name: str
    #: When filtering ended.
    filtered: float
    #: What must come true before the pod is bound there.
    reservations: Sequence[Reservation]


class DoesNotFit(NamedTuple):
    """The result of an attempt that found no node, with any plan to preempt."""

    message: str
    #: The plugins that rejected it, and whatever else has hints that can wake it.
    rejectors: frozenset[EnqueueExtensions]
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
    """Filter and score nodes for a pod, or else plan a preemption. It changes nothing."""
    cluster = framework.cluster
    nominated_node = cluster.nominations.node_of(pod.uid)
    with Trial(cluster) as trial:
        trial.withdraw_nomination(pod.uid)  # The room that it holds is not held against it.
        nominated_pods = framework.nominated_pods_for(pod)
        evaluation = framework.filter(pod, nominated_pods)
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
        rejectors: frozenset[EnqueueExtensions] = plugins
        for release in (each for each in framework.releases(pod, plugins) if each.may_help):
            return DoesNotFit(f"{message} {release.may_help}.", rejectors, filtered)
        if not (framework.profile.preemption and plugins):
            return DoesNotFit(message, rejectors, filtered)
        any_victims = framework.victim_policy.has_candidates(pod.spec.priority)
        if not pod.spec.may_preempt:
            tail = " preemption: not eligible due to preemptionPolicy=Never."
            return DoesNotFit(message + tail if any_victims else message, rejectors, filtered)
        chance = {ChanceToPreempt(framework, pod.spec.priority), *evaluation.unhinted()}
        if not any_victims:
            return DoesNotFit(message, rejectors | chance, filtered)
        # Nobody is evicted for room that a controller is about to free.
        if trial.free_lingering() and len(rows := framework.filter(pod, nominated_pods).rows):
            row = cluster.nodes.rows.get(nominated_node, -1)
            node_name = cluster.nodes.by_row[row if row in rows else int(rows[0])].name
            return DoesNotFit(message, rejectors | chance, filtered, Plan(node_name, ()))
        search = Preemption(framework, pod, nominated_pods, random, others)
        plan = search.plan(nominated_node, history or PreemptionHistory())
        if isinstance(plan, NoPlan):
            message += f" preemption: {plan.why}."
            if names := ", ".join(dict.fromkeys(each.name for each in evaluation.unhinted())):
                message += f" No pod is evicted to satisfy {names}."
            rejectors |= chance
        return DoesNotFit(message, rejectors, filtered, plan)
