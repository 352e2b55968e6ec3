"""An audit from start to end: what is in scope, every check, and what is silenced."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scheduler.audit.checks import (
    coverage,
    devices,
    drift,
    limits,
    pools,
    priorities,
    requirements,
    totals,
)
from scheduler.audit.checks.gangs import GangChecks
from scheduler.audit.checks.queues import QueueChecks
from scheduler.audit.checks.tolerations import TolerationChecks
from scheduler.audit.conventions import is_system_namespace
from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id, Note
from scheduler.audit.inventory import TaintEntry, take_inventory
from scheduler.audit.silence import Ignore, Silencer
from scheduler.audit.wording import some
from scheduler.audit.workloads import WorkloadCollector, WorkloadInfo
from scheduler.manifests.admission import stored
from scheduler.manifests.workloads import makes_pods
from scheduler.plugins.quota.queues import QUEUES
from scheduler.snapshot.objects import Manifest, Ref, Snapshot
from scheduler.snapshot.view import ClusterView, Policy, Progress, no_progress

_NEEDING_NO_NODES = (
    priorities.system_priority,
    requirements.not_for_berth,
    requirements.minimum_ignored,
    requirements.unknown_scheduler,
)
_NEEDING_NODES = (
    requirements.one_node,
    requirements.too_few_domains,
    coverage.daemon_misses_nodes,
    coverage.daemon_outgrows_nodes,
    coverage.critical_misses_nodes,
    coverage.idles_on_gpu_nodes,
    drift.affinity_broken,
    drift.replicas_in_one_place,
    drift.spread_drifted,
)
_LACKING_ROOM = (Id.LARGER_THAN_LIMIT, Id.GANG_TOO_LARGE, Id.GANG_WITHOUT_DOMAIN)
_EXPLAINING_NO_NODE = (Id.SELECTOR_WITHOUT_TOLERATION, Id.TOLERATION_NEAR_MISS)


class Scope(NamedTuple):
    """What to audit, and which findings to leave out."""

    #: Objects not yet applied. If given, they are audited in place of the cluster's.
    files: Sequence[Manifest] | None = None
    #: None is every namespace.
    namespace: str | None = None
    system_too: bool = False
    ignores: Sequence[Ignore] = ()

    def takes(self, namespace: str) -> bool:
        """Return whether the namespace's workloads are audited."""
        if self.files is not None:
            return True
        if self.namespace is not None:
            return namespace == self.namespace
        return self.system_too or not is_system_namespace(namespace)


class WorkloadRow(NamedTuple):
    """How one workload fared."""

    ref: Ref
    #: Less those that are silenced.
    findings: list[Id]
    notes: list[Note]


class Report(NamedTuple):
    """All that an audit found."""

    taints: list[TaintEntry]
    findings: list[Finding]
    workloads: list[WorkloadRow]
    #: Whether those are the workloads of `-f`.
    of_files: bool
    #: A count of workloads.
    in_system_namespaces: int
    #: A count of findings.
    silenced: int
    warnings: list[str]

    @property
    def audited(self) -> int:
        """How many workloads were audited."""
        return len(self.workloads)


def audit(
    snapshot: Snapshot,
    policy: Policy,
    scope: Scope,
    *,
    now: float,
    kubectl: Sequence[str] = ("kubectl",),
    progress: Progress = no_progress,
) -> Report:
    """Run every check on the workloads in `scope`, and return the report."""
    # Every real cluster has the two system classes.
    whole_cluster = bool(snapshot.of_kind("PriorityClass"))
    if scope.files is not None:
        applied_first = (stored(m, snapshot) for m in scope.files if not makes_pods(m.ref))
        original, snapshot = snapshot, Snapshot([*snapshot, *applied_first], snapshot.unreadable)
        snapshot.without_devices = original.without_devices
    collector = WorkloadCollector(ClusterView(snapshot, policy, progress), whole_cluster)
    known, skipped = list(collector.of_cluster()), 0
    if scope.files is not None:
        collector.notes.clear()
        collector.refusals.clear()
        audited = collector.of_files(scope.files)
        applied = {ref for each in scope.files for ref in (each.ref, each.controller)}
        known = [workload for workload in known if workload.ref not in applied] + audited
    else:
        snapshot.check_namespace(scope.namespace)
        audited = [workload for workload in known if scope.takes(workload.ref.namespace)]
        skipped = 0 if scope.namespace else len(known) - len(audited)
    facts = ClusterFacts(collector.view, known, now, whole_cluster=whole_cluster)
    taints = take_inventory(facts, audited)
    silencer = Silencer(snapshot, audited, scope.ignores)

    results: list[Finding | Note] = [*collector.refusals, *collector.notes]
    results = [each for each in results if scope.takes(each.about.namespace)]
    results += [*_of_workloads(facts, audited), *GangChecks(facts, audited).check()]
    too_large = {f.about for f in results if isinstance(f, Finding) and f.id in _LACKING_ROOM}
    results += totals.too_many_replicas(facts, [w for w in audited if w.ref not in too_large])
    results += totals.over_quota(facts, audited)
    as_gangs = {f.about for f in results if isinstance(f, Finding) and f.id is Id.LARGER_THAN_LIMIT}
    for workload in (each for each in audited if each.ref not in as_gangs):
        results += limits.larger_than_limit(facts, workload)
    of_queues = [f for f in QueueChecks(facts, scope.files or ()).check() if _is_in_scope(scope, f)]
    results += (each for each in of_queues if isinstance(each, Note))
    notes = [each for each in results if isinstance(each, Note)]
    found = [each for each in results if isinstance(each, Finding)]
    refs = dict.fromkeys([*(w.ref for w in audited), *(finding.about for finding in found)])
    found += silencer.mistakes(_objects_of(audited))
    found += [f for f in _of_cluster(facts, taints, silencer, kubectl) if _is_in_scope(scope, f)]
    found += (each for each in of_queues if isinstance(each, Finding))
    found += _of_claims(facts, scope)
    kept = [finding for finding in found if not silencer.covers(finding)]
    kept.sort(key=lambda finding: (list(Id).index(finding.id), finding.about[1:]))
    rows = {ref: WorkloadRow(ref, [], []) for ref in refs}
    for finding in kept:
        if (row := rows.get(finding.about)) and finding.id not in row.findings:
            row.findings.append(finding.id)
    for note in notes:
        if row := rows.get(note.about):
            row.notes.append(note)
    of_files, silenced = scope.files is not None, len(found) - len(kept)
    return Report(taints, kept, [*rows.values()], of_files, skipped, silenced, _warnings(notes))


