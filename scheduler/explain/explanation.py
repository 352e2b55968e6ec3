"""The whole answer about one pod."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scheduler.diagnosis.teams import TeamStatus
from scheduler.explain.fixes.fix import Fix
from scheduler.explain.gangs import GangAnswer
from scheduler.explain.judgement import FINE, Judgement, Verdict
from scheduler.explain.questions import Question
from scheduler.explain.teams import VictimTeam, by_evicting
from scheduler.model.pod import Pod
from scheduler.simulate.outcome import EvictedPod

#: The cause of a pod that has its node, and whose phase is Pending all the same.
STARTING = "bound to a node, but not started; this is not a matter of scheduling"


class Explanation(NamedTuple):
    """The answer to a question: a verdict on each node, fixes, and notes."""

    question: Question
    judgement: Judgement
    fixes: list[Fix]
    #: What else the reader should know, a sentence or two each.
    notes: list[str]
    gang: GangAnswer | None = None
    #: The names of the disruption budgets that each victim's eviction violates, by its UID.
    violated: Mapping[str, Sequence[str]] = {}
    #: Whether it has no room as things stand, and gets some once all the files are applied.
    fits_only_with_files: bool = False
    #: The name of the pod's Queue, or "".
    queue: str = ""
    #: By UID, the Queue of each victim that is in one.
    victim_teams: Mapping[str, VictimTeam] = {}
    #: The note on why a job within its guarantee gets no room by reclaim, or "".
    unreclaimed: str = ""

    @property
    def team(self) -> TeamStatus | None:
        """Where its team stands, for the pod or the gang that decides. None if that is moot."""
        if self.question.bound_to or self.makes_no_pod or self.fits_only_with_files:
            return None
        return gang.team if (gang := self.deciding_gang) else self.judgement.team

    @property
    def standing(self) -> str:
        """A sentence with its team's figures, or "". One that fits is told of no limit."""
        team = self.team
        return "" if not team or (team.past_limit and self.verdict == "Fits") else team.sentence

    @property
    def means(self) -> str:
        """How its victims make room, to follow "fits"."""
        return by_evicting(self.queue, (self.victim_teams.get(pod.uid) for pod in self.victims))

    @property
    def makes_no_pod(self) -> bool:
        """Whether it is a DaemonSet that selects no node, so that no pod could be Pending."""
        simulated = self.question.simulated
        daemons = self.question.subject.owner.kind == "DaemonSet"
        return bool(daemons and simulated and not simulated.workload.wanted)

    @property
    def deciding_gang(self) -> GangAnswer | None:
        """The answer about the pod's gang, if that decides what becomes of the pod."""
        return self.gang if self.gang and self.gang.decides(self.question.subject.pod) else None

    @property
    def verdict(self) -> Verdict:
        """What becomes of the pod, in one word, with its gang and its workload allowed for."""
        if self.makes_no_pod:
            return "NoPods"
        if self.fits_only_with_files:
            return "Preempts" if self.victims else "Fits"
        verdict = "Bound" if self.question.bound_to else self.judgement.verdict
        if self.deciding_gang and not self.judgement.holds:
            verdict = self.deciding_gang.verdict
        later = self.question.simulated and self.question.simulated.is_about_replicas
        return "Preempts" if verdict == "Fits" and later else verdict

    @property
    def simulated_evictions(self) -> Sequence[EvictedPod] | None:
        """The evictions that the whole workload causes, where this one pod does not show them."""
        simulated = self.question.simulated
        if simulated and (
            self.fits_only_with_files or (simulated.is_about_replicas and not self.gang)
        ):
            return simulated.evictions
        return None

    @property
    def victims(self) -> list[Pod]:
        """The pods that would be preempted for it and its gang, or for all its replicas."""
        if (evictions := self.simulated_evictions) is not None:
            return [eviction.pod for eviction in evictions]
        plan = None if self.question.bound_to else self.judgement.plan
        return [*(self.gang.decision.victims if self.gang else ()), *(plan.victims if plan else ())]

    @property
    def fine(self) -> bool:
        """Whether the verdict calls for no fix."""
        return self.verdict in FINE

    @property
    def cause(self) -> str:
        """The reason for the verdict, as a clause."""
        if self.makes_no_pod:
            return "selects no node, so its controller makes no pod"
        if self.fits_only_with_files:
            wait = max((each.after for each in self.simulated_evictions or ()), default=0)
            shielded = f", after waiting {wait:,} s for minRunSeconds" if wait else ""
            return f"fits once all the files are applied{shielded}"
        if self.question.bound_to:
            return STARTING if self.judgement.pod.starting else "bound to a node"
        if self.deciding_gang and not self.judgement.holds:
            return self.deciding_gang.cause
        if self.judgement.verdict == "Fits" and not self.question.exists:
            return "fits" if self.verdict == "Fits" else f"fits {self.means}"
        return self.judgement.cause
