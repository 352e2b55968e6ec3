"""The domains that a gang requires, and the labels for them that no node has."""

from collections.abc import Callable, Iterable

from scheduler.framework.domain_rules import DomainRule
from scheduler.framework.runner import Framework
from scheduler.model.conventions import job_set, kueue, leader_worker_set, volcano
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.snapshot.gang_decisions import rules_for


def required_of(framework_for: Callable[[Pod], Framework], pods: Iterable[Pod]) -> list[DomainRule]:
    """Return the rules by which some members require a domain, each once."""
    samples = {pod.spec.group: pod for pod in pods}.values()
    rules = (rule for pod in samples for rule in rules_for(framework_for, pod) if rule.required)
    return list(dict.fromkeys(rules))


def source_of_rule(rule: DomainRule, key: GroupKey, pod: Pod) -> str:
    """Return the field that states a rule, as in "the annotation kueue.x-k8s.io/..."."""
    if rule.pod_set is None:
        field = "networkTopology" if key.api == volcano.API else "schedulingConstraints"
        return f"the PodGroup's spec.{field}"
    if not rule.exclusive:
        return f"the annotation {kueue.REQUIRED}"
    of_a_group = leader_worker_set.GROUP_INDEX in pod.labels
    return f"the annotation {leader_worker_set.EXCLUSIVE if of_a_group else job_set.EXCLUSIVE}"
