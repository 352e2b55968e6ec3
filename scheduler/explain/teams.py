"""What Queues add to an explanation: reasons on nodes, the standing of victims, and notes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.diagnosis.blockers import Blocker
from scheduler.explain.reason import Reason
from scheduler.model.amounts import spell_amount
from scheduler.model.pod import Pod
from scheduler.plugins.quota.charges import Usage
from scheduler.plugins.quota.facts import ClosedToBorrowers, OutsideGuarantee, PastLimit
from scheduler.plugins.quota.jobs import WaitingJob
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


def why_not_reclaimed(cluster: Cluster, pod: Pod, job: Sequence[Pod]) -> str:
    """Return how pods that do not borrow keep out an entitled job's pod, or "" if they do not."""
    table, nodes = cluster.table(QueueTable), cluster.nodes
    if (team := table.team(pod)) is None:
        return ""
    charge = table.charges.of(pod)
    asked = {name: amount for name, amount in charge.amounts if amount}
    needed = sum(table.charges.of(each).amounts == charge.amounts for each in job)
    suitable = nodes.present & nodes.selected_by(pod.spec) & ~nodes.repelling(pod.spec.tolerations)
    for name in sorted(asked.keys() & WaitingJob(table, team, [pod]).guaranteed_resources()):
        has = np.where(suitable, table.supply.allocatable(name), 0)
        if (has // asked[name]).sum() < needed:
            continue
        kinds, usage = set[str](), Usage()
        for other in cluster.pods:
            row, theirs = nodes.rows.get(other.node_name), table.charges.of(other)
            if row is None or has[row] < asked[name] or not dict(theirs.amounts).get(name):
                continue
            if kind := _beyond_reclaim(table, other, team.name):
                kinds.add(kind)
                usage.count(row, theirs, +1)
        left = has - np.array([usage.totals[row, name] for row in range(len(has))])
        if (np.maximum(left, 0) // asked[name]).sum() < needed:
            where = "Every node that would do holds"
            if needed > 1:
                where = "Too many of the nodes that would do hold"
            return (
                f"{where} pods that cannot be reclaimed: {', or '.join(sorted(kinds))}. "
                f"A guarantee counts {name}, and not whole nodes."
            )
    return ""


def _beyond_reclaim(table: QueueTable, pod: Pod, claimant: str) -> str:
    """Return what kind of pod this is, if the Queue named `claimant` cannot reclaim from it."""
    if pod.terminating or pod.preempted:
        return ""
    if (team := table.teams.get(table.owners.queue_of(pod.namespace))) is None:
        return "pods in no Queue"
    if not table.team(pod):
        return "other schedulers' pods"
    if team.name == claimant:
        return "pods of its own Queue"
    table.update_coverage(team)
    return "pods that another Queue's guarantee covers" if pod.uid in team.covered else ""
