"""An overview as `-o json` prints it."""

import math

from scheduler.model.resources import CPU
from scheduler.model.words import rfc3339
from scheduler.plugins.quota.report import WaitingJobs
from scheduler.snapshot.objects import Json
from scheduler.top.accelerators import ModelUsage
from scheduler.top.overview import Overview
from scheduler.top.teams import Holding, TeamUsage


def as_json(overview: Overview, now: float, stale: str = "") -> Json:
    """Return an overview as of `now`. `stale` says why it is no longer current."""
    teams = sorted(overview.teams, key=lambda team: team.name)
    models = sorted(overview.accelerators, key=lambda each: (each.resource, each.model))
    return {
        "time": rfc3339(now),
        "stale": stale or None,
        "nodes": {"total": overview.nodes, "offline": overview.offline_nodes},
        "groupedBy": "queue" if overview.by_queue else "namespace",
        "teams": [_team(team, now) for team in teams],
        "accelerators": [_model(each) for each in models],
    }


def _team(team: TeamUsage, now: float) -> Json:
    return {
        "name": team.name or None,
        "resources": {name: _figures(team.totals[name]) for name in sorted(team.totals)},
        "pools": [
            {"resource": h.resource, "quota": h.quota, "nodeSelector": dict(h.labels)} | _figures(h)
            for h in team.by_pool
        ],
        "waiting": _waiting(team.waiting, now),
        "waitingWithinGuarantee": _waiting(team.entitled, now),
        "problems": [problem._asdict() for problem in team.problems],
    }


def _figures(holding: Holding) -> Json:
    amounts = {key: getattr(holding, key) for key in ("guaranteed", "used", "borrowed", "limit")}
    if holding.resource == CPU:
        return {key: None if n is None else n / 1000 for key, n in amounts.items()}
    return amounts


def _waiting(waiting: WaitingJobs, now: float) -> Json:
    longest = None if math.isinf(waiting.since) else int(max(0, now - waiting.since))
    return {"jobs": waiting.jobs, "longestSeconds": longest}


def _model(usage: ModelUsage) -> Json:
    return {
        "model": usage.model or None,
        "resource": usage.resource,
        "total": usage.total,
        "used": usage.used,
        "reserved": usage.reserved,
        "offline": usage.offline,
        "free": usage.free,
        "stranded": round(usage.stranded, 1),
        "freeNodes": usage.free_nodes,
    }
