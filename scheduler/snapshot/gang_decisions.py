"""What the engine would decide for one gang, worked out without changing the cluster."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Literal

from msgspec.structs import replace

from scheduler.engine.gangs.cycle import GangDoesNotFit, GangFits, run_gang_cycle
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Placer, finish
from scheduler.engine.gangs.min_resources import shortage
from scheduler.engine.gangs.preemption import GangPlan
from scheduler.framework.domain_rules import DomainRule, rules_of
from scheduler.framework.faults import PluginFaultError
from scheduler.framework.runner import Framework
from scheduler.model.errors import PluginError
from scheduler.model.groups import PodGroup
from scheduler.model.mounts import NO_MOUNTS
from scheduler.model.pod import Pod
from scheduler.snapshot.exclusive_domains import DomainShortage, domain_shortage
from scheduler.snapshot.preemptions import history_of
from scheduler.state.cluster import Cluster
from scheduler.state.nominations import Purpose
from scheduler.state.trial import Trial

#: With `Started` it has its minimum, and further members go one by one.
State = Literal["Started", "Waiting", "Fits", "Preempts", "DoesNotFit", "Error"]


@dataclass(frozen=True)
class GangDecision:
    """Whether a gang would start now, and on which nodes or why not."""

    gang: Gang
    state: State
    #: By UID, in order of placing. Where the gang does not fit, the best that could be done.
    nodes: dict[str, str] = field(default_factory=dict)
    victims: Sequence[Pod] = ()
    #: The members with no room in a gang that does not fit, in the order in which they were tried.
    stuck: Sequence[Pod] = ()
    #: What the cluster has less of than `minResources`.
    short_of: Sequence[str] = ()
    #: Why preemption does not help, or for an `Error` why a member cannot be scored.
    why: str = ""
    #: How near a required domain came, as in "the best rack holds 6 of 8", if one fell short.
    nearest: str = ""
    #: Where it starts, the node labels that it asks to share, each with the values that it gets.
    domains: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: Set if its pod sets each need a domain to themselves, and too few are left.
    too_few_domains: DomainShortage | None = None
    #: `Pod.entitled_to`, as its members were tried.
    entitled_to: tuple[str, ...] = ()

    @property
    def starts(self) -> bool:
        """Whether the gang would start, with or without preemption."""
        return self.state in ("Fits", "Preempts")

    @property
    def shortfall(self) -> int:
        """How many more members would have to fit for the gang to start."""
        return max(0, self.gang.missing - len(self.nodes))


class GangDecider:
    """Runs the engine's gang cycle on a cluster, with ties broken the same way each time."""

    def __init__(self, cluster: Cluster, framework_for: Callable[[Pod], Framework]) -> None:
        self.cluster, self.framework_for = cluster, framework_for

    def decide(self, pending: Sequence[Pod], terms: PodGroup | None = None) -> GangDecision:
        """Decide on the gang whose members with no node are `pending`, under `terms` if given."""
        gang = Gang.of(self.framework_for, pending)
        if terms:
            tasks = dict(terms.min_task_member)
            lacking = {task: n for task, n in gang.lacking_tasks.items() if task in tasks}
            gang = gang._replace(pod_group=terms, lacking_tasks=lacking)
        if gang.whole:
            return GangDecision(gang, "Started")
        if gang.why_not_ready():
            return GangDecision(gang, "Waiting")
        try:
            with Trial(self.cluster) as trial:
                self._open_own_room(gang, trial)
                verdict = finish(run_gang_cycle(self._placer(), gang, history=history_of(pending)))
        except PluginFaultError as error:
            return GangDecision(gang, "Error", why=f"for {error.pod.name}, {error.in_full()}")
        except PluginError as error:
            return GangDecision(gang, "Error", why=str(error))
        decision = self._decision(gang, verdict)
        return dataclasses.replace(decision, entitled_to=verdict.tried.entitled_to)

    def _decision(self, gang: Gang, verdict: GangFits | GangDoesNotFit) -> GangDecision:
        if isinstance(verdict, GangFits):
            return self._starting(gang, "Fits", verdict.nodes, ())
        plan, layout = verdict.plan, verdict.layout
        if isinstance(plan, GangPlan):
            return self._starting(gang, "Preempts", plan.nodes, [pod for pod, _ in plan.victims])
        if not layout.failures:
            short = shortage(self.framework_for(gang.waiting[0]), verdict.tried)
            nearest = str(short) if short and short.within else ""
            short_of = short.resources if short else ()
            return GangDecision(gang, "DoesNotFit", short_of=short_of, nearest=nearest)
        # What lacks room may be a placeholder for a follower, which then counts as a member.
        by_uid = {pod.uid: pod.as_entitled(()) for pod in (*gang.waiting, *verdict.tried.waiting)}
        gang = gang._replace(waiting=list(by_uid.values()), followers={})
        stuck, why = [by_uid[uid] for uid in layout.failures], plan.why if plan else ""
        return GangDecision(
            gang,
            "DoesNotFit",
            layout.nodes,
            stuck=stuck,
            why=why,
            nearest=verdict.nearest,
            too_few_domains=domain_shortage(self.cluster, gang),
        )

    def _starting(
        self, gang: Gang, state: State, found: Mapping[str, str], victims: Sequence[Pod]
    ) -> GangDecision:
        by_uid = {pod.uid: pod for pod in gang.waiting}
        nodes = {uid: node_name for uid, node_name in found.items() if uid in by_uid}
        domains = self.domains_of((by_uid[uid], node_name) for uid, node_name in nodes.items())
        return GangDecision(gang, state, nodes, victims, domains=domains)

    def domains_of(self, members: Iterable[tuple[Pod, str]]) -> dict[str, list[str]]:
        """Return the node labels that members ask to share, each with its values on their nodes."""
        found: dict[str, set[str]] = {}
        for pod, node_name in members:
            node = self.cluster.nodes.get(node_name)
            for rule in rules_for(self.framework_for, pod):
                if node and rule.label in node.labels:
                    found.setdefault(rule.label, set()).add(node.labels[rule.label])
        return {label: sorted(values) for label, values in found.items()}

    def apply(self, decision: GangDecision, trial: Trial, *, up_to: str = "") -> None:
        """Put the members that have room on their nodes, or those before the one of this UID."""
        placer, by_uid = self._placer(), {pod.uid: pod for pod in decision.gang.waiting}
        for uid in by_uid:
            trial.withdraw_nomination(uid)
        self._open_own_room(decision.gang, trial)
        if decision.state == "Preempts":
            for leaving in [pod for pod in self.cluster.pods if pod.preempted]:
                trial.delete(leaving)
        for victim in decision.victims:
            trial.delete(victim)
        for uid, node_name in decision.nodes.items():
            if uid == up_to:
                return
            placer.put(trial, by_uid[uid], node_name)

    def _open_own_room(self, gang: Gang, trial: Trial) -> None:
        """Free the room that is kept for those of a gang's members that did not exist."""
        for pod in self.cluster.nominations.of_purpose(Purpose.AWAITED):
            if pod.spec.group and pod.spec.group.key == gang.key:
                trial.withdraw_nomination(pod.uid)

    def _placer(self) -> Placer:
        return Placer(self.cluster, self.framework_for, Random(0))


def rules_for(framework_for: Callable[[Pod], Framework], pod: Pod) -> list[DomainRule]:
    """Return a member's rules about domains, if its scheduler keeps them."""
    framework = framework_for(pod)
    rules = rules_of(framework.cluster, framework.profile.gang_args, pod.spec.group)
    return [rule for rule in rules if rule.label and framework.profile.gangs]


def role_of(pod: Pod) -> Hashable:
    """Return a value that is equal for members that ask the same of a node, volumes aside."""
    return replace(pod.spec, mounts=NO_MOUNTS, images=(), controller=None, group=None)
