"""Pods that must run at once, and that together exceed their nodes or their quota.

These checks are for pods that are yet to be made. What other workloads use is left out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id, Note
from scheduler.audit.workloads import WorkloadInfo
from scheduler.manifests.quotas import Quotas
from scheduler.model.amounts import spell_amount
from scheduler.snapshot.objects import Manifest, Ref, Snapshot

#: The operators' kinds whose pods may take turns. The second is Volcano's.
_TAKING_TURNS = ("JobSet", "Job")


def too_many_replicas(
    facts: ClusterFacts, workloads: Sequence[WorkloadInfo]
) -> Iterator[Finding | Note]:
    """Find services, and operators' resources, whose pods exceed their nodes even when empty."""
    together: defaultdict[Ref, list[WorkloadInfo]] = defaultdict(list)
    for workload in workloads:
        operator = workload.operator
        at_once = workload.is_service or (operator and operator.kind not in _TAKING_TURNS)
        eligible = facts.fit(workload).eligible
        if at_once and workload.predicted and eligible.any() and not facts.unsized[eligible].any():
            together[operator or workload.ref].append(workload)
    for owner, parts in together.items():
        problems = {part: problem for part in parts if (problem := _too_many(facts, part))}
        if not problems and len(parts) > 1 and (problem := _too_much(facts, parts)):
            problems = dict.fromkeys(parts, f"is part of {owner}, whose pods {problem}")
        for part, problem in problems.items():
            if facts.has_node_groups:
                yield Note(part.ref, f"{problem}. An autoscaler may add more.")
            else:
                yield Finding(Id.TOO_MANY_REPLICAS, part.ref, problem, "Add nodes like those.")


def _too_many(facts: ClusterFacts, workload: WorkloadInfo) -> str:
    most = facts.most_copies(workload.pod, facts.fit(workload).eligible)
    if most >= workload.replicas:
        return ""
    return f"wants {workload.replicas:,} replicas, but its nodes hold {most:,} even when empty"


def _too_much(facts: ClusterFacts, parts: Sequence[WorkloadInfo]) -> str:
    nodes = np.logical_or.reduce([facts.fit(part).eligible for part in parts])
    total: Counter[str] = Counter()
    for part in parts:
        total.update({name: amount * part.replicas for name, amount in facts.needs(part.pod)})
    for name, amount in sorted(total.items()):
        if amount > (most := int(facts.offered(name)[nodes].sum())):
            asked, there = spell_amount(name, amount), spell_amount(name, most)
            return f"ask for {asked} {name} in all, but their nodes have {there}"
    return ""


def over_quota(facts: ClusterFacts, workloads: Sequence[WorkloadInfo]) -> Iterator[Finding]:
    """Find workloads whose pods exceed a ResourceQuota even with nothing else in the namespace."""
    unused: defaultdict[str, list[Manifest]] = defaultdict(list)
    for manifest in facts.view.snapshot.of_kind("ResourceQuota"):
        unused[manifest.namespace].append(Manifest.of(manifest.load() | {"status": {}}))
    for workload in workloads:
        if not (workload.admitted and (own := unused.get(workload.ref.namespace))):
            continue
        quotas, needed = Quotas(Snapshot(), own), _needed(facts, workload)
        for made in range(needed):
            if reason := quotas.reason(workload.admitted):
                yield Finding(
                    Id.OVER_QUOTA,
                    workload.ref,
                    f"gets {made:,} of the {needed:,} pods that it needs at once, even with "
                    f"nothing else in its namespace: {reason}",
                    "State what the quota limits, or have the quota raised.",
                )
                break
            quotas.charge(workload.admitted)


def _needed(facts: ClusterFacts, workload: WorkloadInfo) -> int:
    """Return how many of its pods must exist at once. A Job's take turns, unless in a gang."""
    if workload.is_daemon:
        return int(facts.fit(workload).eligible.sum())
    if workload.is_service:
        return workload.replicas
    group = workload.pod.spec.group
    terms = facts.cluster.groups.pod_group_of(group) if group else None
    return min(workload.replicas, terms.min_member if terms else 1)
