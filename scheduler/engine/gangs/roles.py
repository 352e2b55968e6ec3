"""A gang's members in groups that ask for the same, and how many of each a node could take."""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from scheduler.engine.gangs.layout import Placer, Work
from scheduler.framework.filter import PLENTY
from scheduler.model.pod import Pod
from scheduler.state.vectors import Indexes, Mask, Vector

#: Members whose role is found between two pauses. A third-party filter is run for each.
_BETWEEN_PAUSES = 32


class Role(NamedTuple):
    """Members of a gang that can stand in for each other."""

    members: list[Pod]
    #: A member without the rules that filters `relax`. Where any fits, so does this.
    relaxed: Pod


def roles_of(placer: Placer, members: Sequence[Pod]) -> Work[list[Role]]:
    """Group members into roles: the hardest to place first, but those with pod affinity last."""
    alike: dict[Hashable, list[Pod]] = {}
    for number, pod in enumerate(members, 1):
        if number % _BETWEEN_PAUSES == 0:
            yield
        alike.setdefault(placer.framework_for(pod).role_of(pod), []).append(pod)
    ranked = []
    for pods in alike.values():
        yield
        spec = pods[0].spec
        role = Role(pods, placer.framework_for(pods[0]).relaxed(pods[0]))
        nodes = len(placer.filter(role.relaxed).rows)
        scarce = placer.framework_for(pods[0]).scarce
        asked = scarce.requests(pods[0])
        size = max(
            (n / float(scarce.allocatable(name).max(initial=1)) for name, n in asked), default=0
        )
        ranked.append(((-spec.priority, bool(spec.pod_affinity.required), nodes, -size), role))
    return [role for _, role in sorted(ranked, key=lambda pair: pair[0])]


def capacity(placer: Placer, role: Role, nodes: Mask, gone: Indexes | None = None) -> Vector:
    """Return at most how many of the role each of these nodes holds, without the pods in `gone`."""
    cluster, pod = placer.cluster, role.relaxed
    most: Vector = np.where(nodes, PLENTY, 0.0)
    for name, amount in placer.framework_for(pod).needs(pod):
        free = placer.framework_for(pod).room(name, pod.spec.priority)
        if gone is not None:
            columns = cluster.pods.columns
            free = free + np.bincount(columns.rows[gone], columns.requests(name)[gone], len(free))
        most = np.minimum(most, np.floor(free / amount).clip(0))
    emptied = gone is not None and len(gone) > 0
    return reduce(np.minimum, placer.framework_for(pod).capacities(pod, emptied=emptied), most)


def most_that_fit(placer: Placer, roles: Sequence[Role], gone: Callable[[], Indexes]) -> Work[int]:
    """Return an upper bound on the members that fit, which spares a search that could only fail."""
    total = 0
    for role in roles:
        yield
        nodes = placer.framework_for(role.relaxed).filter(role.relaxed).within_reach()
        total += min(len(role.members), int(capacity(placer, role, nodes, gone()).sum()))
    return total
