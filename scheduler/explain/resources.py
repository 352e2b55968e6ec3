"""Whether an operator's resource in the files would start, and where: the sum of its workloads."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from scheduler.diagnosis.gangs.words import spell_nodes
from scheduler.explain.simulated import SimulatedWorkload
from scheduler.manifests.custom import Remarks, ResourceRef
from scheduler.model.groups import gang_name
from scheduler.model.text import printable
from scheduler.model.words import counted, wrapped
from scheduler.simulate.outcome import GangResult
from scheduler.snapshot.objects import Json, Ref

# Both arbitrary.
_MOST_RESOURCES, _MOST_GANGS = 8, 3


class ResourceAnswer(NamedTuple):
    """What becomes of one resource when all the files are applied."""

    ref: ResourceRef
    #: Those that stand for it.
    workloads: Sequence[SimulatedWorkload]
    #: Whether its gang needs pods that its operator creates only once the gang runs.
    deadlocked: bool

    @property
    def starts(self) -> bool:
        """Whether all its pods get a node."""
        return not self.deadlocked and all(each.workload.fine for each in self.workloads)

    @property
    def wanted(self) -> int:
        """How many pods it has at once."""
        return sum(each.workload.wanted for each in self.workloads)

    @property
    def gangs(self) -> list[GangResult]:
        """The gangs of its pods, the waiting ones first."""
        found = {gang.key: gang for each in self.workloads for gang in each.gangs}
        return sorted(found.values(), key=lambda gang: not gang.pending)

    @property
    def _no_gang_starts(self) -> bool:
        """Whether nothing of it runs. A pod beside its gangs, as a submitter is, waits for them."""
        return bool(self.gangs) and not any(gang.nodes for gang in self.gangs)

    @property
    def placed(self) -> int:
        """How many of its pods get a node."""
        return 0 if self._no_gang_starts else sum(each.workload.placed for each in self.workloads)

    @property
    def nodes(self) -> list[str]:
        """The node of each of its new pods."""
        return [node for each in self.workloads for node in each.nodes] if self.placed else []

    def as_json(self) -> Json:
        """Return its entry of `resources` in `-o json`."""
        return self.ref.as_json() | {
            "starts": self.starts,
            "wanted": self.wanted,
            "placed": self.placed,
            "nodes": sorted(set(self.nodes)),
            "gangs": [gang.as_json() for gang in self.gangs],
        }

    def lines(self) -> Iterator[str]:
        """Yield the verdict, and a line for each of its first gangs."""
        yield from wrapped(printable(f"{self.ref} {self._verdict()}."))
        gangs = [(gang, state) for gang in self.gangs if (state := _state_of(gang))]
        for gang, state in gangs[:_MOST_GANGS]:
            yield from wrapped(printable(f"gang {gang_name(gang.key)}: {state}"), "  - ", "    ")
        if (more := len(gangs) - _MOST_GANGS) > 0:
            yield f"  - and {counted(more, 'more gang')}; -o json lists them all"

    def _verdict(self) -> str:
        if not self.placed:
            return "would not start"
        if not self.starts:
            placed = f"{self.placed:,} of {counted(self.wanted, 'pod')} would be placed"
            return "would not run in full" + f": {placed}" * (self.placed < self.wanted)
        if not self.nodes:
            return "has its pods already"
        victims = sum(len(each.evictions) for each in self.workloads)
        cost = f", by preempting {counted(victims, 'pod')}" if victims else ""
        return f"would start on {spell_nodes(self.nodes)}{cost}"


def _state_of(gang: GangResult) -> str:
    if gang.why_waiting or not gang.place:
        return gang.why_waiting
    return f"{counted(len(gang.nodes), 'pod')} in {gang.place}"


def answer_resources(
    remarks: Remarks, simulated: Mapping[Ref, SimulatedWorkload]
) -> list[ResourceAnswer]:
    """Return the answer for each resource that was judged and asks for pods, in file order."""
    answers = (
        ResourceAnswer(
            resource,
            [simulated[ref] for ref in refs if ref in simulated],
            bool(remarks.deadlocks[resource]),
        )
        for resource, refs in remarks.judged_as.items()
    )
    return [answer for answer in answers if answer.wanted]


def resource_lines(answers: Sequence[ResourceAnswer]) -> Iterator[str]:
    """Yield the first few verdicts, the bad ones first, and then a blank line."""
    for answer in sorted(answers, key=lambda each: each.starts)[:_MOST_RESOURCES]:
        yield from answer.lines()
    if (more := len(answers) - _MOST_RESOURCES) > 0:
        yield f"And {counted(more, 'more resource')}; -o json lists them all."
    if answers:
        yield ""
