"""Fixes to the domain that a gang requires: a misspelt label, a wider domain, or a preference."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.diagnosis.gangs.conventions import stored_group
from scheduler.diagnosis.gangs.domains import required_of, source_of_rule
from scheduler.diagnosis.spelling import key_correction
from scheduler.explain.fixes.fix import Fix
from scheduler.explain.fixes.gang_search import GangContext
from scheduler.explain.fixes.pod_groups import patching
from scheduler.framework.domain_rules import DomainRule
from scheduler.model.conventions import kueue, volcano
from scheduler.model.pod import Pod
from scheduler.model.topology import Topology, domain_word
from scheduler.model.words import counted
from scheduler.snapshot.gang_decisions import GangDecision
from scheduler.state.trial import Trial

#: Arbitrary. Each rule that is looked at costs a few decisions.
_MOST_RULES = 2


def domain_fixes(context: GangContext) -> Iterator[Fix]:
    """Yield those fixes, for a gang that lacks room. All but a correction are compromises."""
    if context.decision.state != "DoesNotFit":
        return
    if shortage := context.decision.too_few_domains:
        yield Fix(shortage.remedy)
        return
    rules = required_of(context.decider.framework_for, context.members)
    # One annotation gives a rule to each Job or group, and one change mends them all.
    stated = {_stated(rule): rule for rule in rules}
    for rule in list(stated.values())[:_MOST_RULES]:
        yield from _RuleFixes(context, rule).find()


class _Stated(NamedTuple):
    """What the rules that come from one field have in common."""

    label: str
    of_pod_group: bool
    exclusive: bool


def _stated(rule: DomainRule) -> _Stated:
    return _Stated(rule.label, rule.pod_set is None, rule.exclusive)


class _RuleFixes:
    """Finds the changes to one required rule."""

    def __init__(self, context: GangContext, rule: DomainRule) -> None:
        self._context, self._rule, self._key = context, rule, context.decision.gang.key
        self._source = source_of_rule(rule, self._key, context.members[0])
        profile = context.decider.framework_for(context.members[0]).profile
        self._keys = profile.gang_args.topology_keys
        #: Volcano's rule names a place in `topologyKeys`, and not a label.
        self._is_a_tier = rule.pod_set is None and self._key.api == volcano.API

    def find(self) -> Iterator[Fix]:
        label, nodes = self._rule.label, self._context.view.cluster.nodes
        if not nodes.label(label).filled.any():
            yield from self._unknown_label()
            if not self._is_a_tier and key_correction(nodes, label, redact=False):
                return  # Nothing is given up to suit a slip.
        if home := self._rule.peers_domain(self._context.view.cluster, self._key):
            yield from self._held_by_peers(nodes.label(label).value_of(home))
            # Of all these rules, only Volcano's can be changed for pods that exist.
            if not self._is_a_tier:
                return
        # Its pods also have affinity for the label, which only the operator rewrites.
        if self._rule.exclusive:
            return
        wider = self._keys[self._keys.index(label) + 1 :] if label in self._keys else ()
        for other in wider:
            if (after := self._decide(other, required=True)).state == "Fits":
                summary = f"If one {domain_word(other)} is near enough, {self._change_to(other)}."
                yield self._relabelled(Fix(summary, compromise=True), other, after)
                break
        if (after := self._decide(label, required=False)).state == "Fits":
            yield self._preferred(after)

    def _held_by_peers(self, home: str) -> Iterator[Fix]:
        """Yield the fixes for a gang whose placed members have settled its domain."""
        context, label = self._context, self._rule.label
        anew, word = self._decide_anew(), domain_word(label)
        if anew.state == "Fits" or self._decide(label, required=False).state == "Fits":
            yield Fix(
                f"Make room for {counted(context.decision.shortfall, 'more member')} in the {word} "
                f"{home}, where the gang's placed members are: free a node there, or bring one "
                "back into service."
            )
        if anew.state == "Fits":
            with Trial(context.view.cluster) as trial:
                self._remove_placed(trial)
                outcome = context.outcome(anew)
            yield Fix(
                "If it can start over, restart the gang: delete its workload and create it again. "
                f"{outcome}",
                compromise=True,
            )

    def _decide_anew(self) -> GangDecision:
        """Return the decision on the gang if its placed members were created again."""
        context = self._context
        with Trial(context.view.cluster) as trial:
            unbound = (replace(pod, node_name="") for pod in self._remove_placed(trial))
            members = map(context.membership.as_intended, context.members)
            return context.decider.decide([*unbound, *members])

    def _remove_placed(self, trial: Trial) -> list[Pod]:
        """Delete the gang's placed members, and return them."""
        placed = self._context.view.cluster.groups.members(self._key)
        for pod in placed:
            trial.delete(pod)
        return placed

    def _unknown_label(self) -> Iterator[Fix]:
        label, nodes = self._rule.label, self._context.view.cluster.nodes
        lacking = f"No node has the label {label}, which {self._source} requires."
        if self._is_a_tier:
            yield Fix(
                f"{lacking} Label the nodes, or list their own labels in Berth's topologyKeys."
            )
        elif not (meant := key_correction(nodes, label, redact=False)):
            yield Fix(
                f"{lacking} Give it to each node, with its {domain_word(label)} as the value."
            )
        elif self._rule.exclusive:
            yield Fix(f"{lacking} Correct that to {meant}, if that was meant.")
        else:
            fix = Fix(f"{lacking} Correct that to {meant}.")
            yield self._relabelled(fix, meant, self._decide(meant, required=True))

    def _change_to(self, label: str) -> str:
        if self._is_a_tier:
            return f"allow tier {self._keys.index(label) + 1} in {self._source}"
        return f"change {self._source} to {label}"

    def _relabelled(self, fix: Fix, label: str, after: GangDecision) -> Fix:
        fix = fix._replace(summary=f"{fix.summary} {self._context.outcome(after)}")
        if self._is_a_tier:
            tier = {"mode": "hard", "highestTierAllowed": self._keys.index(label) + 1}
            return self._network_topology(fix, tier)
        if self._rule.pod_set:
            snippet = (
                f"annotations of the pod template, replace:\n{kueue.REQUIRED}: {json.dumps(label)}"
            )
        else:
            rule = f"schedulingConstraints: {{topology: [{{key: {json.dumps(label)}}}]}}"
            snippet = f"spec of a new PodGroup, since this field is immutable, set:\n{rule}"
        return fix._replace(snippet=f"# In the {snippet}\n")

    def _preferred(self, after: GangDecision) -> Fix:
        label, outcome = self._rule.label, self._context.outcome(after)
        start = f"If it can run across {domain_word(label)}s,"
        if self._is_a_tier:
            fix = Fix(f"{start} set the mode in {self._source} to soft. {outcome}", compromise=True)
            tier = {"mode": "soft", "highestTierAllowed": self._keys.index(label) + 1}
            return self._network_topology(fix, tier)
        if self._rule.pod_set is None:
            summary = f"{start} create its PodGroup again without schedulingConstraints. {outcome}"
            return Fix(summary, compromise=True)
        snippet = (
            f"# In the annotations of the pod template, remove {kueue.REQUIRED}, and add:\n"
            f"{kueue.PREFERRED}: {json.dumps(label)}\n"
        )
        summary = f"{start} make {self._source} a preference. {outcome}"
        return Fix(summary, snippet=snippet, compromise=True)

    def _network_topology(self, fix: Fix, value: dict[str, object]) -> Fix:
        snippet = f"# In the PodGroup's spec, replace:\nnetworkTopology: {json.dumps(value)}\n"
        group = stored_group(self._context.view.snapshot, self._key)
        assert group
        path = "spec", "networkTopology"
        return patching(
            self._context, fix._replace(snippet=snippet), group, path, value, enough=True
        )

    def _decide(self, label: str, *, required: bool) -> GangDecision:
        """Return the decision on the gang with this label and strength in the rule's place."""
        context, cluster = self._context, self._context.view.cluster

        def changed(rule: Topology) -> Topology:
            is_it = rule.required and not rule.exclusive and rule.key == self._rule.label
            return replace(rule, key=label, required=required) if is_it else rule

        def member(pod: Pod) -> Pod:
            pod = context.membership.as_intended(pod)
            if not (self._rule.pod_set and (group := pod.spec.group)):
                return pod
            group = replace(group, topologies=tuple(dict.fromkeys(map(changed, group.topologies))))
            return replace(pod, spec=replace(pod.spec, group=group))

        with Trial(cluster) as trial:
            if self._rule.pod_set is None:
                terms = cluster.groups.declared[self._key.pod_group]
                trial.update(replace(terms, topology=Topology(label, required)))
            return context.decider.decide(list(map(member, context.members)))
