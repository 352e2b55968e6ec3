"""A gang at one moment: its PodGroup, and how many members it has and lacks."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from scheduler.engine.gangs.followers import exclusive_set, followers_to_come
from scheduler.framework.gang_args import GangArgs
from scheduler.framework.runner import Framework
from scheduler.model import limits
from scheduler.model.groups import Convention, GroupKey, Job, PodGroup, gang_name
from scheduler.model.pod import Pod
from scheduler.model.topology import Topology
from scheduler.model.words import counted


class Gang(NamedTuple):
    """A gang's PodGroup, its waiting members, and the number of those that need no node."""

    key: GroupKey
    #: Declared, or implied by its members' labels. None while there is neither.
    pod_group: PodGroup | None
    #: Its pods that have no node and no gate.
    waiting: Sequence[Pod]
    #: How many are placed and staying, or have succeeded.
    placed_or_done: int
    #: The priority of the least important one that is placed and staying, if one is.
    lowest_placed: int | None = None
    convention: Convention = Convention()
    #: By task, how many members it lacks for its `minTaskMember`.
    lacking_tasks: Mapping[str, int] = {}
    #: By a waiting leader's UID, how many followers will be created once that is bound.
    followers: Mapping[str, int] = {}
    #: Whether a waiting member's pod set has a domain to itself. Such a member never goes alone.
    exclusive: bool = False
    #: Whether `waiting` is known to leave out members that will need room in the same domains.
    incomplete: bool = False

    @classmethod
    def of(cls, framework_for: Callable[[Pod], Framework], pending: Sequence[Pod]) -> Self:
        """Return the gang of these pods, which are all of its members that have no node."""
        cluster = framework_for(pending[0]).cluster
        memberships = {pod.spec.group for pod in pending if pod.spec.group}
        groups, key = cluster.groups, next(iter(memberships)).key
        # Where the pods' labels disagree, the strictest holds.
        pod_group = max(
            filter(None, map(groups.pod_group_of, memberships)),
            key=lambda pod_group: (pod_group.problem, pod_group.min_member),
            default=None,
        )
        waiting = [pod for pod in pending if not framework_for(pod).is_gated(pod)]
        staying = groups.staying(key)
        lowest = int(cluster.pods.columns.priority[staying].min()) if len(staying) else None
        done, convention = groups.succeeded(memberships), next(iter(memberships)).convention
        pod_sets = {rule for each in memberships for rule in each.topologies}
        if pod_group and not pod_group.problem:
            one_each = {pod.spec.scheduler_name: pod for pod in pending}.values()
            settings = [framework_for(pod).profile.gang_args for pod in one_each]
            if problem := why_no_domains(pod_group, pod_sets, settings):
                pod_group = replace(pod_group, problem=problem)
            elif not len(staying) and any(each.starts_with_its_job for each in memberships):
                pod_group = replace(pod_group, min_member=_size_of(pending, groups.progress.jobs))
        exclusive = any(rule.exclusive for rule in pod_sets) and any(map(exclusive_set, waiting))
        return cls(
            key,
            pod_group,
            waiting,
            len(staying) + done,
            lowest,
            convention,
            groups.lacking_tasks(memberships),
            followers_to_come(cluster, waiting, pending) if exclusive else {},
            exclusive,
        )

    @property
    def min_member(self) -> int:
        """How many members it needs, which is at least one."""
        return max(1, self.pod_group.min_member) if self.pod_group else 1

    @property
    def short(self) -> int:
        """How many members it lacks for its minimum, and for that of each task."""
        return max(self.min_member - self.placed_or_done, sum(self.lacking_tasks.values()))

    @property
    def missing(self) -> int:
        """How many more must be placed in one decision."""
        return max(self.short, int(self.exclusive))

    @property
    def readable(self) -> bool:
        """Whether its PodGroup is known and valid."""
        return self.pod_group is not None and not self.pod_group.problem

    @property
    def whole(self) -> bool:
        """Whether it has `minMember` members, so that further ones may go one by one."""
        return self.readable and not self.missing

    @property
    def needed(self) -> list[Pod]:
        """The waiting members that it cannot do without, if the most important go first."""
        members = sorted(self.waiting, key=lambda pod: -pod.spec.priority)
        if self.lacking_tasks:
            members = tasks_first(members, self.lacking_tasks)
        return members[: max(1, self.missing)]

    @property
    def spare(self) -> list[Pod]:
        """The waiting members that are not `needed`."""
        needed = {pod.uid for pod in self.needed}
        return [pod for pod in self.waiting if pod.uid not in needed]

    @property
    def entitled_to(self) -> tuple[str, ...]:
        """`Pod.entitled_to`, in which its waiting members agree."""
        return self.waiting[0].entitled_to

    def ways(self, framework: Framework) -> list[Self]:
        """Return it as entitled to its team's guarantee, if it is, and then as it is."""
        if not framework.cluster.team_of(self.waiting[0]):
            return [self]
        entitled = {pod.uid: pod for pod in framework.teams.entitled(self.needed, self.spare)}
        members = [entitled[pod.uid] for pod in self.waiting if pod.uid in entitled]
        return [self._replace(waiting=members), self] if members else [self]

    @property
    def priority(self) -> int:
        """The priority of the least important member that it needs, whether placed or waiting."""
        lowest = min(pod.spec.priority for pod in self.needed)
        if self.short and self.lowest_placed is not None:
            return min(lowest, self.lowest_placed)
        return lowest

    def why_not_ready(self, ungated: int | None = None) -> str | None:
        """Return why it cannot be tried yet, or None. `ungated` replaces the length of `waiting`.

        The message gives no count of members, which each new one would make wrong.
        """
        if self.pod_group is None:
            label = self.convention.min_label
            rest = f". Create that, or give the pods the label {label}"
            return f"{self}: waiting for its PodGroup{rest if label else f' in {self.key.api}'}."
        if self.pod_group.problem:
            return f"{self}: {self.pod_group.problem}."
        at_hand = len(self.waiting) if ungated is None else ungated
        if at_hand + sum(self.followers.values()) < self.missing:
            return f"{self}: waiting until {self.min_member} members exist and have no gate."
        if ungated is None and (task := next(iter(self.absent_tasks), None)):
            count = counted(dict(self.pod_group.min_task_member)[task], "member")
            return f"{self}: waiting until its task {task} has {count} with no gate."
        return None

    @property
    def absent_tasks(self) -> Counter[str]:
        """By task, how many of the members that it lacks are not even waiting."""
        tasks = (pod.spec.group.task for pod in self.waiting if pod.spec.group)
        return Counter(self.lacking_tasks) - Counter(tasks if self.lacking_tasks else ())

    def without(self, uids: Container[str]) -> Self:
        """Return the gang without these waiting members, and so without their followers."""
        followers = {uid: count for uid, count in self.followers.items() if uid not in uids}
        waiting = [pod for pod in self.waiting if pod.uid not in uids]
        return self._replace(waiting=waiting, followers=followers)

    def needing(self, members: Sequence[Pod], *, incomplete: bool) -> Self:
        """Return the gang with just these members waiting, every one of which must be placed."""
        assert self.pod_group
        terms = replace(self.pod_group, min_member=self.placed_or_done + len(members))
        return self._replace(pod_group=terms, waiting=members, followers={}, incomplete=incomplete)

    def __str__(self) -> str:
        return f"gang {gang_name(self.key)}"


