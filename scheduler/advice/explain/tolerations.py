"""The particulars of taints and cordons."""

from collections.abc import Iterator

import numpy as np

from scheduler.advice.explain.blocker import Blocker, Distance
from scheduler.advice.taints import (
    NearMiss,
    blocking,
    guards_control_plane,
    marks_a_condition,
    near_miss,
    spell_taint,
)
from scheduler.model.pod import Pod
from scheduler.model.taints import CORDON, Tolerations
from scheduler.model.wire import Taint
from scheduler.plugins.plugin import Filter
from scheduler.state.vectors import Mask


def node_unschedulable(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    return (_cordon(rejection.nodes) for rejection in plugin.filter(pod))


def taint_toleration(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    nodes, tolerations = plugin.cluster.nodes, pod.spec.tolerations
    rows = np.flatnonzero(nodes.repelling(tolerations))
    domains, first = np.unique(nodes.taints.domains[rows], return_index=True)
    domains_with: dict[Taint, list[int]] = {}
    for domain, row in zip(domains.tolist(), rows[first].tolist(), strict=True):
        for taint in blocking(nodes.by_row[row].taints, tolerations):
            domains_with.setdefault(_without_timestamp(taint), []).append(domain)
    for taint in sorted(domains_with, key=spell_taint):
        tainted = np.isin(nodes.taints.domains, domains_with[taint])
        if taint == CORDON:
            # A cordon brings this taint with it, and the two are one blocker.
            yield _cordon(tainted & nodes.cordoned)
            tainted &= ~nodes.cordoned
        yield _untolerated(taint, tolerations, tainted)


def _cordon(nodes: Mask | None) -> Blocker:
    return Blocker("cordoned", "cordoned (unschedulable)", nodes)


def _without_timestamp(taint: Taint) -> Taint:
    """An autoscaler gives its taint the time as a value, which would make each node unlike."""
    stamped = taint.value.isdigit() and marks_a_condition(taint)
    return Taint(taint.key, taint.effect) if stamped else taint


def _untolerated(taint: Taint, tolerations: Tolerations, nodes: Mask) -> Blocker:
    rule = f"untolerated taint {spell_taint(taint)}"
    if miss := near_miss(taint, tolerations):
        cause = f"{rule}, which a toleration nearly matches"
        return Blocker(cause, rule, nodes, Distance.SLIP, lambda _: _differences(taint, miss))
    if guards_control_plane(taint):
        return Blocker(rule, rule, nodes, Distance.FORBIDDEN)
    return Blocker(
        rule, rule, nodes, Distance.PASSING if marks_a_condition(taint) else Distance.RESERVED
    )


def _differences(taint: Taint, miss: NearMiss) -> str:
    differences = (
        f'{field} "{getattr(miss.toleration, field)}", not "{getattr(taint, field)}"'
        for field in miss.fields
    )
    return f"the toleration has {', and '.join(differences)}"
