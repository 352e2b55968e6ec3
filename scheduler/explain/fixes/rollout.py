"""How a changed template reaches each kind of owner's pods, and whether a patch alone is right.

A patch is right where the controller then replaces the Pending pods by itself, and stops no running
replica before a new one is ready. Nothing is lost then, even if the new pods are refused.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.engine.cycle import Fits
from scheduler.explain.fixes.change import Change, Cost, put
from scheduler.explain.fixes.context import Candidate, SearchContext
from scheduler.manifests.admission import Admission
from scheduler.manifests.quotas import quotas_of
from scheduler.manifests.workloads import deployment_limits
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.model.words import counted, some_of
from scheduler.snapshot.objects import Json, Ref
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import ClusterView, pod_of
from scheduler.state.trial import Trial

#: Arbitrary: how many replicas are placed to see whether a rollout would finish.
_MOST_REPLICAS = 1000


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield a change that stops an old replica, whose anti-affinity a new template cannot ease."""
    subject = candidate.context.subject
    if any(change.alters_cluster for change in candidate.changes):
        return
    eased = candidate.pod.spec.pod_affinity.forbidden != subject.pod.spec.pod_affinity.forbidden
    for replica in candidate.context.replicas:
        # Of a Deployment's pods, one of another ReplicaSet is waiting to be replaced anyway.
        outdated = subject.applied and replica.spec.controller != subject.pod.spec.controller
        if eased or (outdated and subject.owner.kind == "Deployment"):
            # It adds nothing to a new template's cost: every rollout replaces the old replicas.
            cost = 1 if eased else Cost.RELAX
            yield Change("let the rollout stop an old replica first", cost, retires=replica)
            return


class Rollout(NamedTuple):
    """What it takes for a changed template to reach a workload's pods."""

    #: Whether a patch of the template is both safe and enough.
    by_patch: bool
    #: What else the reader must know or do, in whole sentences.
    note: str = ""


def rollout_of(context: SearchContext, owner: Json, retired: Pod | None) -> Rollout:
    """Return what it takes for a changed template to reach the pods.

    `retired` is a running replica that must make way. `owner` is given any strategy that it needs.
    """
    match kind := owner["kind"]:
        case "Job":
            return Rollout(
                False,
                "A Job's template is immutable, so this takes a new Job. "
                "Deleting the old one also deletes all that it owns.",
            )
        case "CronJob" if context.waiting:
            return Rollout(False, "Only the next Job gets it. The present one stays as it is.")
        case "CronJob":
            return Rollout(True)
        case "Deployment":
            return _of_a_deployment(context, owner["spec"], retired)
        case "DaemonSet" if dig(owner, "spec", "updateStrategy", "type") != "OnDelete":
            return _rolling(context, safe=False)
    if kind == "StatefulSet":
        _reach_every_ordinal(owner["spec"], context.waiting)
    names = [pod.name for pod in (*context.waiting, *([retired] if retired else ()))]
    note = f"Then delete {some_of(names)}, which the {kind} does not replace by itself."
    return Rollout(False, note if names else "")


def _of_a_deployment(context: SearchContext, spec: Json, retired: Pod | None) -> Rollout:
    replicas, running = spec.get("replicas", 1), len(context.replicas)
    if spec.get("paused"):
        return Rollout(False, "The Deployment is paused, so resume its rollout too.")
    if dig(spec, "strategy", "type") == "Recreate":
        return _rolling(context, safe=False)
    if retired:
        # Waiting replicas count as unavailable already.
        unavailable = max(0, replicas - running) + 1
        put(spec, ["strategy", "rollingUpdate", "maxUnavailable"], unavailable)
        return Rollout(False, f"That takes a maxUnavailable of {unavailable}.")
    if context.subject.pod.spec.group and running:
        return Rollout(False, f"The rollout replaces the {counted(running, 'running pod')} too.")
    if context.subject.pod.spec.group:
        put(spec, ["strategy"], {"type": "Recreate"})
        return Rollout(False, "A rolling update makes too few pods at once for a gang to start.")
    return _rolling(context, safe=running <= replicas - _max_unavailable(context, spec))


