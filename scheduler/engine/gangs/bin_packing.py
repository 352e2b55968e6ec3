"""An arrangement of a gang's unlike members, where placing them one by one finds none."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice

import numpy as np

from scheduler.engine.gangs.layout import Placer, Work
from scheduler.engine.gangs.packing_search import Problem, solve
from scheduler.engine.gangs.roles import RULES_READ, Role, beside_running_pods, selects_any
from scheduler.model.node import HOSTNAME
from scheduler.model.pod import Pod
from scheduler.state.vectors import Mask

# Arbitrary. Past so many roles the search could not fill each node once within its steps.
_MOST_ROLES = 256


def arrange(placer: Placer, roles: Sequence[Role], needed: int) -> Work[dict[str, str]]:
    """Return node names by UID for at least `needed` members, or nothing if it finds no way.

    It is a proposal for the filters to verify: it knows nothing of reservations, of spread, or of
    most rules between members. It keeps nodes by name, so the cluster may change at any pause.
    """
    if len(roles) > _MOST_ROLES:
        return {}
    samples = [role.members[0] for role in roles]
    total = sum(len(role.members) for role in roles)
    homes: dict[str, list[int]] = defaultdict(list)
    for index, role in enumerate(roles):
        yield
        # With a node for every member one is always left empty, so more would add nothing.
        for row in placer.filter(beside_running_pods(role, samples)).rows[:total].tolist():
            homes[placer.cluster.nodes.by_row[row].name].append(index)
    exclusive = yield from _kept_apart(samples)
    names = sorted(name for name in homes if name in placer.cluster.nodes.rows)
    if not names:
        return {}
    allowed = np.zeros((len(names), len(roles)), np.bool_)
    for node, name in enumerate(names):
        allowed[node, homes[name]] = True
    loads = yield from solve(_problem(placer, roles, names, allowed, exclusive), needed)
    nodes: dict[str, str] = {}
    for index, role in enumerate(roles):
        members = iter(role.members)
        for node in np.flatnonzero(loads[:, index]).tolist():
            nodes |= {pod.uid: names[node] for pod in islice(members, int(loads[node, index]))}
    return nodes


def _kept_apart(samples: Sequence[Pod]) -> Work[list[tuple[int, ...]]]:
    """Return sets of roles that may have only one member a node between them."""
    holders: dict[Hashable, list[int]] = defaultdict(list)
    for index, pod in enumerate(samples):
        yield
        terms = pod.spec.pod_affinity.forbidden[:RULES_READ]
        own = [t for t in terms if t.topology_key == HOSTNAME and selects_any(t, [pod])]
        for rule in {*pod.spec.host_ports[:RULES_READ], *own}:
            holders[rule].append(index)
    return sorted(set(map(tuple, holders.values())))[:RULES_READ]


def _problem(
    placer: Placer,
    roles: Sequence[Role],
    names: Sequence[str],
    allowed: Mask,
    exclusive: Sequence[tuple[int, ...]],
) -> Problem:
    """Copy the nodes' room. Each set in `exclusive` becomes a resource that a node has one of."""
    placeable = np.flatnonzero(allowed.any(axis=0)).tolist()
    asked: dict[str, dict[int, int]] = defaultdict(dict)
    for index in placeable:
        pod = roles[index].relaxed
        for name, amount in placer.framework_for(pod).needs(pod):
            asked[name][index] = amount
    columns = [*asked.values(), *(dict.fromkeys(each, 1) for each in exclusive)]
    needs = np.zeros((len(roles), len(columns)))
    for column, amounts in enumerate(columns):
        needs[list(amounts), column] = list(amounts.values())
    lowest = min(placer.cluster.standing(roles[index].relaxed) for index in placeable)
    room = np.ones((len(names), len(columns)))
    rows = [placer.cluster.nodes.rows[name] for name in names]
    for column, name in enumerate(asked):
        room[:, column] = placer.framework_for(roles[0].relaxed).room(name, lowest)[rows].clip(0)
    return Problem(np.array([len(role.members) for role in roles], float), needs, room, allowed)