def tasks_first(members: Sequence[Pod], lacking: Mapping[str, int]) -> list[Pod]:
    """Return the members in the same order, but the first that fill each lacking task ahead."""
    left, essential, rest = Counter(lacking), list[Pod](), list[Pod]()
    for pod in members:
        task = pod.spec.group.task if pod.spec.group else ""
        (essential if left[task] > 0 else rest).append(pod)
        left[task] -= 1
    return essential + rest


def _size_of(members: Sequence[Pod], jobs: Mapping[str, Job]) -> int:
    """Return how many pods the members' Jobs run at once. An unknown Job has just these."""
    present = Counter(pod.spec.group.owner for pod in members if pod.spec.group)
    size = sum(jobs[uid].size if uid in jobs else count for uid, count in present.items())
    return min(size, limits.MIN_MEMBER)


def why_no_domains(
    terms: PodGroup, pod_sets: Collection[Topology], settings: Sequence[GangArgs]
) -> str:
    """Return why a gang's rules about domains cannot be honoured under its profiles, or ""."""
    if len(pod_sets) > limits.POD_SETS:
        return f"its pod sets have more than {limits.POD_SETS} rules about domains, Berth's limit"
    if not ((rule := terms.topology) and rule.required):
        return ""
    labels = {rule.label(args.topology_keys): args.topology_keys for args in settings}
    if "" in labels:
        keys = ", ".join(labels[""]) or "none"
        return f"it requires the tier {rule.tier}, which is not among Berth's topologyKeys ({keys})"
    if len(labels) > 1:
        return f"its members' profiles differ on the tier {rule.tier}: {', '.join(sorted(labels))}"
    return ""


def timeout_of(pod_group: PodGroup | None, args: GangArgs) -> float:
    """Return the seconds for which a gang may hold room. Its PodGroup can only shorten them."""
    own = pod_group.timeout if pod_group else None
    return min(own, args.timeout) if own else args.timeout
