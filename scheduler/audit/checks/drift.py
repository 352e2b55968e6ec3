"""Where running pods have ended up. No scheduler looks at a pod again once it is bound."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id
from scheduler.audit.wording import spell_selection, spell_selector
from scheduler.audit.workloads import WorkloadInfo
from scheduler.model.affinity import AffinityTerm, SpreadConstraint
from scheduler.model.node import HOSTNAME, ZONE
from scheduler.model.pod import Pod
from scheduler.model.selectors import all_of
from scheduler.model.words import counted
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.label_index import PodQuery
from scheduler.state.vectors import Mask

_Violation = tuple[list[Pod], str]


def replicas_in_one_place(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find replicas on one node or in one zone, though another is open and no rule draws them."""
    spec = workload.pod.spec
    if not (workload.is_service and workload.replicas > 1 and workload.is_steady):
        return
    rows = facts.rows_of(workload.running)
    if len(rows) < 2 or spec.pod_affinity.required:
        return
    room = facts.fit(workload).eligible & facts.in_service
    first, second = workload.running[:2]
    if first.spec.mounts.claims and first.spec.mounts.claims == second.spec.mounts.claims:
        room &= facts.near_volumes(first)
        claims = facts.cluster.table(VolumeTable).claims_of(first)
        if any(claim.attributes.access_modes == {"ReadWriteOnce"} for claim in claims):
            return
    node, zones = facts.nodes.by_row[int(rows[0])], facts.nodes.label(ZONE)
    everyone = "both" if len(rows) == 2 else f"all {len(rows):,}"
    if (rows == rows[0]).all() and (room & ~facts.nodes.named([node.name])).any():
        message = f"has {everyone} replicas on node {node.name}"
        yield Finding(Id.REPLICAS_ON_ONE_NODE, workload.ref, message, _spread_advice(HOSTNAME))
    elif ZONE in node.labels and (zones.domains[rows] == zones.domains[rows[0]]).all():
        others = facts.count_values(ZONE, room & ~zones.among([node.labels[ZONE]]))
        if others and not _has_chosen_its_zone(facts, workload):
            message = (
                f"has {everyone} replicas in zone {node.labels[ZONE]}, "
                f"though it could run in {counted(others, 'other')}"
            )
            yield Finding(Id.REPLICAS_IN_ONE_ZONE, workload.ref, message, _spread_advice(ZONE))


def _has_chosen_its_zone(facts: ClusterFacts, workload: WorkloadInfo) -> bool:
    """Return whether it prefers a zone, or keeps its data on a node's own disks."""
    preferred = (term.labels for _, term in workload.pod.spec.node_affinity.preferred)
    prefers = any(r.key == ZONE for selector in preferred for r in selector.requirements)
    return prefers or facts.near_volumes(workload.pod).sum() == 1


def _spread_advice(key: str) -> str:
    return f"Give it a topology spread constraint on {key}, or restart it if it has one."