def why_it_would_stall(context: SearchContext, patched: Json) -> str:
    """Return a sentence on what would stop the rollout of a changed pod, or "" if nothing would.

    The search has placed one such pod, and has not asked whether it would be created.
    """
    view, owner = context.view, context.subject.owner
    if owner.kind == "Pod":
        return ""
    admitted = Admission(view.snapshot).admit(patched)
    if quotas_of(view).exist_in(owner.namespace) and (refusal := _quota_refusal(context, admitted)):
        return f"But first it needs quota: {refusal}."
    pod, wanted = pod_of(admitted), min(owner.load()["spec"].get("replicas", 1), _MOST_REPLICAS)
    # Where no replica runs, a rollout that stalls still places more pods than there were.
    if not context.replicas or pod.spec.mounts.claims:
        return ""
    with Trial(view.cluster) as trial:
        for old in context.replicas:
            trial.delete(old)
        placed = place_replicas(view, trial, pod, wanted)
    return f"But only {counted(placed, 'such replica')} would fit." if placed < wanted else ""


def _quota_refusal(context: SearchContext, admitted: Json) -> str:
    """Return why a quota refuses the new pod once the rollout has deleted some Pending ones."""
    snapshot, quotas = context.view.snapshot, quotas_of(context.view)
    owner = context.subject.owner.load()
    spec, first = owner["spec"], len(context.waiting)
    if owner["kind"] == "Deployment":
        if refusal := quotas.refusal(owner | {"kind": "ReplicaSet"}):
            return refusal
        if dig(spec, "strategy", "type") != "Recreate":
            first = _max_unavailable(context, spec)
    stored = (snapshot.get(Ref("Pod", pod.namespace, pod.name)) for pod in context.waiting[:first])
    going = [pod.load() for pod in stored if pod]
    for pod in going:
        quotas.release(pod)
    refusal = quotas.refusal(admitted)
    for pod in going:
        quotas.charge(pod)
    return refusal


def _max_unavailable(context: SearchContext, spec: Json) -> int:
    return deployment_limits(spec, spec.get("replicas", 1), str(context.subject.owner))[1]


def _rolling(context: SearchContext, *, safe: bool) -> Rollout:
    """Describe a rollout. It is `safe` if it keeps each replica until a new one is ready."""
    if not context.replicas:
        return Rollout(True)
    running = counted(len(context.replicas), "running pod")
    if safe:
        return Rollout(True, f"Once new pods are ready, the rollout replaces the {running} too.")
    return Rollout(
        False, f"The rollout replaces the {running}, and stops pods before it starts any."
    )


def _reach_every_ordinal(spec: Json, waiting: list[Pod]) -> None:
    """Set a StatefulSet's partition, below which or without which it uses its old template."""
    strategy = spec.get("updateStrategy") or {}
    start = dig(spec, "ordinals", "start") or 0
    ordinals = [pod.name.rpartition("-")[2] for pod in waiting]
    lowest = min((int(each) - start for each in ordinals if each.isdecimal()), default=None)
    if lowest is None or not strategy or strategy.get("type") == "OnDelete":
        return
    rolling = strategy.get("rollingUpdate")
    if rolling is None or rolling.get("partition", 0) > lowest:
        strategy["rollingUpdate"] = (rolling or {}) | {"partition": lowest if rolling else 0}


def place_replicas(view: ClusterView, trial: Trial, pod: Pod, count: int) -> int:
    """Place copies of the pod, one after another, and return how many found room."""
    for number in range(count):
        replica = view.replica_of(pod, number, trial)
        try:
            verdict = view.decide(replica)
        except PluginError:
            return number
        if not isinstance(verdict, Fits):
            return number
        for record in (held for each in verdict.reservations for held in each.held_records()):
            trial.update(record)
        trial.update(replace(replica, node_name=verdict.node_name))
    return count
