"""The cheapest sets of changes under which the engine places the pod."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count

from msgspec.structs import replace

from scheduler.diagnosis.replicas import place_replicas
from scheduler.engine.cycle import Fits
from scheduler.engine.preemption.search import Plan
from scheduler.explain.fixes import (
    claims,
    node_rules,
    nodes,
    pod_rules,
    ports,
    requests,
    rollout,
    spread,
    tolerations,
)
from scheduler.explain.fixes.case import Case, Setting
from scheduler.explain.fixes.change import Change, Cost
from scheduler.explain.fixes.fix import Fix, compromises_last
from scheduler.explain.fixes.prerequisites import awaiting_gates, prerequisites
from scheduler.explain.fixes.prescriber import Prescriber, edited
from scheduler.manifests.admission import Admission
from scheduler.model.errors import PluginError, UserError
from scheduler.model.pod import Pod
from scheduler.model.words import violation
from scheduler.snapshot.objects import Json
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView, pod_of
from scheduler.state.trial import Trial

_PROPOSERS = (tolerations, node_rules, requests, spread, pod_rules, ports, claims, rollout, nodes)
_MOST_FIXES = 4
_MOST_CHANGES = 3
#: Arbitrary. Two mistakes take a few dozen checks, of about a millisecond each on a small cluster.
_MOST_CHECKS = 300

_Changes = tuple[Change, ...]


def find_fixes(
    subject: Subject,
    view: ClusterView,
    *,
    schedulers: Mapping[str, bool] | None = None,
    kubectl: Sequence[str] = ("kubectl",),
) -> list[Fix]:
    """Return the fixes that keep what the author meant, smallest first, and then compromises.

    `schedulers` says of each known scheduler name whether it is running.
    """
    pod, schedulers = subject.pod, schedulers or {}
    if pod.spec.refusal:
        return []  # The refusal says what to cut down, and no other change could be checked.
    if pod.spec.unevaluated:
        if view.policy.left_out_of(pod):
            return []  # Its own scheduler knows those fields, but no fix for it could be checked.
        fields = ", ".join(pod.spec.unevaluated)
        return [Fix(f"Leave this pod to default-scheduler: Berth does not evaluate {fields}.")]
    search = Search(Setting(subject, view), kubectl)
    found = list(search.run(tuple(prerequisites(pod, view, schedulers))))
    if found and not found[0][0]:
        name = pod.spec.scheduler_name
        return [] if schedulers.get(name, True) else [Fix(f"Start the scheduler {name}.")]
    return compromises_last(search.fixes(found), search.lack)


class Search:
    """Best first. Each changed pod that still does not fit is the source of further changes."""

    def __init__(self, setting: Setting, kubectl: Sequence[str]) -> None:
        self._setting, self._view = setting, setting.view
        self._prescriber = Prescriber(setting, kubectl)
        #: The first thing found that the pod asks for and the cluster lacks, as a sentence.
        self.lack = ""
        if (name := setting.subject.pod.node_name) and not self._view.cluster.nodes.get(name):
            self.lack = f"No node is named {name}."
        self._admission = Admission(self._view.snapshot)
        self._frontier: list[tuple[float, int, _Changes]] = []
        self._order = count()
        self._seen: set[frozenset[str]] = set()

    def run(self, required: _Changes) -> Iterator[tuple[_Changes, str]]:
        self.push(required)
        found: list[_Changes] = []
        most = len(required) + _MOST_CHANGES
        for _ in range(_MOST_CHECKS):
            if (changes := self._next(found, most)) is None:
                return
            if outcome := self._check(changes, extend=len(changes) < most):
                yield changes, outcome
                found.append(changes)
                if len(found) == _MOST_FIXES or changes == required:
                    return
                if all(change.edit for change in changes):
                    most = min(most, len(changes))

    def fixes(self, found: Sequence[tuple[_Changes, str]]) -> Iterator[Fix]:
        """Write out what `run` found. Gates are awaited, and removed only as a compromise."""
        pod = self._setting.subject.pod
        for changes, outcome in found:
            yield self.write(changes, outcome, awaiting_gates(changes, pod))
        for changes, outcome in found[:1] if pod.spec.gates else ():
            yield self.write(changes, outcome, changes)

    def write(self, checked: _Changes, outcome: str, shown: Sequence[Change]) -> Fix:
        """`shown` are the changes that were `checked`, or stand for them."""
        return self._prescriber.write(shown, outcome)

    def push(self, changes: _Changes) -> None:
        self.lack = self.lack or next((c.lack for c in changes if c.lack), "")
        if (key := frozenset(change.summary for change in changes)) not in self._seen:
            self._seen.add(key)
            cost = sum(change.cost for change in changes)
            heapq.heappush(self._frontier, (cost, next(self._order), changes))

    def _next(self, found: Sequence[_Changes], most: int) -> _Changes | None:
        while self._frontier:
            *_, changes = heapq.heappop(self._frontier)
            if len(changes) <= most and all(_adds_to(fix, changes) for fix in found):
                return changes
        return None

    def _check(self, changes: _Changes, *, extend: bool) -> str | None:
        """What then becomes of the pod, if it is placed."""
        subject = self._setting.subject
        manifest = edited(subject.manifest, changes)
        for change in changes:
            if change.assume:
                change.assume(manifest["spec"])
        try:
            # A stored pod stays as it is, even if admission would refuse it today.
            pod = self._admit(manifest) if manifest != subject.manifest else subject.pod
        except UserError:
            return None  # As when a LimitRange forbids so small a request.
        with Trial(self._view.cluster) as trial:
            trial.withdraw_nomination(pod.uid)
            for change in changes:
                if change.alter:
                    change.alter(trial)
            if outcome := self.attempt(pod, changes, trial):
                return outcome
            if extend:
                case = Case(self._setting, changes, manifest["spec"], pod, self._view.filter(pod))
                for change in self.proposals(case):
                    self.push((*changes, change))
        return None

    def attempt(self, pod: Pod, changes: _Changes, trial: Trial) -> str | None:
        """Where it fails, it leaves the trial as the next changes are to be proposed from."""
        place_replicas(self._view, trial, pod, self._setting.subject.earlier)
        return self._outcome(pod, changes)

    def proposals(self, case: Case) -> list[Change]:
        return _proposals(case)

    def _admit(self, manifest: Json) -> Pod:
        pod, was = pod_of(self._admission.admit(manifest)), self._setting.subject.pod
        # Its ephemeral claims belong to its old UID. A new pod would get new ones like them.
        if any(use.ephemeral for use in was.spec.mounts.claims):
            ephemeral = {use.key: use for use in was.spec.mounts.claims if use.ephemeral}
            uses = tuple(ephemeral.get(use.key, use) for use in pod.spec.mounts.claims)
            pod = replace(pod, spec=replace(pod.spec, mounts=replace(pod.spec.mounts, claims=uses)))
        return replace(pod, uid=was.uid)

    def _outcome(self, pod: Pod, changes: _Changes) -> str | None:
        try:
            verdict = self._view.decide(pod)
        except PluginError:
            return None
        if isinstance(verdict, Fits):
            if not all(change.edit for change in changes):
                return "The pod then fits."
            others = len(self._view.filter(pod).rows) - 1
            more = f" and {others} more" if others else ""
            return f"The pod then fits on {verdict.node_name}{more}."
        # Nobody should be evicted for the sake of a compromise.
        if isinstance(plan := verdict.plan, Plan) and all(c.cost < Cost.REPAIR for c in changes):
            budgets = violation(chain(*self._view.violated_by(plan.victims).values()))
            return f"The pod then preempts {len(plan.victims)} on {plan.node_name}{budgets}."
        return None


def _proposals(case: Case) -> list[Change]:
    proposed = {proposer: list(proposer.propose(case)) for proposer in _PROPOSERS}
    changes = [change for each in proposed.values() for change in each]
    slips = (c for each in (node_rules, requests, spread) for c in proposed[each])
    table, spec = case.cluster.nodes, case.pod.spec
    shut_out = not (table.selected_by(spec) & ~table.repelling(spec.tolerations)).any()
    omissions = [change for change in proposed[tolerations] if shut_out and not change.compromise]
    if omissions or any(change.cost == Cost.TYPO for change in slips):
        # Nobody buys a new kind of node to suit a slip. It comes up again once that is corrected.
        return [c for c in changes if c.cost not in (Cost.ADD_DOMAIN, Cost.INVENT_NODE)]
    return changes


def _adds_to(fix: _Changes, changes: _Changes) -> bool:
    """Whether these are worth showing after that fix: not more of it, nor it on another node."""
    if {change.summary for change in fix} <= {change.summary for change in changes}:
        return False
    if any(change.cost == Cost.INVENT_NODE for change in changes):
        return False
    # Where the pod's own mistakes are all that is wrong, there is nothing to give up.
    mended = all(change.edit and change.cost < Cost.COMPROMISE for change in fix)
    if mended and any(change.cost >= Cost.COMPROMISE for change in changes):
        return False
    kinds = [{c.cost if c.alter else c.summary for c in each} for each in (fix, changes)]
    return not kinds[0] <= kinds[1]
