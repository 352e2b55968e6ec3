"""Taints and cordons."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from scheduler.advice.hints.scene import Obstacle, Place, Scene, listed
from scheduler.advice.taints import (
    NearMiss,
    blocking,
    guards_control_plane,
    idle,
    marks_a_condition,
    names_another_pool,
    near_miss,
    spell_miss,
    spell_taint,
)
from scheduler.model.taints import CORDON, Taints, Tolerations
from scheduler.model.wire import Taint
from scheduler.plugins.node_unschedulable import NodeUnschedulable
from scheduler.plugins.taint_toleration import TaintToleration
from scheduler.state.vectors import Mask, Vector

# Distances; `nearest.py` has the whole scale. A toleration with a slip in it shows that the pod
# was meant for those very nodes, even more than for untainted ones.
_SLIP = -5
_CONDITION = 10
_NEAR_MISS = 15
_POOL = 40
_CONTROL_PLANE = 150
#: Pairs of a taint and a toleration that are searched for a slip, each with an edit distance.
_MOST_PAIRS = 128


def obstacles(scene: Scene) -> Iterator[Obstacle]:
    cordoned = scene.rejected_by(NodeUnschedulable)
    if (repelling := scene.rejected_by(TaintToleration)).any():
        nodes, tolerations = scene.cluster.nodes, scene.pod.spec.tolerations
        distances = nodes.remember(("hint", tolerations), partial(_distances, scene))
        yield Obstacle(repelling, partial(_say, scene), distances, partial(_one_set, scene))
    yield Obstacle(cordoned, lambda place: f"a cordon keeps the pod off {place.every}", _CONDITION)


def _distances(scene: Scene) -> Vector:
    column, tolerations = scene.cluster.nodes.taints, scene.pod.spec.tolerations
    in_use = {taint for taints in column.values for taint in taints}
    unused = idle(tolerations[: _MOST_PAIRS // len(in_use)], in_use)
    distances = {taint: _distance(taint, unused) for taint in _barring(tuple(in_use), tolerations)}
    return column.map(lambda taints: sum(distances.get(taint, 0) for taint in taints or ()))


def _barring(taints: Taints, tolerations: Tolerations) -> Iterator[Taint]:
    """`blocking`, in time that grows with the sum of the two and not their product."""
    by_key = defaultdict(list)
    for toleration in set(tolerations):
        by_key[toleration.key].append(toleration)
    for taint in taints:
        yield from blocking((taint,), (*by_key[""], *by_key[taint.key]))


def _distance(taint: Taint, unused: Tolerations) -> float:
    if taint == CORDON:
        return 0  # The cordon itself counts.
    if marks_a_condition(taint):
        return _CONDITION
    if miss := near_miss(taint, unused):
        return _NEAR_MISS if names_another_pool(miss, taint) else _SLIP
    return _CONTROL_PLANE if guards_control_plane(taint) else _POOL


def _one_set(scene: Scene, among: Mask) -> Mask:
    """The nodes that the same taints bar. They are chosen by name, so that the choice holds."""
    column, tolerations = scene.cluster.nodes.taints, scene.pod.spec.tolerations
    sets = column.values_on(among)
    barring = set(_barring(tuple({taint for taints in sets for taint in taints}), tolerations))
    barred = {taints: sorted(map(spell_taint, barring.intersection(taints))) for taints in sets}
    first = min(barred.values())
    return among & column.among(taints for taints in sets if barred[taints] == first)


def _say(scene: Scene, place: Place) -> str:
    nodes, tolerations = scene.cluster.nodes, scene.pod.spec.tolerations
    row = int(np.argmax(place.nodes))
    taints: Taints = blocking(nodes.by_row[row].taints, tolerations)
    if not (place.nodes & ~scene.rejected_by(NodeUnschedulable)).any():
        taints = tuple(taint for taint in taints if taint != CORDON)
    if not taints:
        return ""
    taints = tuple(sorted(taints, key=spell_taint))
    if scene.redact:
        what = "a taint"
    else:
        what = f"the taint{'s' * (len(taints) > 1)} {listed(map(spell_taint, taints), 2)}"
    clause = f"the pod does not tolerate {what} found on {place.every}"
    for taint in taints[:2]:
        if miss := near_miss(taint, tolerations[: _MOST_PAIRS // 2]):
            return f"{clause} ({_difference(taint, miss, redact=scene.redact)})"
    return clause


def _difference(taint: Taint, miss: NearMiss, *, redact: bool) -> str:
    toleration = miss.toleration
    if redact:
        which = f" for {toleration.key}" if toleration.key else ""
        return f"check the {' and '.join(miss.fields)} of its toleration{which}"
    return f"its toleration has {spell_miss(miss, taint)}"
