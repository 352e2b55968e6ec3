"""How one gang stands."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from scheduler.model.config.settings import GangArgs
from scheduler.model.groups import MIN_MEMBER_LABEL, GroupKey, PodGroup
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster


class Gang(NamedTuple):
    key: GroupKey
    terms: PodGroup | None
    #: Its pods that have no node and no gate.
    waiting: Sequence[Pod]
    #: How many are placed and staying, or have succeeded.
    settled: int

    @classmethod
    def of(cls, cluster: Cluster, pending: Sequence[Pod]) -> Self:
        """`pending` is every pod of one group that has no node."""
        memberships = {pod.spec.group for pod in pending if pod.spec.group}
        groups, key = cluster.groups, next(iter(memberships)).key
        # Where the pods' labels disagree, the strictest holds.
        terms = max(
            filter(None, map(groups.terms, memberships)),
            key=lambda terms: (terms.problem, terms.min_member),
            default=None,
        )
        waiting = [pod for pod in pending if not pod.spec.gates]
        return cls(key, terms, waiting, len(groups.staying(key)) + groups.succeeded(memberships))

    @property
    def min_member(self) -> int:
        return max(1, self.terms.min_member) if self.terms else 1

    @property
    def missing(self) -> int:
        """How many more must be placed in one decision."""
        return max(0, self.min_member - self.settled)

    @property
    def whole(self) -> bool:
        """Whether further members may go one by one."""
        return self.terms is not None and not self.terms.problem and not self.missing

    @property
    def priority(self) -> int:
        """That of the least important member that it cannot start without."""
        priorities = sorted((pod.spec.priority for pod in self.waiting), reverse=True)
        return priorities[: max(1, self.missing)][-1]

    def what_it_awaits(self, ungated: int | None = None) -> str | None:
        """Why it cannot be tried yet. It has no count that each new member would make wrong.

        `ungated` stands in for the number in `waiting`.
        """
        if self.terms is None:
            return (
                f"{self}: waiting for its PodGroup. Create that, or give the pods "
                f"the label {MIN_MEMBER_LABEL}."
            )
        if self.terms.problem:
            return f"{self}: {self.terms.problem}."
        if (len(self.waiting) if ungated is None else ungated) < self.missing:
            return f"{self}: waiting until {self.min_member} members exist and have no gate."
        return None

    def __str__(self) -> str:
        return f"gang {self.key[1]}"


def timeout_of(terms: PodGroup | None, args: GangArgs) -> float:
    """A group may shorten the time for which it holds room, but lengthen it only so far."""
    own = terms.timeout if terms else None
    return min(own, max(args.timeout, args.reserve_for)) if own else args.timeout
