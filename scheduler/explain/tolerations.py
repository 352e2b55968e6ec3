"""The particulars of taints and cordons."""

from collections.abc import Iterator

import numpy as np

from scheduler.diagnosis.taints import (
    blocking,
    idle,
    names_another_pool,
    near_miss,
    spell_miss,
    spell_taint,
)
from scheduler.explain.blocker import Blocker, Distance
from scheduler.framework.filter import Filter
from scheduler.model.pod import Pod
from scheduler.model.taints import CORDON, Tolerations, guards_control_plane, marks_a_condition
from scheduler.model.wire import Taint
from scheduler.state.vectors import Mask


def node_unschedulable(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    return (_cordon(rejection.mask) for rejection in plugin.filter(pod))


def taint_toleration(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    nodes, tolerations = plugin.cluster.nodes, pod.spec.tolerations
    rows = np.flatnonzero(nodes.repelling(tolerations))
    domains, first = np.unique(nodes.taints.domains[rows], return_index=True)
    domains_with: dict[Taint, list[int]] = {}
    for domain, row in zip(domains.tolist(), rows[first].tolist(), strict=True):
        for taint in blocking(nodes.by_row[row].taints, tolerations):
            domains_with.setdefault(_without_timestamp(taint), []).append(domain)
    unused = idle(tolerations, {taint for taints in nodes.taints.values for taint in taints})
    for taint in sorted(domains_with, key=spell_taint):
        tainted = np.isin(nodes.taints.domains, domains_with[taint], kind="table")
        if taint == CORDON:
            # A cordon brings this taint with it, and the two are one blocker.
            yield _cordon(tainted & nodes.cordoned)
            tainted &= ~nodes.cordoned
        yield _untolerated(taint, tolerations, unused, tainted)


def _cordon(nodes: Mask | None) -> Blocker:
    return Blocker("cordoned", "cordoned (unschedulable)", nodes)


def _without_timestamp(taint: Taint) -> Taint:
    """An autoscaler gives its taint the time as a value, which would make each node unlike."""
    stamped = taint.value.isdigit() and marks_a_condition(taint)
    return Taint(taint.key, taint.effect) if stamped else taint


def _untolerated(
    taint: Taint, tolerations: Tolerations, unused: Tolerations, nodes: Mask
) -> Blocker:
    rule = f"untolerated taint {spell_taint(taint)}"
    distance = Distance.PASSING if marks_a_condition(taint) else Distance.RESERVED
    distance = Distance.FORBIDDEN if guards_control_plane(taint) else distance
    miss = near_miss(taint, unused) or near_miss(taint, tolerations)
    if miss is None:
        return Blocker(rule, rule, nodes, distance)
    found = f"the toleration has {spell_miss(miss, taint)}"
    if miss.toleration not in unused:
        return Blocker(rule, rule, nodes, distance, lambda _: found)
    distance = Distance.NEAR_MISS if names_another_pool(miss, taint) else Distance.SLIP
    cause = f"{rule}, which a toleration nearly matches"
    return Blocker(cause, rule, nodes, distance, lambda _: found)
