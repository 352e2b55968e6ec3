"""One attempt to find a pod a node. It changes nothing: the engine acts on the verdict."""

from collections.abc import Collection, Sequence
from random import Random
from typing import NamedTuple

from scheduler.engine.evaluation import Evaluation
from scheduler.engine.framework import Framework
from scheduler.engine.parked import Cause
from scheduler.engine.preemption import ChanceToPreempt, NoPlan, Plan, Preemption
from scheduler.model.pod import Pod
from scheduler.plugins.volume_binding import Choice
from scheduler.state.trial import Trial


class Fits(NamedTuple):
    node_name: str
    #: When filtering ended.
    filtered: float
    #: What the pod's claims are to get there, unless all are bound.
    volumes: Sequence[Choice]


class DoesNotFit(NamedTuple):
    message: str
    #: What can wake the pod.
    causes: frozenset[Cause]
    filtered: float
    #: None where preemption was not tried.
    plan: Plan | NoPlan | None = None


def run_cycle(
    framework: Framework,
    pod: Pod,
    random: Random,
    *,
    nominated_node: str,
    rivals: Sequence[Pod],
    spared: Collection[str],
) -> Fits | DoesNotFit:
    """`rivals` are the nominated pods whose room is not to be had, and `spared` no victims."""
    cluster = framework.cluster
    evaluation = _filter(framework, pod, rivals)
    filtered = cluster.clock()
    if len(evaluation.rows):
        if nominated_node and cluster.nodes.rows.get(nominated_node, -1) in evaluation.rows:
            node_name = nominated_node
        else:
            framework.score(pod, evaluation)
            node_name = evaluation.best_node(random)
        return Fits(node_name, filtered, framework.choose_volumes(pod, node_name))

    message, plugins = evaluation.diagnosis
    causes: frozenset[Cause] = plugins
    if not (framework.profile.preemption and plugins):
        return DoesNotFit(message, causes, filtered)
    any_victims = cluster.pods.columns.lowest_priority < pod.spec.priority
    if not pod.spec.may_preempt:
        tail = " preemption: not eligible due to preemptionPolicy=Never." if any_victims else ""
        return DoesNotFit(message + tail, causes, filtered)
    causes |= {ChanceToPreempt(framework, pod.spec.priority)}
    if not any_victims:
        return DoesNotFit(message, causes, filtered)
    plan = Preemption(framework, pod, rivals, random).plan(nominated_node, spared)
    if isinstance(plan, NoPlan):
        message += f" preemption: {plan.why}."
    return DoesNotFit(message, causes, filtered, plan)


def _filter(framework: Framework, pod: Pod, rivals: Sequence[Pod]) -> Evaluation:
    """A node must pass both with and without nominated pods, since they may never arrive."""
    evaluation = framework.filter(pod)
    if not rivals:
        return evaluation
    with Trial(framework.cluster) as trial:
        for rival in rivals:
            trial.update(rival)
        return framework.filter(pod).followed_by(evaluation)
