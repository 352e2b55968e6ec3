"""The extension point that divides the cluster between teams.

A *job* is what is placed or evicted as one: a lone pod, the members that a gang needs, or one
member beyond those. A job that is *entitled* to its team's guarantee is tried as copies of its pods
that say so in `Pod.entitled_to`. The filter keeps those within the guarantee, and they may evict
other teams' borrowers. So quota and placement are one decision.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import ClassVar, NamedTuple

from scheduler.framework.filter import Filter
from scheduler.framework.victims import VictimPolicy
from scheduler.model.pod import Pod
from scheduler.state.vectors import Vector


class Overdraft(NamedTuple):
    """How far a job would take its team past one figure of a quota."""

    amount: float
    #: For each placed pod, by slot, how much its going takes off that, whatever its node.
    per_pod: Vector


class QuotaStatus(NamedTuple):
    """Where the team of a job that got no node stands."""

    #: A sentence with the figures, for the job's message. Empty for a job in no team.
    sentence: str = ""
    #: The UIDs of the pods that more nodes would not help, because of a limit.
    past_limit: frozenset[str] = frozenset()
    #: Seconds after which time alone may let it evict someone.
    retry_in: float = math.inf


class TeamPolicy(Filter, VictimPolicy, ABC):
    """A plugin that gives teams guarantees and limits. It is the last filter, and always on."""

    points: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def version(self) -> int:
        """A number that changes whenever the teams or their terms do. Zero while there is none."""

    # The order of the queue.

    @abstractmethod
    def excess(self, team: str) -> float:
        """Return how much a team has beyond its guarantee, for its weight. The least goes first."""

    @abstractmethod
    def has_guarantee_left(self, team: str) -> bool:
        """Return whether any of a team's pods could go first."""

    @abstractmethod
    def goes_first(self, pod: Pod) -> bool:
        """Return whether a waiting pod's job is entitled, as far as a quick look can tell."""

    @abstractmethod
    def shape(self, pod: Pod) -> Hashable:
        """Return a value that a team's pods share if `goes_first` is the same. None for never."""

    @abstractmethod
    def costs_its_turn(self, pod: Pod) -> bool:
        """Return whether placing a pod can raise its team's `excess`. True if it has no team."""

    @abstractmethod
    def take_changed_teams(self) -> Collection[str]:
        """Return the teams for which those answers may have changed since the last call."""

    # One decision. The job's own nominations must be withdrawn.

    @abstractmethod
    def fits_the_same_if_entitled(self, pod: Pod) -> bool:
        """Return whether a lone pod's entitlement can matter only once it has found no node."""

    @abstractmethod
    def entitled(self, job: Sequence[Pod], spare: Sequence[Pod] = ()) -> list[Pod]:
        """Return an entitled job's pods as such, with any `spare` members that can stand in."""

    @abstractmethod
    def is_barred(self, job: Sequence[Pod]) -> bool:
        """Return whether a limit keeps a job from some of the nodes that it could use."""

    @abstractmethod
    def overdrafts(self, job: Sequence[Pod]) -> Iterable[tuple[Pod, Sequence[Overdraft]]]:
        """Yield each way in which its team's pods could go to let a job in, the best first.

        Once all of one way's sums are met, the job is under a limit, or entitled, on some nodes.
        Each comes with the job's first pod as it would then be.
        """

    @abstractmethod
    def why_evicted(self, victim: Pod, preemptor: Pod) -> str:
        """Return a clause that tells a victim why it goes, or "" if that is for its priority."""

    # A job that got no node. None of these may be asked in a trial.

    @abstractmethod
    def status(self, job: Sequence[Pod], spare: Sequence[Pod] = ()) -> QuotaStatus:
        """Return where a job's team stands. Give its pods as entitled if they were tried so."""

    @abstractmethod
    def wait(self, job: Sequence[Pod], spare: Sequence[Pod] = ()) -> None:
        """Have `review` name the job's pods once they could fare better, or need another reason."""

    @property
    @abstractmethod
    def due(self) -> float:
        """When `review` next has work."""

    @abstractmethod
    def review(self) -> tuple[Iterable[str], Iterable[str]]:
        """Return the UIDs of the pods that may fare better, and of those that must report anew."""
