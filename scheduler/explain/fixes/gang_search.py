"""The search for fixes, where a change is made to all like members and the whole gang must fit."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from scheduler.diagnosis.gangs.late_members import LateMembers
from scheduler.diagnosis.gangs.membership import GangMembership
from scheduler.diagnosis.gangs.more_nodes import MoreNodes, fewest_nodes, new_records
from scheduler.diagnosis.gangs.words import how_many_fit, spell_more, where
from scheduler.explain.fixes.change import Change, Cost
from scheduler.explain.fixes.context import Candidate, SearchContext
from scheduler.explain.fixes.fix import Fix
from scheduler.explain.fixes.prerequisites import ungate
from scheduler.explain.fixes.search import Changes, Search
from scheduler.explain.fixes.writer import edited
from scheduler.framework.faults import PodError
from scheduler.model.errors import UserError
from scheduler.model.pod import Pod
from scheduler.model.words import violation
from scheduler.snapshot.gang_decisions import GangDecider, GangDecision, role_of
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView, pod_of
from scheduler.state.trial import Trial

# Both arbitrary: how many members a search places in all, and the decisions that it always gets.
_MOST_PLACINGS, _FEWEST_DECISIONS = 2000, 3


@dataclass(frozen=True)
class GangContext:
    """A gang that does not start, and what the search for its fixes needs to know."""

    view: ClusterView
    decider: GangDecider
    membership: GangMembership
    decision: GangDecision
    #: Its pods that have no node, as they are.
    members: Sequence[Pod]
    subject_of: Callable[[Pod], Subject]
    kubectl: Sequence[str]
    #: Whether it is in the cluster, as against only in files.
    applied: bool
    #: What is likely to hold back the members that it lacks.
    late: LateMembers | None = None
    #: Whether it waits for its Queue's limit.
    past_limit: bool = False

    def outcome(self, decision: GangDecision, *, placed: bool = True) -> str:
        """Return a sentence on how the gang fares after a fix, with its nodes if `placed`."""
        place = f", {where(self.decider, decision)}" if placed and decision.starts else ""
        verb = "starts" if decision.starts else "still does not start"
        budgets = violation(chain(*self.view.violated_by(decision.victims).values()))
        return f"The gang then {verb}: {how_many_fit(decision)}{budgets}{place}."


def find_gang_fixes(
    context: GangContext, focus: Pod, more: MoreNodes | None, schedulers: Mapping[str, bool]
) -> list[Fix]:
    """Return changes to the members or the nodes with which the gang starts.

    `focus` is the member whose blockers suggest the changes. `more` would do with no change.
    """
    if context.decision.state == "Waiting":
        return []
    return _GangSearch(context, context.subject_of(focus), more).find(schedulers)


class _GangSearch(Search):
    """A search that changes all members of the subject's role, and needs the gang to start."""

    def __init__(self, context: GangContext, subject: Subject, more: MoreNodes | None) -> None:
        self._gang, self._more = context, more
        self._roles: dict[Hashable, list[Pod]] = {}
        for pod in context.members:
            self._roles.setdefault(role_of(pod), []).append(pod)
        self._own = role_of(subject.pod)
        pods_at_once = min(len(self._roles[self._own]), context.decision.gang.missing)
        own = SearchContext(subject, context.view, pods_at_once, past_limit=context.past_limit)
        super().__init__(own, context.kubectl)
        self._decisions = max(_FEWEST_DECISIONS, _MOST_PLACINGS // len(context.members))
        self._changed: dict[Changes, list[Pod]] = {}
        self._starts: set[Changes] = set()
        #: The first edits with which more members fit, though too few, and what then happens.
        self._partial_fix: tuple[Changes, str] | None = None

    def try_placing(self, pod: Pod, changes: Changes, trial: Trial) -> str | None:
        context = self._gang
        members = self._members(pod, changes)
        if not changes and not context.decision.starts:
            decision = context.decision
        elif self._more and [change.summary for change in changes] == [_adding(self._more)]:
            self._starts.add(changes)
            return "The gang then starts."
        elif self._is_worth_a_decision(pod, changes):
            self._decisions -= 1
            decision = context.decider.decide(members)
        else:
            return None
        harmless = all(change.cost < Cost.REPAIR for change in changes)
        edits_alone = all(change.edit for change in changes)
        if decision.state == "Fits" or (decision.starts and harmless):
            if not edits_alone or pod.uid in decision.nodes:
                self._starts.add(changes)
            return context.outcome(decision, placed=edits_alone)
        gains = len(decision.nodes) > len(context.decision.nodes)
        unheld = any(context.membership.as_intended(each) is not each for each in context.members)
        if changes and (gains or unheld) and harmless and edits_alone and not self._partial_fix:
            self._partial_fix = changes, context.outcome(decision)
        if edits_alone and all(change.cost < Cost.COMPROMISE for change in changes):
            self._offer_nodes(changes, decision)
        if decision.state == "DoesNotFit":
            context.decider.apply(decision, trial)
        return None

    def proposals(self, candidate: Candidate) -> list[Change]:
        """Leave out single nodes, and more of a change that has been made."""
        made = {_target(change) for change in candidate.changes if change.cost >= Cost.COMPROMISE}
        return [
            change
            for change in super().proposals(candidate)
            if change.cost != Cost.ADD_NODE and not change.retires and _target(change) not in made
        ]

    def _is_worth_a_decision(self, pod: Pod, changes: Changes) -> bool:
        if self._decisions <= 0 and not any(change.cost == Cost.ADD_NODE for change in changes):
            return False
        spare = len(self._gang.members) - self._gang.decision.gang.missing
        needs_peers = pod.spec.pod_affinity.required or pod.spec.spread
        may_fit = needs_peers or len(self._roles[self._own]) <= spare
        if may_fit or self._fits_alone(pod):
            return True
        return all(change.cost < Cost.COMPROMISE for change in changes)

    def _fits_alone(self, pod: Pod) -> bool:
        try:
            return len(self._view.filter(pod).rows) > 0
        except PodError:
            return False

    def _offer_nodes(self, changes: Changes, decision: GangDecision) -> None:
        decider, snapshot = self._gang.decider, self._view.snapshot
        more = fewest_nodes(decider, snapshot, decision) if changes else self._more
        if more:
            records = list(new_records(decider.cluster, snapshot, more))
            self.push((*changes, Change(_adding(more), Cost.ADD_NODE, updates=records)))

    def _members(self, pod: Pod, changes: Changes) -> list[Pod]:
        """Return the members with the changes made. `pod` is the subject, already changed."""
        members, changed = [], []
        for role, pods in self._roles.items():
            old, new = self._context.subject.pod, pod
            if role != self._own:
                old, new = pods[0], self._corrected(pods[0], changes)
            if new.spec == old.spec:
                members += pods
            else:
                members += [self._view.with_claims(_changed_like(new, old, each)) for each in pods]
                changed += pods
        self._changed[changes] = changed
        return members

    def _corrected(self, other: Pod, changes: Sequence[Change]) -> Pod:
        """Return another role's pod with the typos corrected, and any omission that it shares."""
        edits = [c for c in changes if c.edit and c.cost <= Cost.OMISSION]
        if edits and self._fits_alone(other):
            edits = [c for c in edits if c.cost == Cost.TYPO or c.edit is ungate]
        if not edits:
            return other
        manifest = self._gang.subject_of(other).manifest
        if (after := edited(manifest, edits)) == manifest:
            return other
        try:
            return pod_of(self._admission.admit(after))
        except UserError:
            return other

    def write_all(self, found: list[tuple[Changes, str]]) -> Iterator[Fix]:
        modest = any(all(c.cost < Cost.ADD_NODE_KIND for c in changes) for changes, _ in found)
        if self._partial_fix and not modest:
            # What corrects the members is worth knowing even where the gang needs more than that.
            found = [self._partial_fix, *found]
        return super().write_all(found)

    def write(self, checked: Changes, outcome: str, shown: Sequence[Change]) -> Fix:
        subject, changed = self._context.subject, self._changed[checked]
        if len(changed) > 1:
            outcome = f"That is for {len(changed):,} members. {outcome}"
        fix = super().write(checked, outcome, shown)
        alone = [pod.uid for pod in changed] == [subject.pod.uid]
        # A patch promises that this pod is then bound, with nothing else done.
        if checked not in self._starts or not alone:
            fix = fix.without_patches()
        # A command promises as much, and changes one object.
        one = alone or (
            not any(change.edit is ungate for change in checked)
            and all(self._gang.subject_of(pod).owner.ref == subject.owner.ref for pod in changed)
        )
        return fix if one and checked in self._starts else fix._replace(command=None)


def _changed_like(new: Pod, old: Pod, member: Pod) -> Pod:
    """Return `member` with the change that made `new` of `old`. It keeps its own claims."""
    own = member.spec
    mounts = new.spec.mounts if own.mounts == old.spec.mounts else own.mounts
    spec = replace(new.spec, mounts=mounts, controller=own.controller, group=own.group)
    return replace(member, spec=spec)


def _adding(more: MoreNodes) -> str:
    return f"add {spell_more(more)}"


def _target(change: Change) -> str:
    return change.summary.partition(" from ")[0]
