"""Where running pods have ended up. No scheduler looks at a pod again once it is bound."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.audit.findings import Finding, Id
from scheduler.audit.survey import Survey
from scheduler.audit.wording import spell_selection, spell_selector
from scheduler.audit.workloads import Workload
from scheduler.model.affinity import AffinityTerm, SpreadConstraint
from scheduler.model.node import HOSTNAME, ZONE
from scheduler.model.pod import Pod
from scheduler.model.selectors import all_of
from scheduler.model.words import counted
from scheduler.state.label_index import PodQuery
from scheduler.state.vectors import Mask

_Breach = tuple[list[Pod], str]


def huddled(survey: Survey, workload: Workload) -> Iterator[Finding]:
    """Replicas in one place, though another place is open to them and no rule draws them there."""
    spec = workload.pod.spec
    if not (workload.is_service and workload.replicas > 1 and workload.settled):
        return
    rows = survey.rows_of(workload.running)
    if len(rows) < 2 or spec.pod_affinity.required:
        return
    room = survey.reach(workload).eligible & survey.in_service
    first, second = workload.running[:2]
    if first.spec.mounts.claims and first.spec.mounts.claims == second.spec.mounts.claims:
        room &= survey.near_volumes(first)
        claims = survey.cluster.volumes.claims_of(first)
        if any(claim.flavor.access_modes == {"ReadWriteOnce"} for claim in claims):
            return
    node, zones = survey.nodes.by_row[int(rows[0])], survey.nodes.label(ZONE)
    everyone = "both" if len(rows) == 2 else f"all {len(rows):,}"
    if (rows == rows[0]).all() and (room & ~survey.nodes.named([node.name])).any():
        message = f"has {everyone} replicas on node {node.name}"
        yield Finding(Id.REPLICAS_ON_ONE_NODE, workload.ref, message, _spread_advice(HOSTNAME))
    elif ZONE in node.labels and (zones.domains[rows] == zones.domains[rows[0]]).all():
        others = survey.count_values(ZONE, room & ~zones.among([node.labels[ZONE]]))
        if others and not _has_chosen_its_zone(survey, workload):
            message = (
                f"has {everyone} replicas in zone {node.labels[ZONE]}, "
                f"though it could run in {counted(others, 'other')}"
            )
            yield Finding(Id.REPLICAS_IN_ONE_ZONE, workload.ref, message, _spread_advice(ZONE))


def _has_chosen_its_zone(survey: Survey, workload: Workload) -> bool:
    """By a preference, or by keeping its data on the nodes' own disks."""
    liked = (term.labels for _, term in workload.pod.spec.node_affinity.preferred)
    prefers = any(r.key == ZONE for selector in liked for r in selector.requirements)
    return prefers or survey.near_volumes(workload.pod).sum() == 1


def _spread_advice(key: str) -> str:
    return f"Give it a topology spread constraint on {key}, or restart it if it has one."


def spread_drifted(survey: Survey, workload: Workload) -> Iterator[Finding]:
    """A Job's pods end one by one, and a domain that can take no pod is not short of any."""
    lasting = workload.ref.kind not in ("Job", "CronJob", "DaemonSet")
    if not (lasting and workload.pod.spec.spread and workload.settled):
        return
    for constraint in workload.pod.spec.spread:
        if skew := _skew(survey, workload, constraint):
            advice = "Delete pods in the fullest domain, one at a time, or run a descheduler."
            yield Finding(Id.SPREAD_DRIFTED, workload.ref, skew, advice)