def _warnings(notes: Sequence[Note]) -> list[str]:
    """Return a sentence for each way in which workloads were audited only in part."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    for note in notes:
        if note.partial:
            names[note.text].append(str(note.about))
    return [
        f"{alike[0]} {text}" if len(alike) == 1 else f"Each of {some(alike)} {text}"
        for text, alike in names.items()
    ]


def _notes(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Note]:
    ref = workload.ref
    if not facts.nodes:
        yield Note(ref, "got only the checks that need no node, since the cluster has no nodes.")
        return
    fit = facts.fit(workload)
    if requirements.awaits_an_empty_pool(facts, workload):
        yield Note(ref, "suits no present node, and is taken to wait for a pool that is at zero.")
    elif workload.is_daemon and not fit.selected.any():
        yield Note(ref, "selects no node, so it has no pod.", partial=False)
    elif not (workload.replicas or workload.running or workload.pending):
        yield Note(ref, "wants no replicas, so it needs no node.", partial=False)
    elif fit.eligible.any() and facts.unsized[fit.eligible].all():
        yield Note(ref, "is taken to fit nodes whose size is not given.")


def _of_workloads(
    facts: ClusterFacts, workloads: Sequence[WorkloadInfo]
) -> Iterator[Finding | Note]:
    tolerations, budgets = TolerationChecks(facts), priorities.BudgetCheck(facts)
    for done, workload in enumerate(workloads):
        if not done % 100:
            facts.view.progress("Auditing workloads", done, len(workloads))
        yield from _notes(facts, workload)
        yield from budgets.check(workload)
        for check in _NEEDING_NO_NODES + (_NEEDING_NODES if facts.nodes else ()):
            yield from check(facts, workload)
        if facts.nodes:
            yield from (mismatches := list(tolerations.check(workload)))
            if not any(finding.id in _EXPLAINING_NO_NODE for finding in mismatches):
                yield from requirements.no_node(facts, workload)


def _objects_of(workloads: Sequence[WorkloadInfo]) -> list[Ref]:
    namespaces = sorted({workload.ref.namespace for workload in workloads})
    return [w.ref for w in workloads] + [Ref("Namespace", "", name) for name in namespaces]


def _of_cluster(
    facts: ClusterFacts, taints: Sequence[TaintEntry], silencer: Silencer, kubectl: Sequence[str]
) -> Iterator[Finding]:
    snapshot = facts.view.snapshot
    yield from pools.expired(facts, taints, kubectl)
    yield from pools.keys_differ(facts)
    yield from devices.given_twice(facts)
    yield from devices.unusable_pools(facts)
    yield from pools.unreadable_notes(snapshot)
    yield from priorities.high_default_priority(snapshot)
    yield from silencer.mistakes(
        m.ref for k in ("Node", "PriorityClass", QUEUES.key) for m in snapshot.of_kind(k)
    )


def _of_claims(facts: ClusterFacts, scope: Scope) -> Iterator[Finding]:
    given = {each.ref for each in scope.files or ()}

    def is_audited(ref: Ref) -> bool:
        return scope.takes(ref.namespace) if scope.files is None else ref in given

    yield from devices.unmeetable(facts, is_audited)
    # A leak in any namespace costs everyone the devices.
    for finding in devices.leaked(facts) if scope.files is None else ():
        if scope.namespace in (None, finding.about.namespace):
            yield finding


def _is_in_scope(scope: Scope, finding: Finding | Note) -> bool:
    """Return whether a finding on the cluster counts: not if other objects were asked about."""
    if scope.files is None:
        return scope.namespace is None
    about = {finding.about}
    if isinstance(finding, Finding):
        about |= {*finding.related, *(Ref("Node", "", name) for name in finding.nodes)}
    return any(manifest.ref in about for manifest in scope.files)
