"""Which members a decision tries, where not just any `minMember` of the waiting ones will do."""

from collections.abc import Mapping, Sequence

from scheduler.engine.gangs.best_layout import best_layout
from scheduler.engine.gangs.domains import GangDomains
from scheduler.engine.gangs.followers import is_a_guess, placeholders_for
from scheduler.engine.gangs.gang import Gang, tasks_first
from scheduler.engine.gangs.layout import Placer, Work, nominees_first
from scheduler.engine.gangs.roles import roles_of
from scheduler.model.pod import Pod


def placeholders_of(placer: Placer, gang: Gang) -> dict[str, list[Pod]]:
    """Return the placeholders for each waiting leader's followers, by the leader's UID."""
    leaders = (pod for pod in gang.waiting if pod.uid in gang.followers) if gang.followers else ()
    return {p.uid: placeholders_for(placer.cluster, p, gang.followers[p.uid]) for p in leaders}


def selections(
    placer: Placer, gang: Gang, followers: Mapping[str, Sequence[Pod]], nominated: Mapping[str, str]
) -> Work[list[Gang]]:
    """Return the gang as it is to be tried, and then as it is if that comes to nothing.

    Leaders are tried with all their followers. If those do not fit, and neither the minimum nor
    `minResources` counts them, a leader goes alone: an autoscaler sees only pods that exist.
    """
    if not followers:
        return (yield from _with_its_tasks(placer, gang, nominated))
    guess = any(
        is_a_guess(placer.cluster, pod.spec) for pod in gang.waiting if pod.uid in followers
    )
    members = sorted(gang.waiting, key=lambda pod: -pod.spec.priority)
    everyone = [each for pod in members for each in (pod, *followers.get(pod.uid, ()))]
    tried = [gang.needing(everyone, incomplete=guess)]
    assert gang.pod_group
    if len(gang.waiting) >= gang.missing and (guess or not gang.pod_group.min_resources):
        alone = gang._replace(followers={}, incomplete=True)
        return [*tried, *(yield from _with_its_tasks(placer, alone, nominated))]
    fewest: list[Pod] = []
    for pod in members:
        fewest += (pod, *followers.get(pod.uid, ())) if len(fewest) < gang.missing else ()
    enough = len(fewest) < len(everyone) and not gang.lacking_tasks
    return [*tried, gang.needing(fewest, incomplete=guess)] if enough else tried


def _with_its_tasks(placer: Placer, gang: Gang, nominated: Mapping[str, str]) -> Work[list[Gang]]:
    """Return the gang with just enough members, among which are those that its tasks lack.

    The first choice is of members that fit together, and the last of those that fit most easily.
    """
    if not gang.lacking_tasks or len(gang.waiting) == gang.missing:
        return [gang]
    roles = yield from roles_of(placer, gang.waiting)
    easiest = nominees_first([pod for role in reversed(roles) for pod in role.members], nominated)
    easiest = tasks_first(sorted(easiest, key=lambda pod: -pod.spec.priority), gang.lacking_tasks)
    fit = (yield from best_layout(GangDomains(placer, gang, roles, nominated))).nodes
    orders = [tasks_first(nominees_first(easiest, fit), gang.lacking_tasks), easiest]
    if (essential := sum(gang.lacking_tasks.values())) < gang.missing and not nominated:
        # Of the others, those that fit beside the tasks' own make up the number.
        fit = (yield from placer.lay_out(easiest, placer.tightest)).nodes
        orders.insert(1, easiest[:essential] + nominees_first(easiest[essential:], fit))
    if nominated:
        # Victims may be going already for the nominated ones, whatever their priority.
        orders = [
            tasks_first(nominees_first(easiest, nominated), gang.lacking_tasks),
            *orders[::-1],
        ]
    chosen = {frozenset(p.uid for p in each[: gang.missing]): each for each in orders}
    return [gang.needing(each[: gang.missing], incomplete=True) for each in chosen.values()]
