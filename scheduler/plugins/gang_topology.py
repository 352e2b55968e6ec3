"""Keeps a gang's members in the domain that they require. It is on wherever gangs are."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial

from scheduler.framework.domain_rules import DomainRule, rules_of
from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.queueing import QueueingHint
from scheduler.model.groups import GroupKey, Membership, PodGroup
from scheduler.model.pod import Pod
from scheduler.model.record import Record
from scheduler.model.topology import domain_word
from scheduler.state.changes import Change, GroupChange, NodeChange, PodChange
from scheduler.state.column import MISSING


class InNoDomain(Record, frozen=True):
    """The fact that a node lacks the label of which a gang requires one value."""

    label: str


class InAnotherDomain(Record, frozen=True):
    """The fact that a node is not in the domain that a member's peers have, or are tried in."""

    label: str
    value: str


class GangTopology(Filter):
    """A filter for the nodes outside the domain that a member must share with its peers."""

    points = ()
    upstream = False

    def filter(self, pod: Pod) -> Iterable[Rejection]:
        member = pod.spec.group
        return self._rejections(pod, member) if member and self.profile.gangs else ()

    def _rejections(self, pod: Pod, member: Membership) -> Iterator[Rejection]:
        for rule in self._required(pod):
            column = self.cluster.nodes.label(rule.label)
            reason = f"node(s) didn't have the label {rule.label}, which the gang requires"
            if not rule.label:
                reason = "node(s) were in no tier that the gang requires"
            yield Rejection(reason, ~column.filled, None, partial(InNoDomain, rule.label))
            if (domain := rule.peers_domain(self.cluster, member.key)) != MISSING:
                yield self._outside(rule.label, column.value_of(domain))
            elif len(self.cluster.groups.staying(member.key, rule.pod_set)):
                reason = f"node(s) couldn't join members whose own nodes have no {rule.label}"
                yield Rejection(reason, column.filled)
        for label, value in member.confined_to:
            yield self._outside(label, value)

    def _outside(self, label: str, value: str) -> Rejection:
        column = self.cluster.nodes.label(label)
        others = ~column.filled | (column.domains != column.domain_of(value))
        reason = f"node(s) were outside the gang's {domain_word(label)}"
        return Rejection(reason, others, None, partial(InAnotherDomain, label, value))

    def _required(self, pod: Pod) -> list[DomainRule]:
        rules = rules_of(self.cluster, self.profile.gang_args, pod.spec.group)
        return [rule for rule in rules if rule.required] if self.profile.gangs else []

    def signature(self, pod: Pod) -> Hashable:
        return pod.spec.group.key if pod.spec.group and self._required(pod) else None

    def role(self, pod: Pod) -> Hashable:
        return pod.spec.group.topologies if pod.spec.group else ()

    def affected_by_nominated(self, pod: Pod) -> Callable[[Pod], bool] | None:
        """Count the nominated peers of a pod set that has no domain yet: they will give it one."""
        if not ((member := pod.spec.group) and (rules := self._required(pod))):
            return None
        if all(len(self.cluster.groups.staying(member.key, rule.pod_set)) for rule in rules):
            return None
        return lambda other: other.spec.group is not None and other.spec.group.key == member.key

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case NodeChange() if change.relabelled:
                return lambda pod: self.signature(pod) is not None
            case PodChange(old, _) if old and old.spec.group:
                key = old.spec.group.key
                return lambda pod: self.signature(pod) == key
            case GroupChange(PodGroup() as terms, _) if terms.topology:
                return partial(_is_under, terms.key)
        return None


def _is_under(pod_group: GroupKey, pod: Pod) -> bool:
    return pod.spec.group is not None and pod.spec.group.key.pod_group == pod_group
