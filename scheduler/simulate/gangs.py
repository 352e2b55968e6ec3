"""What becomes of the gangs in a simulation: where each runs, or why it waits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from scheduler.diagnosis.gangs.membership import names_near
from scheduler.diagnosis.gangs.more_nodes import MoreNodes, fewest_nodes
from scheduler.diagnosis.gangs.words import (
    how_many_fit,
    judged_alone,
    lacking_members,
    shared_domain,
    spell_more,
)
from scheduler.diagnosis.hints import hint
from scheduler.manifests.workloads import template_of
from scheduler.model.conventions.volcano import MIN_MEMBER_ANNOTATION, SCHEDULER_NAME
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.model.suggest import did_you_mean
from scheduler.model.words import counted, distinct
from scheduler.simulate.outcome import GangResult, PodResult
from scheduler.simulate.simulated_cluster import SimulatedCluster
from scheduler.snapshot.gang_decisions import GangDecider, GangDecision
from scheduler.snapshot.objects import Manifest
from scheduler.snapshot.values import annotation, dig
from scheduler.state.trial import Trial


class SimulatedGangs:
    """The gangs of some pods, in a cluster in which nothing moves any more."""

    def __init__(self, sim: SimulatedCluster, reported: Iterable[Pod]) -> None:
        self._sim, self._decider = sim, GangDecider(sim.cluster, sim.engine.framework_for)
        names = {p.spec.group.key.pod_group for p in reported if p.spec.group and not p.node_name}
        self._pending: dict[GroupKey, list[Pod]] = {}
        for pod in sim.engine.pending_pods() if names else ():
            group = pod.spec.group
            if group and group.key.pod_group in names and self._is_member(pod):
                self._pending.setdefault(group.key, []).append(pod)
        self._decisions = {key: self._decider.decide(pods) for key, pods in self._pending.items()}
        self._more_nodes = cache(self._fewest_nodes)
        #: By label, the domains that all the waiting gangs need to themselves.
        self._domains_needed: Counter[str] = Counter()
        for shortage in filter(None, (each.too_few_domains for each in self._decisions.values())):
            self._domains_needed[shortage.label] += shortage.needed

    def _is_member(self, pod: Pod) -> bool:
        return self._sim.frameworks[pod.spec.scheduler_name].profile.gangs

    def hints(self) -> dict[str, str]:
        """Return a hint for each waiting member, by its UID."""
        hints: dict[str, str] = {}
        for key, decision in self._decisions.items():
            if decision.state in ("Waiting", "DoesNotFit"):
                hints |= dict.fromkeys(
                    (pod.uid for pod in self._pending[key]), self._hint(decision)
                )
        return hints

    def _hint(self, decision: GangDecision) -> str:
        sim, decider, gang = self._sim, self._decider, decision.gang
        if gang.pod_group is None:
            names = names_near(gang.key, sim.cluster.groups.declared)
            return did_you_mean(gang.key.name, names).strip()
        if gang.pod_group.problem:
            return ""
        if decision.state == "Waiting":
            if gang.absent_tasks:
                return f"it lacks {lacking_members(gang)}."
            return f"it has {gang.placed_or_done + len(gang.waiting):,} of {gang.min_member:,}."
        more = self._more_nodes(gang.key)
        words = f"{how_many_fit(decision, more)}."
        if not decision.stuck or decision.too_few_domains or (more and decision.nodes):
            return words
        with Trial(sim.cluster) as trial:
            decider.apply(decision, trial)
            first = decision.stuck[0]
            own_hint = hint(decider.framework_for(first), first, redact=False)
        if own_hint and decision.nearest and not (decision.nodes or more):
            return own_hint  # The message says already how near a domain came.
        return f"{words} For {first.name}, {own_hint}" if own_hint else words

    def _fewest_nodes(self, key: GroupKey) -> MoreNodes | None:
        """Return the nodes with which a gang starts, or if it has started, runs in full."""
        decision, cluster = self._decisions[key], self._sim.cluster
        gang = decision.gang
        with Trial(cluster) as trial:
            if decision.state == "Started" and gang.pod_group and gang.waiting:
                size = gang.placed_or_done + len(gang.waiting)
                trial.update(replace(gang.pod_group, min_member=size))
                decision = self._decider.decide(gang.waiting)
            return fewest_nodes(self._decider, self._sim.snapshot, decision)

    def _remedy(self, key: GroupKey) -> str:
        decision = self._decisions[key]
        if shortage := decision.too_few_domains:
            return shortage._replace(needed=self._domains_needed[shortage.label]).remedy
        if not (more := self._more_nodes(key)):
            return ""
        if decision.state != "Started":
            return f"Add {spell_more(more)}. The {decision.gang} then starts too."
        return (
            f"Add {spell_more(more)} for the rest of the {decision.gang}, or ask for only "
            f"{counted(decision.gang.placed_or_done, 'pod')}. It starts without the rest."
        )

    def results(self, placements: Sequence[PodResult]) -> Iterator[GangResult]:
        """Yield a record for each gang that has one of these pods."""
        members: dict[GroupKey, list[PodResult]] = {}
        for each in placements:
            if each.pod.spec.group and self._is_member(each.pod):
                key = self._sim.cluster.groups.keys.key_of(each.pod.spec.group)
                members.setdefault(key, []).append(each)
        return (self._result(key, each) for key, each in members.items())

    def _result(self, key: GroupKey, members: Sequence[PodResult]) -> GangResult:
        cluster, first = self._sim.cluster, members[0].pod
        assert first.spec.group
        placed = cluster.groups.members(key)
        nodes = [pod.node_name for pod in placed]
        domains = self._decider.domains_of(zip(placed, nodes, strict=True))
        keys = self._decider.framework_for(first).profile.gang_args.topology_keys
        terms, decision = cluster.groups.pod_group_of(first.spec.group), self._decisions.get(key)
        return GangResult(
            key=key,
            owners=frozenset(each.owner for each in members),
            min_member=terms.min_member if terms and not terms.problem else None,
            nodes=nodes,
            pending=sum(not each.pod.node_name for each in members),
            domain=shared_domain(cluster, set(nodes), domains, keys),
            domains=domains,
            nearest=decision.nearest if decision else "",
            why_waiting=_why_waiting(decision) if decision else "",
            notices=terms.notices if terms else (),
            remedy=self._remedy(key) if decision else "",
        )

    def notes(self, placements: Sequence[PodResult], gangs: Iterable[GangResult]) -> Iterator[str]:
        """Yield a note for each field that has no effect, and for members that are placed alone."""
        notices = (f"In the PodGroup {g.key.name}, {each}." for g in gangs for each in g.notices)
        yield from dict.fromkeys(notices)
        owners: dict[str, set[str]] = {}
        for each in placements:
            if (
                each.pod.spec.group
                and not self._is_member(each.pod)
                and (why := judged_alone(each.pod))
            ):
                owners.setdefault(why, set()).add(str(each.owner))
        for why, names in owners.items():
            yield f"The pods of {distinct(names)} have {why}, so they are placed one by one."


def _why_waiting(decision: GangDecision) -> str:
    if decision.state == "Waiting":
        why = decision.gang.why_not_ready() or ""
        return why.removeprefix(f"{decision.gang}: ").removesuffix(".")
    return "" if decision.starts or decision.state == "Started" else how_many_fit(decision)


def unread_minimum(workload: Manifest, gangs: Iterable[GangResult]) -> list[str]:
    """Return a note if a workload's pods lack the minimum that it gives Volcano's controller."""
    if workload.kind == "Pod" or annotation(workload, MIN_MEMBER_ANNOTATION) in ("", "1"):
        return []
    if any(
        workload.ref in gang.owners and (gang.key.api or gang.min_member != 1) for gang in gangs
    ):
        return []
    awaits_it = dig(template_of(workload), "spec", "schedulerName") == SCHEDULER_NAME
    outcome = "its gang is not judged" if awaits_it else "its pods are judged one by one"
    return [
        f"{workload.ref} has the annotation {MIN_MEMBER_ANNOTATION}, which only Volcano's "
        f"controller reads there, so {outcome}. Berth reads it on the pod template."
    ]
