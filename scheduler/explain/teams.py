"""What Queues add to an explanation: reasons on nodes, the standing of victims, and notes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from scheduler.diagnosis.blockers import Blocker
from scheduler.explain.reason import Reason
from scheduler.model.amounts import spell_amount
from scheduler.model.pod import Pod
from scheduler.plugins.quota.facts import ClosedToBorrowers, OutsideGuarantee, PastLimit
from scheduler.plugins.quota.table import QueueTable
from scheduler.state.cluster import Cluster


class VictimTeam(NamedTuple):
    """The Queue of a victim."""

    queue: str
    #: Whether it goes as a borrower, for another Queue's guarantee, and not for its priority.
    reclaimed: bool


def queue_reasons(cluster: Cluster, pod: Pod, blocker: Blocker) -> Iterator[Reason]:
    """Yield the reason for a blocker that comes from the pod's Queue, and none for any other."""
    match blocker.fact:
        case PastLimit(queue, _, name, used, asked, limit):
            figure, now, more = (spell_amount(name, each) for each in (limit, used, asked))
            rule = f"past Queue {queue}'s limit of {figure} {name} ({now} used, needs {more})"
            yield Reason(rule, blocker.mask, f"past Queue {queue}'s limit on {name}")
        case ClosedToBorrowers(queue):
            rule = f"closed to Queue {queue}'s borrowers until its job that reclaims is bound"
            yield Reason(rule, blocker.mask)
        case OutsideGuarantee():
            rule = f"outside Queue {cluster.team_of(pod)}'s guarantee, within which it goes first"
            yield Reason(rule, blocker.mask)


def teams_of_victims(cluster: Cluster, pod: Pod, victims: Iterable[Pod]) -> dict[str, VictimTeam]:
    """Return the Queue of each of a pod's victims that is in one, by the victim's UID."""
    own = cluster.team_of(pod)
    return {
        victim.uid: VictimTeam(theirs, own not in ("", theirs))
        for victim in victims
        if (theirs := cluster.team_of(victim))
    }


def by_evicting(queue: str, victims: Iterable[VictimTeam | None]) -> str:
    """Return how a job of this Queue, or of none, gets room from its victims, to follow "fits"."""
    ways = {
        "reclaiming room from other Queues' borrowers"
        if each and each.reclaimed
        else "preempting pods of lower priority"
        + (" in its own Queue" if each and each.queue == queue else "")
        for each in victims
    }
    return f"by {' and '.join(sorted(ways, reverse=True)) or 'preempting pods of lower priority'}"


def notes_on_team(cluster: Cluster, pod: Pod) -> Iterator[str]:
    """Yield whether a placed pod borrows, or that a Queue has no say over another scheduler's."""
    table = cluster.table(QueueTable)
    if (team := table.teams.get(table.owners.queue_of(pod.namespace))) is None:
        return
    if not cluster.team_of(pod):
        yield (
            f"Queue {team.name} is charged for the pod, but neither limits it nor guarantees it "
            f"room: {pod.spec.scheduler_name} is not one of Berth's profiles."
        )
    elif (placed := team.placed.get(pod.uid)) and not placed.leaving:
        table.update_coverage(team)
        if pod.uid in team.covered:
            yield f"Queue {team.name}'s guarantee covers it, so no other Queue can evict it."
        else:
            yield (
                f"It is borrowing: Queue {team.name}'s guarantee does not cover it, so another "
                "Queue's job that is within its own guarantee may evict it."
            )
