"""A gang at one moment: its PodGroup, and how many members it has and lacks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from scheduler.framework.gang_args import GangArgs
from scheduler.framework.runner import Framework
from scheduler.model.groups import Convention, GroupKey, PodGroup, gang_name
from scheduler.model.pod import Pod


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
        return cls(key, pod_group, waiting, len(staying) + done, lowest, convention)

    @property
    def min_member(self) -> int:
        """How many members it needs, which is at least one."""
        return max(1, self.pod_group.min_member) if self.pod_group else 1

    @property
    def missing(self) -> int:
        """How many more must be placed in one decision."""
        return max(0, self.min_member - self.placed_or_done)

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
        return sorted(self.waiting, key=lambda pod: -pod.spec.priority)[: max(1, self.missing)]

    @property
    def priority(self) -> int:
        """The priority of the least important member that it needs, whether placed or waiting."""
        lowest = self.needed[-1].spec.priority
        if self.missing and self.lowest_placed is not None:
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
        if (len(self.waiting) if ungated is None else ungated) < self.missing:
            return f"{self}: waiting until {self.min_member} members exist and have no gate."
        return None

    def __str__(self) -> str:
        return f"gang {gang_name(self.key)}"


def timeout_of(pod_group: PodGroup | None, args: GangArgs) -> float:
    """Return the seconds for which a gang may hold room. Its PodGroup can only shorten them."""
    own = pod_group.timeout if pod_group else None
    return min(own, args.timeout) if own else args.timeout
