"""Gangs that can never start, or that nothing starts whole."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.audit.checks import limits
from scheduler.audit.emptied import EmptiedCluster
from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id, Note
from scheduler.audit.workloads import WorkloadInfo
from scheduler.diagnosis.gangs.conventions import mark_for, why_unread
from scheduler.diagnosis.gangs.domains import required_of, source_of_rule
from scheduler.diagnosis.gangs.late_members import likely_cause
from scheduler.diagnosis.gangs.membership import in_gang, job_of, names_near
from scheduler.diagnosis.spelling import key_correction
from scheduler.diagnosis.typos import typos_for
from scheduler.engine.gangs.gang import Gang
from scheduler.manifests.workloads import pods_wanted, starts_in_order
from scheduler.model.amounts import spell_amount
from scheduler.model.conventions import coscheduling, native
from scheduler.model.conventions.coscheduling import MIN_MEMBER_LABEL
from scheduler.model.conventions.volcano import TASK
from scheduler.model.groups import GroupKey, Job, PodGroup, gang_name
from scheduler.model.pod import Pod
from scheduler.model.words import counted
from scheduler.plugins.dynamic_resources.kinds import SLICES
from scheduler.snapshot.gang_decisions import GangDecision
from scheduler.snapshot.installed import DEFAULT_SCHEDULER
from scheduler.snapshot.objects import Ref
from scheduler.snapshot.view import record_of
from scheduler.state.gang_keys import GangKeys


class _GangMember(NamedTuple):
    """A pod of a gang, with its workload."""

    #: With the key of its gang, and the scheduler that it will have.
    pod: Pod
    workload: WorkloadInfo


class _GangProblem(NamedTuple):
    """What is wrong with a gang, before it is reported for each of its workloads."""

    #: None where it is not yet known to be one.
    id: Id | None
    #: It follows the gang's name.
    message: str
    advice: str = ""


class GangChecks:
    """Checks gangs. One may span workloads, and its problem is reported for each audited one."""

    def __init__(self, facts: ClusterFacts, audited: Sequence[WorkloadInfo]) -> None:
        self._facts, self._audited = facts, set(audited)
        self._groups, self._policy = facts.cluster.groups, facts.view.policy
        self._emptied = EmptiedCluster(facts)

    def check(self) -> Iterator[Finding | Note]:
        """Yield a finding or a note for each workload whose gang has a problem."""
        reported: set[tuple[Ref, Id | None]] = set()
        for key, members in self._gangs().items():
            if self._audited.isdisjoint(each.workload for each in members):
                continue
            for workload, problem in self._problems(members):
                # The groups of a LeaderWorkerSet all have the same fault.
                if workload in self._audited and (workload.ref, problem.id) not in reported:
                    reported.add((workload.ref, problem.id))
                    text = f"is in gang {gang_name(key)}, {problem.message}"
                    if problem.id:
                        yield Finding(problem.id, workload.ref, text, problem.advice)
                    else:
                        yield Note(workload.ref, f"{text}.")

    def _gangs(self) -> dict[GroupKey, list[_GangMember]]:
        """Return the members of each gang, which the engine's own rule tells apart."""
        keys, members = GangKeys(), []
        for group in self._groups.declared.values():
            keys.observe(group, exists=True)
        for workload in self._facts.workloads:
            pods = [*workload.running, *workload.pending] or workload.members
            pods = [pod for pod in pods if pod.spec.group and not pod.spec.group.foreign]
            owners = {pod.spec.group.owner for pod in pods if pod.spec.group}
            jobs = [self._groups.progress.jobs.get(owner) for owner in owners]
            if workload.predicted:
                jobs = [job_of(pods, self._facts.now)]
            for record in filter(None, (*jobs, *pods)):
                keys.observe(record, exists=True)
            members += [_GangMember(self._facts.as_routed(pod, workload), workload) for pod in pods]
        gangs = defaultdict(list)
        for pod, workload in members:
            assert pod.spec.group
            key = keys.key_of(pod.spec.group)
            gangs[key].append(_GangMember(in_gang(pod, key), workload))
        return gangs

    def _problems(
        self, members: Sequence[_GangMember]
    ) -> Iterator[tuple[WorkloadInfo, _GangProblem]]:
        gang = Gang.of(self._facts.view.framework_for, [each.pod for each in members])
        ours = [each for each in members if self._keeps_gangs(each.pod)]
        # A gang with no PodGroup's API is one only for Berth. Others may have their own use for
        # the annotations that imply it.
        if gang.key.api and not (gang.readable and gang.min_member == 1):
            for pod, workload in members:
                if not self._keeps_gangs(pod) and (problem := self._ignored(pod, bool(ours))):
                    yield workload, problem
        # Members that all run need nothing more, unless they will be replaced.
        at_risk = any(not pod.node_name or workload.is_service for pod, workload in ours)
        problems = [self._why_never(gang, members) if at_risk else None, _without_effect(gang)]
        for problem in filter(None, problems):
            for workload in dict.fromkeys(each.workload for each in ours):
                yield workload, problem

    def _why_never(self, gang: Gang, members: Sequence[_GangMember]) -> _GangProblem | None:
        return (
            self._without_terms(gang)
            or self._without_label(gang, members)
            or self._past_limit(gang, members)
            or self._never_whole(gang, members)
        )

    def _past_limit(self, gang: Gang, members: Sequence[_GangMember]) -> _GangProblem | None:
        pods = [each.pod for each in members]
        needed = gang.min_member - self._groups.succeeded(
            {p.spec.group for p in pods if p.spec.group}
        )
        why = needed > 1 and limits.why_past_limit(self._facts, pods, needed)
        return _GangProblem(Id.LARGER_THAN_LIMIT, f"which {why}", limits.ADVICE) if why else None

    def _keeps_gangs(self, pod: Pod) -> bool:
        """Return whether its scheduler is a profile of Berth's that places gangs whole."""
        name, profiles = pod.spec.scheduler_name, self._policy.configuration.profiles
        return any(profile.scheduler_name == name and profile.gangs for profile in profiles)

    def _ignored(self, pod: Pod, beside_ours: bool) -> _GangProblem | None:
        """Return a problem if its scheduler ignores gangs. An unknown one may read the label."""
        name, group = pod.spec.scheduler_name, pod.spec.group
        assert group
        profiles = self._policy.configuration.profiles
        is_known = any(name == profile.scheduler_name for profile in profiles)
        is_known |= name == DEFAULT_SCHEDULER and group.key.api != native.API  # Those are its own.
        has_our_label = group.implied is not None and group.convention.min_label == MIN_MEMBER_LABEL
        if not (is_known or has_our_label or beside_ours) or self._facts.intended_scheduler(name):
            return None
        meant = next((profile.scheduler_name for profile in profiles if profile.gangs), None)
        return _GangProblem(
            Id.GANG_IGNORED,
            f"but its scheduler, {name}, places its pods without regard to the gang",
            f"Give its pods the schedulerName {meant}." if meant else "Enable GangScheduling.",
        )

    def _without_terms(self, gang: Gang) -> _GangProblem | None:
        if gang.pod_group and gang.pod_group.problem:
            message = f"which cannot start: {gang.pod_group.problem}"
            return _GangProblem(Id.GANG_WITHOUT_TERMS, message, "Correct the gang's terms.")
        if gang.pod_group:
            return None
        if why_unread(self._facts.view.snapshot, gang.key):
            return _GangProblem(None, "whose PodGroup could not be read")
        key, field = gang.key, mark_for(gang.key).field
        message, advice = (
            f"which has no PodGroup of {key.api} in its namespace",
            "Create the PodGroup.",
        )
        if key.api == coscheduling.API:
            message = f"which has no PodGroup in its namespace and no label {MIN_MEMBER_LABEL}"
            advice = f"Create the PodGroup, or give the pods the label {MIN_MEMBER_LABEL}."
            field = "the label"
        if meant := typos_for(key.name, names_near(key, self._groups.declared)):
            advice = f"Correct {field} to {meant[0]}, if that PodGroup was meant."
        return _GangProblem(Id.GANG_WITHOUT_TERMS, message, advice)

    def _without_label(self, gang: Gang, members: Sequence[_GangMember]) -> _GangProblem | None:
        """Return a problem if it requires a domain of a label that no node has."""
        facts, pods = self._facts, [each.pod for each in members]
        rules = required_of(facts.view.framework_for, pods) if facts.nodes else ()
        if not (
            rule := next((r for r in rules if not facts.nodes.label(r.label).filled.any()), None)
        ):
            return None
        source = source_of_rule(rule, gang.key, pods[0])
        message = f"for which {source} requires the label {rule.label}, which no node has"
        if meant := key_correction(facts.nodes, rule.label, redact=False):
            return _GangProblem(
                Id.GANG_WITHOUT_DOMAIN, message, f"Correct it to {meant}, if that was meant."
            )
        if facts.has_node_groups and not facts.has_waited(_waiting(members)):
            return _GangProblem(None, f"{message}. An autoscaler may add some")
        advice = "Label the nodes, or require a label that they have."
        return _GangProblem(Id.GANG_WITHOUT_DOMAIN, message, advice)

    def _never_whole(self, gang: Gang, members: Sequence[_GangMember]) -> _GangProblem | None:
        assert gang.pod_group
        existing = [pod for pod, workload in members if not workload.predicted]
        waiting = _waiting(members)
        done = self._groups.succeeded({pod.spec.group for pod in existing if pod.spec.group})
        needed = gang.min_member - done
        if self._shares_a_domain_for_good(members):
            needed = max(needed, len(members))
        if len(existing) - len(waiting) >= needed and not (gang.exclusive and waiting):
            return None
        if len(members) < needed:
            # A leader's followers are created once it is bound, so they are not missing.
            leaders = [pod for pod in existing if pod.spec.group and pod.spec.group.leads]
            if not leaders:
                return self._too_few(gang, members, done, waiting)
            if any(pod.node_name for pod in leaders):
                return None
        if not done and (problem := self._lacks_a_task(gang.pod_group, members)):
            return problem
        tasks = () if done else gang.pod_group.min_task_member
        terms = replace(gang.pod_group, min_member=max(needed, 1), min_task_member=tasks)
        return self._too_large(terms, members, waiting)

    def _shares_a_domain_for_good(self, members: Sequence[_GangMember]) -> bool:
        """Return whether all its pods must be in required domains at once, whatever its minimum."""
        pods = (each.pod for each in members)
        are_services = all(each.workload.is_service for each in members)
        return are_services and bool(required_of(self._facts.view.framework_for, pods))

    def _lacks_a_task(self, terms: PodGroup, members: Sequence[_GangMember]) -> _GangProblem | None:
        tasks = Counter(pod.spec.group.task for pod, _ in members if pod.spec.group)
        for task, least in terms.min_task_member:
            if tasks[task] < least:
                has = tasks[task]
                message = f"whose minTaskMember needs {least:,} of task {task}, and it has {has:,}"
                given = all(each.workload.given for each in members)
                if not (given or self._facts.has_waited(_waiting(members))):
                    return _GangProblem(None, f"{message}. The others are taken to be on their way")
                advice = f"Give that many pods the annotation {TASK}: {task}, or correct the task."
                return _GangProblem(Id.GANG_TOO_FEW_MEMBERS, message, advice)
        return None

    def _too_few(
        self, gang: Gang, members: Sequence[_GangMember], done: int, waiting: Sequence[Pod]
    ) -> _GangProblem:
        counts = Counter(each.workload for each in members)
        most = sum(self._most_pods(workload, count) for workload, count in counts.items())
        message = f"which needs {gang.min_member:,} members"
        if done + most + self._future_members[gang.key.pod_group] < gang.min_member:
            message += f", but never has more than {done + most:,.0f} before it starts"
            advice = "Run that many pods at once, or set the minimum to what the gang needs."
            if any(map(self._is_ordered, counts)):
                advice = "Give the StatefulSet podManagementPolicy: Parallel."
            return _GangProblem(Id.GANG_TOO_FEW_MEMBERS, message, advice)
        message += f", and has {done + len(members):,}"
        newest = sorted(waiting, key=lambda pod: pod.created)[-1:]
        if not self._facts.has_waited(newest):
            return _GangProblem(None, f"{message}. The others are taken to be on their way")
        advice = "See why the others are not made: a quota, or an operator that waits for these."
        if late := likely_cause(self._facts.view, gang, waiting):
            advice = f"The likely cause is that {late.cause}. {late.remedy}"
        return _GangProblem(Id.GANG_TOO_FEW_MEMBERS, f"{message} after a long wait", advice)

    def _most_pods(self, workload: WorkloadInfo, present: int) -> float:
        """Return how many members it can have before any runs. An operator may add any number."""
        manifest = self._facts.view.snapshot.get(workload.ref)
        if workload.given or self._is_ordered(workload):
            return present
        if manifest is None or manifest.controller or manifest.kind in ("Pod", "DaemonSet"):
            return math.inf
        return max(present, pods_wanted(manifest.load()))

    def _is_ordered(self, workload: WorkloadInfo) -> bool:
        """Return whether it is a StatefulSet that holds pods back until the others are ready."""
        if workload.predicted:
            return workload.ref.kind == "StatefulSet" and len(workload.members) < workload.replicas
        manifest = self._facts.view.snapshot.get(workload.ref)
        held_back = len(workload.running) + len(workload.pending) < workload.replicas
        in_order = manifest is not None and starts_in_order(manifest)
        return in_order and held_back and bool(workload.pending)

    @cached_property
    def _future_members(self) -> Counter[GroupKey]:
        """By a gang's name, the members of Jobs that have no pod yet, as when suspended."""
        pods = (p for w in self._facts.workloads for p in (*w.running, *w.pending, *w.members))
        counted_already = {pod.spec.group.owner for pod in pods if pod.spec.group}
        replaced = {workload.ref for workload in self._facts.workloads}
        coming: Counter[GroupKey] = Counter()
        for manifest in self._facts.view.snapshot.of_kind("Job"):
            job = record_of(manifest)
            assert isinstance(job, Job)
            is_new = job.uid not in counted_already and manifest.ref not in replaced
            if job.group and is_new and math.isinf(job.ended):
                coming[job.group] += job.size
        return coming

    def _too_large(
        self, terms: PodGroup, members: Sequence[_GangMember], waiting: Sequence[Pod]
    ) -> _GangProblem | None:
        facts = self._facts
        for workload in {each.workload for each in members}:
            eligible = facts.fit(workload).eligible
            # Each of these has a finding or a note of its own.
            if not eligible.any() or facts.unsized[eligible].any():
                return None
        # Without slices, these may be only some of a cluster's objects.
        unknown = not (facts.whole_cluster or facts.view.snapshot.of_kind(SLICES.name))
        if any(
            pod.spec.unsupported or (unknown and pod.spec.resource_claims) for pod, _ in members
        ):
            return None
        decision = self._emptied.decide([each.pod for each in members], terms)
        if decision.state != "DoesNotFit":
            return None
        message = f"which {_shortfall(decision, terms)}"
        if facts.has_node_groups and not facts.has_waited(waiting):
            return _GangProblem(None, f"{message}. An autoscaler may add more")
        if decision.too_few_domains:
            return _GangProblem(Id.TOO_FEW_DOMAINS, message, decision.too_few_domains.remedy)
        if decision.nearest:
            advice = "Add nodes to one domain, or require a wider one: `berth explain` says which."
            return _GangProblem(Id.GANG_WITHOUT_DOMAIN, message, advice)
        return _GangProblem(Id.GANG_TOO_LARGE, message, "Add nodes: `berth explain` says how many.")


def _waiting(members: Sequence[_GangMember]) -> list[Pod]:
    return [pod for pod, workload in members if not (workload.predicted or pod.node_name)]


def _without_effect(gang: Gang) -> _GangProblem | None:
    if not (gang.pod_group and gang.pod_group.notices):
        return None
    message = f"in whose PodGroup {'; and '.join(gang.pod_group.notices)}"
    return _GangProblem(
        Id.GANG_FIELD_IGNORED, message, "Remove the field, or silence this finding."
    )


def _shortfall(decision: GangDecision, terms: PodGroup) -> str:
    if decision.short_of and not decision.nearest:
        amounts = dict(terms.min_resources)
        asked = " and ".join(f"{spell_amount(n, amounts[n])} {n}" for n in decision.short_of)
        return f"has minResources of {asked}, more than the nodes have even when empty"
    if decision.too_few_domains:
        return f"cannot start: {decision.too_few_domains}"
    if decision.nearest:
        return f"requires one domain, but even when the nodes are empty {decision.nearest}"
    needed = counted(terms.min_member, "member")
    return f"needs room for {needed}, but the nodes hold {len(decision.nodes):,} even when empty"
