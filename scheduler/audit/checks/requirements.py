"""Hard requirements that leave too few nodes."""

from collections.abc import Iterator
from itertools import product

import msgspec

from scheduler.audit.conventions import (
    GENERAL_LABELS,
    NODE_GROUP_LABELS,
    is_provider_label,
)
from scheduler.audit.facts import ClusterFacts, extended_requests
from scheduler.audit.findings import Finding, Id
from scheduler.audit.wording import some, spell_selection
from scheduler.audit.workloads import WorkloadInfo
from scheduler.diagnosis.taints import blocking, spell_taint
from scheduler.diagnosis.typos import misspelt
from scheduler.model import wire
from scheduler.model.amounts import spell_amount
from scheduler.model.conventions import volcano
from scheduler.model.conventions.coscheduling import GROUP_LABEL, MIN_MEMBER_LABEL
from scheduler.model.conventions.membership import membership_of
from scheduler.model.kinds import VOLCANO_GROUP
from scheduler.model.taints import reserves_a_pool, tolerates
from scheduler.model.wire import Taint
from scheduler.model.words import counted, spell_requirement
from scheduler.snapshot.objects import Ref


def no_node(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a workload that fits no node, even an empty one."""
    if not _has_no_node(facts, workload) or awaits_an_empty_pool(facts, workload):
        return
    message = f"fits no node, even an empty one: {_why_none(facts, workload)}"
    advice = "Add such nodes, or ask for something else; `berth explain` offers checked fixes."
    if typo := _misspelling(facts, workload):
        advice = f"Correct {typo[0]} to {typo[1]}, if that was meant."
        if workload.is_daemon:
            message = f"gets no pod, since no node matches {_selection(workload)}"
    yield Finding(Id.NO_NODE, workload.ref, message, advice)


def _has_no_node(facts: ClusterFacts, workload: WorkloadInfo) -> bool:
    fit = facts.fit(workload)
    if workload.is_daemon:
        # One for a kind of node that the cluster lacks wants no pod.
        return not fit.eligible.any() and bool(fit.selected.any() or _misspelling(facts, workload))
    return workload.wants_nodes and not (fit.eligible & facts.near_volumes(workload.pod)).any()


def awaits_an_empty_pool(facts: ClusterFacts, workload: WorkloadInfo) -> bool:
    """Return whether it seems meant for a node group that is scaled to zero, and so unseen."""
    fit, pod = facts.fit(workload), workload.pod
    if workload.is_daemon or facts.has_waited(workload.pending):
        return False
    if not _has_no_node(facts, workload):
        return False
    lacking = any(not facts.offering(name).any() for name in extended_requests(pod))
    lacking |= not (facts.most_by_claims(pod) >= 1)[facts.nodes.present].any()
    if (fit.selected.any() and not lacking) or _misspelling(facts, workload):
        return False
    if facts.has_node_groups and (
        lacking or any(_names_a_group(r.key) for r in workload.requirements)
    ):
        return True
    return any(
        each.key
        and reserves_a_pool(Taint(each.key, each.effect))
        and not any(tolerates(each, taint) for taint in facts.taint_rows)
        for each in pod.spec.tolerations
    )


def _misspelling(facts: ClusterFacts, workload: WorkloadInfo) -> tuple[str, str] | None:
    """Return a label's key or value as written and as meant, if a slip is why it selects none."""
    if facts.fit(workload).selected.any():
        return None
    for requirement in sorted(workload.requirements, key=spell_requirement):
        key, known = requirement.key, facts.values_of(requirement.key)
        if requirement.accepts(None) or any(map(requirement.accepts, known)):
            continue
        for written, meant in product(sorted(requirement.values), sorted(known)):
            if misspelt(written, meant):
                return written, meant
        for meant in () if known else facts.label_keys:
            if misspelt(key, meant) and any(map(requirement.accepts, facts.values_of(meant))):
                return key, meant
    return None


def _names_a_group(key: str) -> bool:
    of_cloud = is_provider_label(key) and not key.startswith("kubernetes.io/")
    return key in NODE_GROUP_LABELS or (of_cloud and key not in GENERAL_LABELS)


def _why_none(facts: ClusterFacts, workload: WorkloadInfo) -> str:
    fit, pod = facts.fit(workload), workload.pod
    if not fit.selected.any():
        return f"none matches {_selection(workload)}"
    if fit.eligible.any():
        return "none that it could run on can mount its volumes"
    among = "none" if fit.selected.sum() == len(facts.nodes) else "none that it selects"
    if fit.suitable.any():
        taints = blocking(facts.taints_on(fit.suitable), fit.tolerations)
        return f"it does not tolerate {some([spell_taint(taint) for taint in taints])}"
    needs = {
        f"{spell_amount(name, pod.spec.requests.of_resource(name))} {name}": short
        for name, short in facts.shortages(pod).items()
    }
    for key in (constraint.topology_key for constraint in pod.spec.spread if constraint.hard):
        needs[f"the label {key} to spread over"] = ~facts.nodes.label(key).filled
    needs["the devices that it claims"] = facts.most_by_claims(pod) < 1
    alone = [need for need, short in needs.items() if short[fit.selected].all()]
    together = [need for need, short in needs.items() if short[fit.selected].any()]
    return f"{among} has {' or '.join(alone) or ' and '.join(together)}"


def one_node(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a workload whose selector leaves it one node, unless a local volume does so too."""
    fit, pod = facts.fit(workload), workload.pod
    if not (workload.wants_nodes and fit.eligible.sum() == 1):
        return
    open_to_it = facts.nodes.present & ~facts.nodes.repelling(fit.tolerations)
    if not (open_to_it & ~fit.selected).any() or facts.near_volumes(pod).sum() == 1:
        return
    by_name = pod.spec.pinned or pod.node_name
    single = workload.replicas == 1 or (workload.predicted and not workload.is_service)
    if single and not by_name and facts.dedicated[fit.eligible].all():
        return  # A pool that was sized for its one pod.
    yield Finding(
        Id.ONE_NODE,
        workload.ref,
        f"can run only on {facts.spell_nodes(fit.eligible)}: it requires {_selection(workload)}",
        "Give more nodes what it requires, or make the requirement a preference.",
    )


def too_few_domains(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a service with more replicas than its anti-affinity has domains. Jobs take turns."""
    pod, eligible = workload.pod, facts.fit(workload).eligible
    if not (workload.is_service and eligible.any()):
        return
    namespace_labels = facts.cluster.namespaces.labels(pod.namespace)
    for term in pod.spec.pod_affinity.forbidden:
        key = term.topology_key
        itself = term.selector.matches(pod.labels) and term.covers(pod.namespace, namespace_labels)
        if not (itself and facts.nodes.label(key).filled[eligible].all()):
            continue
        if (domains := facts.count_values(key, eligible)) < workload.replicas:
            yield Finding(
                Id.TOO_FEW_DOMAINS,
                workload.ref,
                f"wants {workload.replicas:,} replicas that may not share a {key}, "
                f"but its nodes have {counted(domains, 'value')} of it",
                "Use a topology spread constraint or preferred anti-affinity, or add domains.",
            )
            return
    # Each replica of a LeaderWorkerSet's leaders has a group, which may need a domain to itself.
    rules = pod.spec.group.topologies if pod.spec.group and pod.spec.group.leads else ()
    for key in (rule.key for rule in rules if rule.exclusive):
        labelled = eligible & facts.nodes.label(key).filled
        if 0 < (domains := facts.count_values(key, labelled)) < workload.replicas:
            yield Finding(
                Id.TOO_FEW_DOMAINS,
                workload.ref,
                f"leads {workload.replicas:,} groups that may not share a {key}, "
                f"but its nodes have {counted(domains, 'value')} of it",
                "Add domains, run fewer groups, or remove the exclusive topology.",
            )


def unknown_scheduler(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a misspelt schedulerName. Any other may be a scheduler that has yet to place a pod."""
    name = workload.pod.spec.scheduler_name
    if not workload.pod.node_name and (meant := facts.intended_scheduler(name)):
        message = f"has the schedulerName {name}, which no scheduler is known to serve"
        advice = f"Correct it to {meant}, if that was meant."
        yield Finding(Id.UNKNOWN_SCHEDULER, workload.ref, message, advice)


def _selection(workload: WorkloadInfo) -> str:
    pod = workload.pod
    if pod.node_name:
        return f"nodeName {pod.node_name}"
    return spell_selection(pod.spec) or "the addedAffinity of its scheduler's profile"


def _foreign_mark(facts: ClusterFacts, workload: WorkloadInfo) -> str:
    """Return the words for another scheduler's gang mark on the workload's pods, if any."""
    pod, group = workload.pod, workload.pod.spec.group
    # A running pod's record has no mark, but its replacement's will.
    if not group and (stored := facts.view.snapshot.get(Ref("Pod", pod.namespace, pod.name))):
        group = membership_of(msgspec.json.decode(stored.data, type=wire.Object).metadata)
    return group.convention.mark if group and group.foreign else ""


def minimum_ignored(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a workload of Berth's that gives a minimum which only Volcano's controller reads."""
    snapshot, pod, profiles = (
        facts.view.snapshot,
        workload.pod,
        facts.view.policy.configuration.profiles,
    )
    name, group = pod.spec.scheduler_name, pod.spec.group
    if workload.volcano_minimum in ("", "1") or (group and group.key.api):
        return
    if workload.ref.kind == "Pod" or all(profile.scheduler_name != name for profile in profiles):
        return
    if group and group.implied and (group.implied.min_member > 1 or group.implied.problem):
        return  # Its template has the annotation too.
    # The controller marks each pod as it comes, and calls its groups after their owners' UIDs.
    made = (each.name.startswith("podgroup-") for each in snapshot.of_kind(VOLCANO_GROUP.key))
    if not (workload.predicted and name == volcano.SCHEDULER_NAME and any(made)):
        key = volcano.MIN_MEMBER_ANNOTATION
        outcome = "wait" if pod.spec.gang_owner else "start one by one"
        message = f"has the annotation {key}, but no PodGroup is made of it, so its pods {outcome}"
        advice = "Put the annotation on the pod template, or keep Volcano's controller running."
        yield Finding(Id.GANG_MINIMUM_IGNORED, workload.ref, message, advice)


def not_for_berth(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find pods with a field that Berth does not evaluate, or with another scheduler's gang."""
    spec = workload.pod.spec
    policy = facts.view.policy
    ours = any(p.scheduler_name == spec.scheduler_name for p in policy.configuration.profiles)
    # On other schedulers' pods, such marks are routine.
    knows_gangs = ours and policy.profile_for(spec.scheduler_name).gangs
    if knows_gangs and (mark := _foreign_mark(facts, workload)):
        message = f"has {mark}, from which Berth cannot tell how many members its gang needs"
        advice = f"Give its pods the labels {GROUP_LABEL} and {MIN_MEMBER_LABEL}, or they wait."
        yield Finding(Id.NOT_FOR_BERTH, workload.ref, message, advice)
    if not spec.unsupported:
        return
    advice = f"Keep it with {spec.scheduler_name}."
    if ours:
        advice = "Give it the schedulerName of a kube-scheduler, or it stays Pending."
    message = f"uses {', '.join(spec.unevaluated)}, which Berth does not evaluate"
    if spec.refusal:
        message, advice = "is past one of Berth's limits", f"{spec.refusal} {advice}"
    yield Finding(Id.NOT_FOR_BERTH, workload.ref, message, advice)
