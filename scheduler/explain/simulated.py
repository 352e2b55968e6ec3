"""What becomes of a workload when all the files are applied, which one pod cannot show."""

from collections.abc import Sequence
from typing import NamedTuple

from scheduler.diagnosis.gangs.words import spell_nodes
from scheduler.diagnosis.holds import Hold
from scheduler.model.groups import GroupKey
from scheduler.model.words import counted, some_of, violation
from scheduler.simulate.outcome import EvictedPod, GangResult, SimulationResult, WorkloadResult
from scheduler.snapshot.objects import Ref


class SimulatedWorkload(NamedTuple):
    """One workload's part of a simulation of all the files."""

    workload: WorkloadResult
    #: The pods that its own preempt.
    evictions: Sequence[EvictedPod]
    #: The nodes of its new pods. An update may make none, as that of a ReplicaSet does.
    nodes: Sequence[str]
    #: Those that its pods are in.
    gangs: Sequence[GangResult] = ()

    @property
    def is_about_replicas(self) -> bool:
        """Whether it has several pods, and some of them preempt."""
        return bool(self.evictions) and self.workload.wanted > 1

    @property
    def tally(self) -> str:
        """How many of its pods are placed, as in "2 of 3 pods"."""
        return f"{self.workload.placed:,} of {counted(self.workload.wanted, 'pod')}"

    @property
    def hold(self) -> Hold:
        """Why the workload is not placed whole, though one of its pods would fit alone."""
        why = self.workload.message.rstrip(".").removeprefix("It stays Pending, since ")
        if self.workload.over_quota:
            return Hold("OverQuota", why)
        if self.workload.refused:
            return Hold("Refused", why)
        why = f"applied with all else in the files: {why}"
        return Hold("WaitingForQuota" if self.workload.past_limit else "DoesNotFit", why)

    @property
    def remedy(self) -> str:
        """A sentence on what would place the rest of its first gang that lacks room, or ""."""
        return next((gang.remedy for gang in self.gangs if gang.remedy), "")

    def elsewhere(self, key: GroupKey, domain: str | None) -> list[str]:
        """Return a note if a gang that would start in `domain` by itself goes to another."""
        return [
            f"Applied with all else in the files, it goes to {gang.domain}, "
            f"on {spell_nodes(gang.nodes)}."
            for gang in self.gangs
            if (gang.key.name, gang.key.part) == (key.name, key.part)
            if domain and gang.domain not in (None, domain)
        ]

    @property
    def notes(self) -> list[str]:
        """Sentences on how many of its pods are placed, and what they preempt."""
        workload, notes = self.workload, list(self.workload.caveats)
        if not workload.wanted:
            notes.append(f"{workload.ref} makes no pod. {workload.message}")
        elif workload.wanted > 1:
            notes.append(f"{self.tally} of {workload.ref} would be placed.")
        if self.is_about_replicas:
            victims = some_of([str(each.pod) for each in self.evictions])
            budgets = (name for each in self.evictions for name in each.violated_budgets)
            notes.append(f"In all they preempt {victims}{violation(budgets)}.")
        return notes


def by_workload(outcome: SimulationResult) -> dict[Ref, SimulatedWorkload]:
    """Split a simulation's result by workload."""
    evictions: dict[Ref | None, list[EvictedPod]] = {}
    for eviction in outcome.evictions:
        evictions.setdefault(eviction.preemptor, []).append(eviction)
    nodes: dict[Ref, list[str]] = {}
    for each in outcome.placements:
        if each.is_new and each.pod.node_name:
            nodes.setdefault(each.owner, []).append(each.pod.node_name)
    gangs: dict[Ref, list[GangResult]] = {}
    for gang in outcome.gangs:
        for owner in gang.owners:
            gangs.setdefault(owner, []).append(gang)
    return {
        row.ref: SimulatedWorkload(
            row, evictions.get(row.ref, ()), nodes.get(row.ref, ()), gangs.get(row.ref, ())
        )
        for row in outcome.workloads
    }


def harm_done(outcome: SimulationResult) -> list[str]:
    """Return a sentence for each thing that fails besides the workloads, and their victims."""
    evicted = [each for each in outcome.evictions if each.cause == "taint"]
    homeless = {str(each.pod) for each in outcome.placements if not each.pod.node_name}
    lost = [str(e.pod) for e in evicted if e.is_a_loss or str(e.pod) in homeless]
    return [
        *(f"{ref} would be refused: {why}" for ref, why in outcome.over_quota),
        *[f"A taint in the files would evict {some_of(lost)}, with nowhere to go."] * bool(lost),
    ]
