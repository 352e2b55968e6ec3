"""The search for fixes, where a change is made to all like members and the whole gang must fit."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from msgspec.structs import replace

from scheduler.diagnosis.gangs.membership import GangMembership
from scheduler.diagnosis.gangs.more_nodes import MoreNodes, add_nodes, fewest_nodes
from scheduler.diagnosis.gangs.words import how_many_fit, spell_more, where
from scheduler.explain.fixes.case import Case, Setting
from scheduler.explain.fixes.change import Change, Cost
from scheduler.explain.fixes.fix import Fix, compromises_last
from scheduler.explain.fixes.prerequisites import prerequisites, ungate
from scheduler.explain.fixes.prescriber import edited
from scheduler.explain.fixes.search import Search, find_fixes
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
class GangCase:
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

    def outcome(self, decision: GangDecision, *, placed: bool = True) -> str:
        place = f", {where(self.decider, decision)}" if placed and decision.starts else ""
        verb = "starts" if decision.starts else "still does not start"
        budgets = violation(chain(*self.view.violated_by(decision.victims).values()))
        return f"The gang then {verb}: {how_many_fit(decision)}{budgets}{place}."


def find_gang_fixes(
    case: GangCase, focus: Pod, more: MoreNodes | None, schedulers: Mapping[str, bool]
) -> list[Fix]:
    """`focus` is the member whose blockers suggest the changes. `more` would do with no change."""
    if case.decision.state == "Waiting":
        return []
    subject = case.subject_of(focus)
    if focus.spec.unsupported:
        return find_fixes(subject, case.view, schedulers=schedulers, kubectl=case.kubectl)
    search = _GangSearch(case, subject, more)
    found = list(search.run(tuple(prerequisites(subject.pod, case.view, schedulers))))
    if found and not found[0][0]:
        name = focus.spec.scheduler_name
        return [] if schedulers.get(name, True) else [Fix(f"Start the scheduler {name}.")]
    modest = any(all(c.cost < Cost.INVENT_NODE for c in changes) for changes, _ in found)
    if search.mending and not modest:
        # What mends the members is worth knowing even where the gang needs more than that.
        found.insert(0, search.mending)
    return compromises_last(search.fixes(found), search.lack)


class _GangSearch(Search):
    def __init__(self, case: GangCase, subject: Subject, more: MoreNodes | None) -> None:
        self._case, self._more = case, more
        self._roles: dict[Hashable, list[Pod]] = {}
        for pod in case.members:
            self._roles.setdefault(role_of(pod), []).append(pod)
        self._own = role_of(subject.pod)
        together = min(len(self._roles[self._own]), case.decision.gang.missing)
        super().__init__(Setting(subject, case.view, together), case.kubectl)
        self._decisions = max(_FEWEST_DECISIONS, _MOST_PLACINGS // len(case.members))
        self._changed: dict[tuple[Change, ...], list[Pod]] = {}
        self._starts: set[tuple[Change, ...]] = set()
        #: The first edits with which more members fit, though too few, and what then happens.
        self.mending: tuple[tuple[Change, ...], str] | None = None

    def attempt(self, pod: Pod, changes: tuple[Change, ...], trial: Trial) -> str | None:
        case = self._case
        members = self._members(pod, changes)
        if not changes and not case.decision.starts:
            decision = case.decision
        elif self._more and [change.summary for change in changes] == [_adding(self._more)]:
            self._starts.add(changes)
            return "The gang then starts."
        elif self._is_worth_a_decision(pod, changes):
            self._decisions -= 1
            decision = case.decider.decide(members)
        else:
            return None
        as_meant = all(change.cost < Cost.REPAIR for change in changes)
        edits_alone = all(change.edit for change in changes)
        if decision.state == "Fits" or (decision.starts and as_meant):
            if not edits_alone or pod.uid in decision.nodes:
                self._starts.add(changes)
            return case.outcome(decision, placed=edits_alone)
        gains = len(decision.nodes) > len(case.decision.nodes)
        unheld = any(case.membership.as_meant(each) is not each for each in case.members)
        if changes and (gains or unheld) and as_meant and edits_alone and not self.mending:
            self.mending = changes, case.outcome(decision)
        if edits_alone and all(change.cost < Cost.COMPROMISE for change in changes):
            self._offer_nodes(changes, decision)
        if decision.state == "DoesNotFit":
            case.decider.apply(decision, trial)
        return None

    def proposals(self, case: Case) -> list[Change]:
        """Less single nodes, and less more of a change that has been made."""
        made = {_gist(change) for change in case.changes if change.cost >= Cost.COMPROMISE}
        return [
            change
            for change in super().proposals(case)
            if change.cost != Cost.ADD_NODE and not change.retires and _gist(change) not in made
        ]

    def _is_worth_a_decision(self, pod: Pod, changes: Sequence[Change]) -> bool:
        if any(change.cost == Cost.ADD_NODE for change in changes) or self._decisions > 0:
            needed = len(self._roles[self._own]) > len(self._case.members) - self._missing
            needs_peers = pod.spec.pod_affinity.required or pod.spec.spread
            fits = needs_peers or not needed or len(self._view.filter(pod).rows)
            return bool(fits) or all(change.cost < Cost.COMPROMISE for change in changes)
        return False

    @property
    def _missing(self) -> int:
        return self._case.decision.gang.missing

    def _offer_nodes(self, changes: tuple[Change, ...], decision: GangDecision) -> None:
        decider, snapshot = self._case.decider, self._view.snapshot
        more = fewest_nodes(decider, snapshot, decision) if changes else self._more
        if more:
            alter = partial(add_nodes, decider.cluster, snapshot, more)
            self.push((*changes, Change(_adding(more), Cost.ADD_NODE, alter=alter)))

    def _members(self, pod: Pod, changes: tuple[Change, ...]) -> list[Pod]:
        """`pod` is the subject, changed."""
        members, changed = [], []
        for role, pods in self._roles.items():
            old, new = self._setting.subject.pod, pod
            if role != self._own:
                old, new = pods[0], self._mended(pods[0], changes)
            if new.spec == old.spec:
                members += pods
            else:
                members += [_like(new, old, each) for each in pods]
                changed += pods
        self._changed[changes] = changed
        return members

    def _mended(self, other: Pod, changes: Sequence[Change]) -> Pod:
        """Another role gets the corrections of slips, and what it too cannot do without."""
        edits = [c for c in changes if c.edit and c.cost <= Cost.OMISSION]
        if edits and len(self._view.filter(other).rows):
            edits = [c for c in edits if c.cost == Cost.TYPO or c.edit is ungate]
        if not edits:
            return other
        manifest = self._case.subject_of(other).manifest
        if (after := edited(manifest, edits)) == manifest:
            return other
        try:
            return pod_of(self._admission.admit(after))
        except UserError:
            return other

    def write(self, checked: tuple[Change, ...], outcome: str, shown: Sequence[Change]) -> Fix:
        subject, changed = self._setting.subject, self._changed[checked]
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
            and all(self._case.subject_of(pod).owner.ref == subject.owner.ref for pod in changed)
        )
        return fix if one and checked in self._starts else fix._replace(command=None)


def _like(new: Pod, old: Pod, member: Pod) -> Pod:
    """`member`, with the change that made `new` of `old`. It keeps its own claims."""
    own = member.spec
    mounts = new.spec.mounts if own.mounts == old.spec.mounts else own.mounts
    spec = replace(new.spec, mounts=mounts, controller=own.controller, group=own.group)
    return replace(member, spec=spec)


def _adding(more: MoreNodes) -> str:
    return f"add {spell_more(more)}"


def _gist(change: Change) -> str:
    return change.summary.partition(" from ")[0]
