"""A gang's members in groups that ask for the same, and how many of each a node could take."""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.engine.gangs.layout import Placer, Work
from scheduler.framework.filter import PLENTY
from scheduler.framework.runner import Framework
from scheduler.model.affinity import AffinityTerm, PodAffinity
from scheduler.model.pod import Pod
from scheduler.model.standing import Standing
from scheduler.state.vectors import Indexes, Mask, Vector

#: Members whose role is found between two pauses. A third-party filter is run for each.
_BETWEEN_PAUSES = 32
#: Of each role, an estimate reads this many host ports and affinity terms. The filters read all.
RULES_READ = 8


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


def capacity(framework: Framework, pod: Pod, nodes: Mask, gone: Indexes | None = None) -> Vector:
    """Return at most how many like a relaxed pod each of these nodes holds, without `gone`."""
    most: Vector = np.where(nodes, PLENTY, 0.0)
    for name, amount in framework.needs(pod):
        free = free_without(framework, name, framework.cluster.standing(pod), gone)
        most = np.minimum(most, np.floor(free / amount).clip(0))
    emptied = gone is not None and len(gone) > 0
    return reduce(np.minimum, framework.capacities(pod, emptied=emptied), most)


def free_without(
    framework: Framework, name: str, standing: Standing, gone: Indexes | None
) -> Vector:
    """Return each node's room for a resource, once the pods in the slots `gone` have left."""
    free, columns = framework.room(name, standing), framework.cluster.pods.columns
    if gone is None:
        return free
    return free + np.bincount(columns.rows[gone], columns.requests(name)[gone], len(free))


def most_that_fit(placer: Placer, roles: Sequence[Role], gone: Callable[[], Indexes]) -> Work[int]:
    """Return an upper bound on the members that fit, which spares a search that could only fail."""
    total = 0
    for role in roles:
        yield
        framework = placer.framework_for(role.relaxed)
        nodes = framework.filter(role.relaxed).within_reach()
        total += min(len(role.members), int(capacity(framework, role.relaxed, nodes, gone()).sum()))
    return total


def beside_running_pods(role: Role, samples: Sequence[Pod]) -> Pod:
    """Return the role's relaxed pod, with the affinity terms that no sample could satisfy."""
    affinity = role.members[0].spec.pod_affinity
    required = tuple(t for t in affinity.required[:RULES_READ] if not selects_any(t, samples))
    rules = PodAffinity(required, affinity.forbidden[:RULES_READ])
    return replace(role.relaxed, spec=replace(role.relaxed.spec, pod_affinity=rules))


def selects_any(term: AffinityTerm, pods: Sequence[Pod]) -> bool:
    """Return whether an affinity term's selector matches one of these pods."""
    return any(term.selector.matches(pod.labels) for pod in pods)