def spread_drifted(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a skew past `maxSkew` among domains that can take a pod. A Job's pods do not last."""
    lasting = workload.ref.kind not in ("Job", "CronJob", "DaemonSet")
    if not (lasting and workload.pod.spec.spread and workload.is_steady):
        return
    for constraint in workload.pod.spec.spread:
        if skew := _skew(facts, workload, constraint):
            advice = "Delete pods in the fullest domain, one at a time, or run a descheduler."
            yield Finding(Id.SPREAD_DRIFTED, workload.ref, skew, advice)


def _skew(facts: ClusterFacts, workload: WorkloadInfo, constraint: SpreadConstraint) -> str | None:
    fit, key = facts.fit(workload), constraint.topology_key
    column = facts.nodes.label(key)
    open_nodes = fit.eligible & facts.in_service & column.filled
    if not constraint.hard:
        open_nodes &= facts.with_room_for(workload.pod)
    if not (open_nodes.any() and constraint.selector.requirements):
        return None
    counting = fit.selected if constraint.honor_node_affinity else facts.nodes.present
    if constraint.honor_taints:
        counting = counting & ~facts.nodes.repelling(fit.tolerations)
    query = PodQuery(
        constraint.selector, frozenset([workload.ref.namespace]), terminating_too=False
    )
    counts = column.pooled(facts.cluster.pods.count(query) * counting)
    fullest, emptiest = int(counts.argmax()), int(np.where(open_nodes, counts, np.inf).argmin())
    # `ScheduleAnyway` is one score among others, so a fresh rollout is often one pod past it.
    if counts[fullest] - counts[emptiest] <= constraint.max_skew + (not constraint.hard):
        return None
    if workload.ref.kind == "Pod" and not _is_first_bare_pod(facts, workload, query, key, fullest):
        return None
    most, fewest = (facts.nodes.by_row[row].labels[key] for row in (fullest, emptiest))
    return (
        f"has {counted(int(counts[fullest]), 'pod')} in {most} and {int(counts[emptiest])} in "
        f"{fewest}, but its maxSkew for {key} is {constraint.max_skew}"
    )


def _is_first_bare_pod(
    facts: ClusterFacts, bare: WorkloadInfo, query: PodQuery, key: str, row: int
) -> bool:
    """Return whether it is the first in that row's domain of bare pods that spread together."""
    domains = facts.nodes.label(key).domains
    peers = (
        each
        for each in facts.workloads
        if each.ref.kind == "Pod"
        and each.pod.spec.spread == bare.pod.spec.spread
        and query.matches(each.pod)
        and domains[row] in domains[facts.rows_of(each.running)]
    )
    return domains[row] in domains[facts.rows_of(bare.running)] and next(peers, None) is bare


def affinity_broken(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find running pods whose own required rules no longer hold. A DaemonSet mends its own."""
    if workload.is_daemon:
        return
    alike: defaultdict[object, list[Pod]] = defaultdict(list)
    for pod in workload.running:
        if pod.node_name in facts.nodes.rows:
            spec = pod.spec
            alike[spec.node_selector, spec.node_affinity, spec.pod_affinity].append(pod)
    for pods in alike.values():
        for violating, rule in _violations(facts, pods):
            if violating:
                where = facts.spell_nodes(facts.nodes.named(pod.node_name for pod in violating))
                yield Finding(
                    Id.AFFINITY_BROKEN,
                    workload.ref,
                    f"has {counted(len(violating), 'pod')} on {where}, {rule}",
                    "Restore what it requires, or replace the pods so that they are placed anew.",
                )
                return


def _violations(facts: ClusterFacts, pods: Sequence[Pod]) -> Iterator[_Violation]:
    spec, rows = pods[0].spec, facts.rows_of(pods)

    def those(wrong: Mask) -> list[Pod]:
        return [pods[index] for index in np.flatnonzero(wrong).tolist()]

    if violating := those(~facts.nodes.selected_by(spec)[rows]):
        yield violating, f"where {spell_selection(spec)} no longer holds"
    if terms := spec.pod_affinity.required:
        query = _query(facts, terms)
        for key in (term.topology_key for term in terms):
            affinity_pods = facts.nodes.label(key).pooled(facts.cluster.pods.count(query))[rows]
            rule = f"with no pod of {spell_selector(query.selector)} left in the same {key}"
            yield those(affinity_pods == 0), rule
    for term in spec.pod_affinity.forbidden:
        query, key = _query(facts, [term]), term.topology_key
        forbidden_pods = facts.nodes.label(key).pooled(facts.cluster.pods.count(query))[rows]
        itself = np.array([query.matches(pod) for pod in pods])
        rule = f"in the same {key} as a pod of {spell_selector(term.selector)}, which it forbids"
        yield those(forbidden_pods > itself), rule


def _query(facts: ClusterFacts, terms: Sequence[AffinityTerm]) -> PodQuery:
    """Return a query for the pods that match all of the terms, less those that are terminating."""
    searched = map(facts.cluster.namespaces.searched_by, terms)
    limits = [namespaces for namespaces in searched if namespaces is not None]
    namespaces = frozenset.intersection(*limits) if limits else None
    return PodQuery(all_of(term.selector for term in terms), namespaces, terminating_too=False)