def _skew(survey: Survey, workload: Workload, constraint: SpreadConstraint) -> str | None:
    reach, key = survey.reach(workload), constraint.topology_key
    column = survey.nodes.label(key)
    open_nodes = reach.eligible & survey.in_service & column.filled
    if not constraint.hard:
        open_nodes &= survey.with_room_for(workload.pod)
    if not (open_nodes.any() and constraint.selector.requirements):
        return None
    counting = reach.selected if constraint.honor_node_affinity else survey.nodes.present
    if constraint.honor_taints:
        counting = counting & ~survey.nodes.repelling(reach.tolerations)
    query = PodQuery(
        constraint.selector, frozenset([workload.ref.namespace]), terminating_too=False
    )
    counts = column.pooled(survey.cluster.pods.count(query) * counting)
    fullest, emptiest = int(counts.argmax()), int(np.where(open_nodes, counts, np.inf).argmin())
    # `ScheduleAnyway` is one score among others, so a fresh rollout is often one pod past it.
    if counts[fullest] - counts[emptiest] <= constraint.max_skew + (not constraint.hard):
        return None
    if workload.ref.kind == "Pod" and not _speaks_for(survey, workload, query, key, fullest):
        return None
    most, fewest = (survey.nodes.by_row[row].labels[key] for row in (fullest, emptiest))
    return (
        f"has {counted(int(counts[fullest]), 'pod')} in {most} and {int(counts[emptiest])} in "
        f"{fewest}, but its maxSkew for {key} is {constraint.max_skew}"
    )


def _speaks_for(survey: Survey, bare: Workload, query: PodQuery, key: str, row: int) -> bool:
    """Bare pods that spread together get one finding, on the first of them in that row's domain."""
    domains = survey.nodes.label(key).domains
    peers = (
        each
        for each in survey.workloads
        if each.ref.kind == "Pod"
        and each.pod.spec.spread == bare.pod.spec.spread
        and query.matches(each.pod)
        and domains[row] in domains[survey.rows_of(each.running)]
    )
    return domains[row] in domains[survey.rows_of(bare.running)] and next(peers, None) is bare


def affinity_broken(survey: Survey, workload: Workload) -> Iterator[Finding]:
    """Each pod is held to its own rules, which in a rollout differ. A daemon's controller acts."""
    if workload.is_daemon:
        return
    alike: defaultdict[object, list[Pod]] = defaultdict(list)
    for pod in workload.running:
        if pod.node_name in survey.nodes.rows:
            spec = pod.spec
            alike[spec.node_selector, spec.node_affinity, spec.pod_affinity].append(pod)
    for pods in alike.values():
        for strays, rule in _breaches(survey, pods):
            if strays:
                where = survey.spell_nodes(survey.nodes.named(pod.node_name for pod in strays))
                yield Finding(
                    Id.AFFINITY_BROKEN,
                    workload.ref,
                    f"has {counted(len(strays), 'pod')} on {where}, {rule}",
                    "Restore what it requires, or replace the pods so that they are placed anew.",
                )
                return


def _breaches(survey: Survey, pods: Sequence[Pod]) -> Iterator[_Breach]:
    spec, rows = pods[0].spec, survey.rows_of(pods)

    def those(wrong: Mask) -> list[Pod]:
        return [pods[index] for index in np.flatnonzero(wrong).tolist()]

    if strays := those(~survey.nodes.selected_by(spec)[rows]):
        yield strays, f"where {spell_selection(spec)} no longer holds"
    if terms := spec.pod_affinity.required:
        query = _query(survey, terms)
        for key in (term.topology_key for term in terms):
            company = survey.nodes.label(key).pooled(survey.cluster.pods.count(query))[rows]
            rule = f"with no pod of {spell_selector(query.selector)} left in the same {key}"
            yield those(company == 0), rule
    for term in spec.pod_affinity.forbidden:
        query, key = _query(survey, [term]), term.topology_key
        foes = survey.nodes.label(key).pooled(survey.cluster.pods.count(query))[rows]
        itself = np.array([query.matches(pod) for pod in pods])
        rule = f"in the same {key} as a pod of {spell_selector(term.selector)}, which it forbids"
        yield those(foes > itself), rule


def _query(survey: Survey, terms: Sequence[AffinityTerm]) -> PodQuery:
    """The pods that match all of the terms, less those on their way out."""
    searched = map(survey.cluster.namespaces.searched_by, terms)
    limits = [namespaces for namespaces in searched if namespaces is not None]
    namespaces = frozenset.intersection(*limits) if limits else None
    return PodQuery(all_of(term.selector for term in terms), namespaces, terminating_too=False)
