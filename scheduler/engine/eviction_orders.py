"""Turning a plan's victims into orders to evict them."""

from collections.abc import Sequence

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.instructions import Evict
from scheduler.engine.preemption.evictions import exceeds_grace_period
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod


def evict(cache: SchedulerCache, victims: Sequence[tuple[Pod, QueuedPodInfo]]) -> None:
    """Order the victims evicted. Each comes with its preemptor, and those share one history."""
    if not victims:
        return
    history, now = victims[0][1].preemptions, cache.cluster.clock()
    profile = cache.framework_for(victims[0][1].pod).profile
    grace, strict = profile.max_grace_period, profile.strict_budgets
    due = {pod.uid for pod in history.to_evict([victim for victim, _ in victims])}
    deleted = (pod for pod, _ in victims if pod.uid in due and pod.uid not in cache.unsent)
    violated = cache.cluster.budgets.violated_by(deleted, now)
    teams = cache.framework_for(victims[0][1].pod).teams
    causes = {pod.uid: teams.why_evicted(pod, preemptor.pod) for pod, preemptor in victims}
    orders: dict[QueuedPodInfo, list[Pod]] = {}
    for victim, preemptor in victims:
        slow = exceeds_grace_period(victim, grace, now)
        if not (slow or victim.uid in due):
            continue
        if victim.uid in cache.unsent:
            # It has no Binding yet, so it can go back to the queue unharmed.
            when = "before it was bound"
            if victim.uid in cache.pre_binds:
                when = f"while it waited for its {cache.pre_binds.subject_of(victim.uid)}"
            cache.forget(victim.uid, f"preempted {when}")
        elif cache.cluster.pods.get(victim.uid):
            if victim.spec.scheduler_name not in cache.frameworks:
                cache.others.expect_replacement(victim, gone=False)
            cache.evictions.start(victim, preemptor.pod.uid, grace)
            if slow or not victim.terminating:
                orders.setdefault(preemptor, []).append(victim)
    for preemptor, pods in _by_gang(orders).items():
        history.evicted = True
        gangs = {pod.spec.group.key for pod in pods if pod.spec.group}
        whole = frozenset(key for key in gangs if not len(cache.cluster.groups.staying(key)))
        budgets = {pod.uid: violated[pod.uid] for pod in pods if pod.uid in violated}
        borrowers = {pod.uid: causes[pod.uid] for pod in pods if causes[pod.uid]}
        order = Evict(preemptor.pod, tuple(pods), strict, grace, whole, budgets, borrowers)
        cache.outbox.append(order)


def _by_gang(orders: dict[QueuedPodInfo, list[Pod]]) -> dict[QueuedPodInfo, list[Pod]]:
    """Return the orders with each gang's members in one, so that they can go all or none."""
    regrouped: dict[QueuedPodInfo, list[Pod]] = {}
    first: dict[GroupKey, QueuedPodInfo] = {}
    for preemptor, pods in orders.items():
        for pod in pods:
            group = pod.spec.group
            owner = first.setdefault(group.key, preemptor) if group else preemptor
            regrouped.setdefault(owner, []).append(pod)
    return regrouped
