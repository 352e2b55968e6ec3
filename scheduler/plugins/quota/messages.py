"""The sentences that tell a pod where its team stands. They name no other team, nor any pod."""

import math
from collections.abc import Sequence

from scheduler.model.amounts import spell_amount
from scheduler.model.resources import CPU, PODS
from scheduler.model.words import rfc3339
from scheduler.plugins.quota.charges import Usage, is_device, used
from scheduler.plugins.quota.jobs import Shortfall, WaitingJob
from scheduler.plugins.quota.team import Placed, Team

#: In a failure message, it opens the sentence about the pod's team.
QUEUE = "queue: "


def past_limit(team: Team, fact: Shortfall, who: str, *, alone: bool) -> str:
    """Return the sentence for a job that would pass a limit, `alone` or after those ahead of it."""
    opening = _uses(team, fact, "limit of")
    asked = f"this {who} needs {spell_amount(fact.resource, fact.asked)}"
    return f"{opening}, and {asked}{'' if alone else ', after the jobs that wait ahead of it'}."


def within_guarantee(
    job: WaitingJob,
    resources: Sequence[str],
    usages: Sequence[Usage],
    who: str,
    shielded_until: float,
) -> str:
    """Return the sentence for a job that is entitled to these resources."""
    team, name = job.team, resources[0]

    def left(pool: int) -> tuple[bool, int]:
        guarantee = team.guarantees[pool].get(name, 0)
        return pool in job.pools and guarantee > 0, guarantee - used(usages, pool, name)

    pool = max(team.pools.possible, key=left)
    fact = Shortfall(pool, name, used(usages, pool, name), 0, team.guarantees[pool].get(name, 0))
    sentence = f"{_uses(team, fact, 'guaranteed')}, so this {who} is within the guarantee."
    if shielded_until == math.inf:
        return sentence
    until = rfc3339(math.ceil(shielded_until))
    return f"{sentence} Another Queue's minRunSeconds shields borrowers until {until}."


def borrowing(job: WaitingJob, usages: Sequence[Usage], who: str, *, may: bool = True) -> str:
    """Return the sentence for a job that is not entitled, and so `may` borrow, or may not."""
    team, ending = job.team, "so it can only borrow idle room."
    if not may:
        ending = "so it waits: its gang is evicted whole, and would no longer be covered."
    facts = [each for each in job.shortfalls(team.guarantees, usages) if each.figure]
    if fact := max(facts, key=lambda each: is_device(each.resource), default=None):
        asked = spell_amount(fact.resource, fact.asked)
        return f"{_uses(team, fact, 'guaranteed')}, and this {who} needs {asked}, {ending}"
    name = _telling([name for part in job.parts for name, _ in part.charge.amounts])
    total = spell_amount(name, sum(used(usages, pool, name) for pool in team.pools.possible))
    return f"{QUEUE}{team.name} uses {total} {name}, and no guarantee covers this {who}, {ending}"


def was_borrowing(team: Team, victim: Placed) -> str:
    """Return the clause for a borrower that another team evicts."""
    pool, usages = victim.pool, [team.staying]
    guarantee, names = team.guarantees[pool], [name for name, _ in victim.charge.amounts]
    over = [name for name in names if used(usages, pool, name) > guarantee.get(name, math.inf)]
    name = _telling(over or names)
    total, figure = (
        spell_amount(name, n) for n in (used(usages, pool, name), guarantee.get(name, 0))
    )
    where = team.pools.describe(pool)
    figures = f"used {total} {name}{where}, with {figure} guaranteed"
    return f"it was borrowing: its Queue {team.name} {figures}"


def _uses(team: Team, fact: Shortfall, what: str) -> str:
    name, where = fact.resource, team.pools.describe(fact.pool)
    now, figure = spell_amount(name, fact.used), spell_amount(name, fact.figure)
    return f"{QUEUE}{team.name} uses {now} of its {what} {figure} {name}{where}"


def _telling(resources: Sequence[str]) -> str:
    """Return the resource that says most about a pod: a device, or else cpu."""
    return max(resources, key=lambda name: (is_device(name), name == CPU, name != PODS))
