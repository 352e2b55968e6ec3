"""The cheapest sets of changes under which the engine places the pod."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count

from msgspec.structs import replace

from scheduler.engine.cycle import Fits
from scheduler.engine.preemption.search import Plan
from scheduler.explain.fixes import (
    claims,
    devices,
    node_rules,
    nodes,
    pod_rules,
    ports,
    requests,
    rollout,
    spread,
    tolerations,
)
from scheduler.explain.fixes.change import Change, Cost
from scheduler.explain.fixes.context import Candidate, SearchContext
from scheduler.explain.fixes.fix import Fix, compromises_last
from scheduler.explain.fixes.prerequisites import awaiting_gates, prerequisites
from scheduler.explain.fixes.rollout import place_replicas
from scheduler.explain.fixes.writer import FixWriter, edited
from scheduler.framework.faults import PodError
from scheduler.manifests.admission import Admission
from scheduler.model.errors import PluginError, UserError
from scheduler.model.pod import Pod
from scheduler.model.words import violation
from scheduler.snapshot.objects import Json
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView, pod_of
from scheduler.state.trial import Trial

_PROPOSERS = (
    tolerations,
    node_rules,
    requests,
    spread,
    pod_rules,
    ports,
    claims,
    devices,
    rollout,
    nodes,
)
_MOST_FIXES = 4
_MOST_CHANGES = 3
#: Arbitrary. Two mistakes take a few dozen checks, of about a millisecond each on a small cluster.
_MOST_CHECKS = 300

Changes = tuple[Change, ...]


def find_fixes(
    subject: Subject,
    view: ClusterView,
    *,
    schedulers: Mapping[str, bool] | None = None,
    kubectl: Sequence[str] = ("kubectl",),
    past_limit: bool = False,
) -> list[Fix]:
    """Return the fixes that keep what the author meant, smallest first, and then compromises.

    `schedulers` says of each known scheduler name whether it is running. `past_limit` is as for
    `SearchContext`.
    """
    context = SearchContext(subject, view, past_limit=past_limit)
    return Search(context, kubectl).find(schedulers or {})


class Search:
    """A cheapest-first search. Each changed pod that still does not fit suggests more changes."""

    def __init__(self, context: SearchContext, kubectl: Sequence[str]) -> None:
        self._context, self._view = context, context.view
        self._writer = FixWriter(context, kubectl)
        #: The first thing found that the pod asks for and the cluster lacks, as a sentence.
        self._missing = ""
        if (name := context.subject.pod.node_name) and not self._view.cluster.nodes.get(name):
            self._missing = f"No node is named {name}."
        self._admission = Admission(self._view.snapshot)
        self._frontier: list[tuple[float, int, Changes]] = []
        self._order = count()
        self._seen: set[frozenset[str]] = set()

    def find(self, schedulers: Mapping[str, bool]) -> list[Fix]:
        """Return what `find_fixes` does."""
        pod = self._context.subject.pod
        if pod.spec.refusal:
            return []  # The refusal says what to cut down, and no other change could be checked.
        if pod.spec.unevaluated:
            if self._view.policy.left_out_of(pod):
                return []  # Its own scheduler knows those fields, but no fix could be checked.
            why = f"Berth does not evaluate {', '.join(pod.spec.unevaluated)}"
            return [Fix(f"Leave this pod to default-scheduler: {why}.")]
        found = list(self._run(tuple(prerequisites(pod, self._view, schedulers))))
        if found and not found[0][0]:
            name = pod.spec.scheduler_name
            return [] if schedulers.get(name, True) else [Fix(f"Start the scheduler {name}.")]
        return compromises_last(self.write_all(found), self._missing)

    def _run(self, required: Changes) -> Iterator[tuple[Changes, str]]:
        self.push(required)
        found: list[Changes] = []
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

    def write_all(self, found: list[tuple[Changes, str]]) -> Iterator[Fix]:
        """Yield a fix for each result. Gates are awaited, and removed only as a compromise."""
        pod = self._context.subject.pod
        for changes, outcome in found:
            yield self.write(changes, outcome, awaiting_gates(changes, pod))
        for changes, outcome in found[:1] if pod.spec.gates else ():
            yield self.write(changes, outcome, changes)

    def write(self, checked: Changes, outcome: str, shown: Sequence[Change]) -> Fix:
        """Return the fix for changes that were `checked`. Those `shown` may stand for them."""
        return self._writer.write(shown, outcome)

    def push(self, changes: Changes) -> None:
        """Queue a set of changes to be checked, unless it has been queued before."""
        self._missing = self._missing or next((c.missing for c in changes if c.missing), "")
        if (key := frozenset(change.summary for change in changes)) not in self._seen:
            self._seen.add(key)
            cost = sum(change.cost for change in changes)
            heapq.heappush(self._frontier, (cost, next(self._order), changes))

    def _next(self, found: Sequence[Changes], most: int) -> Changes | None:
        while self._frontier:
            *_, changes = heapq.heappop(self._frontier)
            if len(changes) <= most and all(_adds_to(fix, changes) for fix in found):
                return changes
        return None

    def _check(self, changes: Changes, *, extend: bool) -> str | None:
        """Return the outcome if the changes place the pod. If not, `extend` queues further ones."""
        subject = self._context.subject
        manifest = edited(subject.manifest, changes)
        for change in changes:
            if change.assume:
                change.assume(manifest["spec"])
        try:
            # A stored pod stays as it is, even if admission would refuse it today.
            pod = self._admit(manifest) if manifest != subject.manifest else subject.pod
        except UserError:
            return None  # As when a LimitRange forbids so small a request.
        # A plugin that fails on the changed pod costs only that fix.
        with suppress(PluginError), Trial(self._view.cluster) as trial:
            trial.withdraw_nomination(pod.uid)
            for change in changes:
                for record in change.updates:
                    trial.update(record)
                if stopped := change.stops or change.retires:
                    trial.delete(stopped)
            if outcome := self.try_placing(pod, changes, trial):
                return outcome
            if extend:
                for change in self._further(changes, manifest["spec"], pod):
                    self.push((*changes, change))
        return None

    def _further(self, changes: Changes, spec: Json, pod: Pod) -> list[Change]:
        try:
            evaluation = self._view.filter(pod)
        except PodError:
            return list(devices.corrections(self._view, pod))
        return self.proposals(Candidate(self._context, changes, spec, pod, evaluation))

    def try_placing(self, pod: Pod, changes: Changes, trial: Trial) -> str | None:
        """Return a sentence on where the changed pod goes, or None if nowhere.

        The next changes are proposed from the state in which it leaves the trial.
        """
        place_replicas(self._view, trial, pod, self._context.subject.earlier)
        return self._outcome(pod, changes)

    def proposals(self, candidate: Candidate) -> list[Change]:
        """Return the changes that are worth trying next on a pod that still does not fit."""
        proposed = {proposer: list(proposer.propose(candidate)) for proposer in _PROPOSERS}
        changes = [change for each in proposed.values() for change in each]
        corrections = (c for each in (node_rules, requests, spread) for c in proposed[each])
        table, spec = candidate.cluster.nodes, candidate.pod.spec
        shut_out = not (table.selected_by(spec) & ~table.repelling(spec.tolerations)).any()
        omissions = [
            change for change in proposed[tolerations] if shut_out and not change.compromise
        ]
        if omissions or any(change.cost == Cost.TYPO for change in corrections):
            # Nobody buys a new kind of node to suit a typo. It comes up again once that is fixed.
            return [c for c in changes if c.cost not in (Cost.ADD_DOMAIN, Cost.ADD_NODE_KIND)]
        return changes

    def _admit(self, manifest: Json) -> Pod:
        pod, was = pod_of(self._admission.admit(manifest)), self._context.subject.pod
        # Its ephemeral claims belong to its old UID. A new pod would get new ones like them.
        if any(use.ephemeral for use in was.spec.mounts.claims):
            ephemeral = {use.key: use for use in was.spec.mounts.claims if use.ephemeral}
            uses = tuple(ephemeral.get(use.key, use) for use in pod.spec.mounts.claims)
            pod = replace(pod, spec=replace(pod.spec, mounts=replace(pod.spec.mounts, claims=uses)))
        # Likewise its claims from templates, whose names no change corrects once they are made.
        own = replace(pod, uid=was.uid, generated_claims=was.generated_claims)
        return self._view.with_claims(own)

    def _outcome(self, pod: Pod, changes: Changes) -> str | None:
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


def _adds_to(fix: Changes, changes: Changes) -> bool:
    """Whether these are worth showing after that fix: not more of it, nor it on another node."""
    if {change.summary for change in fix} <= {change.summary for change in changes}:
        return False
    if any(change.cost == Cost.ADD_NODE_KIND for change in changes):
        return False
    # Where the pod's own mistakes are all that is wrong, there is nothing to give up.
    mended = all(change.edit and change.cost < Cost.COMPROMISE for change in fix)
    if mended and any(change.cost >= Cost.COMPROMISE for change in changes):
        return False
    kinds = [{c.cost if c.alters_cluster else c.summary for c in each} for each in (fix, changes)]
    return not kinds[0] <= kinds[1]
