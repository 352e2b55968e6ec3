"""Taints and cordons."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from scheduler.diagnosis.hints import remedies, well_known
from scheduler.diagnosis.hints.scene import Obstacle, Place, Scene, listed
from scheduler.diagnosis.hints.spelling import correction
from scheduler.diagnosis.taints import NearMiss, blocking, idle, near_miss, spell_miss, spell_taint
from scheduler.diagnosis.typos import is_typo
from scheduler.model.taints import (
    CORDON,
    Taints,
    Tolerations,
    guards_control_plane,
    marks_a_condition,
)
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
#: Arbitrary: the taints, tolerations or other pods that a redacted hint looks into.
_MOST_TRIED = 8


def obstacles(scene: Scene) -> Iterator[Obstacle]:
    cordoned = scene.rejected_by(NodeUnschedulable)
    if (repelling := scene.rejected_by(TaintToleration)).any():
        nodes, tolerations = scene.cluster.nodes, scene.pod.spec.tolerations
        key = "hint", scene.redact, tolerations
        distances = nodes.remember(key, partial(_distances, scene))
        if scene.redact:
            yield Obstacle(repelling, partial(_say_redacted, scene), remedies.TAINT, distances)
        else:
            say, focus = partial(_say, scene), partial(_one_set, scene)
            yield Obstacle(repelling, say, remedies.TAINT, distances, focus)
    yield Obstacle(cordoned, _cordon, remedies.CORDON, _CONDITION)


def _cordon(place: Place) -> str:
    return f"a cordon keeps the pod off {place.every}"


def _distances(scene: Scene) -> Vector:
    column, tolerations = scene.cluster.nodes.taints, scene.pod.spec.tolerations
    in_use = {taint for taints in column.values for taint in taints}
    unused = idle(tolerations[: _MOST_PAIRS // len(in_use)], in_use)
    distances = {
        taint: _distance(scene, taint, unused) for taint in _barring(tuple(in_use), tolerations)
    }
    return column.map(lambda taints: sum(distances.get(taint, 0) for taint in taints or ()))


def _barring(taints: Taints, tolerations: Tolerations) -> Iterator[Taint]:
    """`blocking`, in time that grows with the sum of the two and not their product."""
    by_key = defaultdict(list)
    for toleration in set(tolerations):
        by_key[toleration.key].append(toleration)
    for taint in taints:
        yield from blocking((taint,), (*by_key[""], *by_key[taint.key]))


def _distance(scene: Scene, taint: Taint, unused: Tolerations) -> float:
    if taint == CORDON:
        return 0  # The cordon itself counts.
    if marks_a_condition(taint):
        return _CONDITION
    if miss := _attempt(scene, taint, unused):
        return _SLIP if _is_a_slip(scene, miss, taint) else _NEAR_MISS
    return _CONTROL_PLANE if guards_control_plane(taint) else _POOL


def _attempt(scene: Scene, taint: Taint, tolerations: Tolerations) -> NearMiss | None:
    """Return the toleration that is meant for the taint's key. Redacted, it must have that key."""
    return near_miss(
        taint,
        tuple(
            each
            for each in tolerations
            if each.key in ("", taint.key) or (not scene.redact and is_typo(each.key, taint.key))
        ),
    )


def _is_a_slip(scene: Scene, miss: NearMiss, taint: Taint) -> bool:
    """Whether the toleration is meant for the taint's value too, and not for another pool."""
    if "value" not in miss.fields:
        return True
    written = miss.toleration.value
    return not scene.redact and (not (written and taint.value) or is_typo(written, taint.value))


def _one_set(scene: Scene, among: Mask) -> Mask:
    """The nodes that the same taints bar. They are chosen by name, so that the choice holds."""
    column, tolerations = scene.cluster.nodes.taints, scene.pod.spec.tolerations
    sets = column.values_on(among)
    barring = set(_barring(tuple({taint for taints in sets for taint in taints}), tolerations))
    barred = {taints: sorted(map(spell_taint, barring.intersection(taints))) for taints in sets}
    first = min(barred.values())
    return among & column.among(taints for taints in sets if barred[taints] == first)


def _taints_on(scene: Scene, place: Place) -> Taints:
    """Return the taints that bar the pod there, but not one that only repeats a cordon."""
    sets = scene.cluster.nodes.taints.values_on(place.nodes)
    found = {taint for taints in sets for taint in taints}
    if not (place.nodes & ~scene.rejected_by(NodeUnschedulable)).any():
        found.discard(CORDON)
    return tuple(sorted(_barring(tuple(found), scene.pod.spec.tolerations), key=spell_taint))


def _say(scene: Scene, place: Place) -> str:
    if not (taints := _taints_on(scene, place)):
        return ""
    what = f"the taint{'s' * (len(taints) > 1)} {listed(map(spell_taint, taints), 2)}"
    clause = f"the pod does not tolerate {what} found on {place.every}"
    for taint in taints[:2]:
        if miss := _attempt(scene, taint, scene.pod.spec.tolerations[: _MOST_PAIRS // 2]):
            if _is_a_slip(scene, miss, taint):
                return f"{clause} (its toleration has {spell_miss(miss, taint)})"
            return f"{clause} ({_difference(miss)})"
    return clause


def _say_redacted(scene: Scene, place: Place) -> str:
    if not (taints := _taints_on(scene, place)):
        return ""
    clause = f"the pod does not tolerate a taint found on {place.every}"
    tolerations = scene.pod.spec.tolerations[: _MOST_PAIRS // 2]
    keys = {each.key for each in tolerations}
    tried = [taint for taint in taints if "" in keys or taint.key in keys][:_MOST_TRIED]
    if misses := [miss for taint in tried if (miss := _attempt(scene, taint, tolerations))]:
        return f"{clause} ({min(map(_difference, misses))})"
    for toleration in tolerations[:_MOST_TRIED]:
        # A bare `gpu` is no vendor's.
        if "/" in toleration.key and (better := correction(toleration.key, well_known.RESOURCES)):
            return f"{clause} (it tolerates {toleration.key}: did you mean {better}?)"
    nodes, own = scene.cluster.nodes, scene.pod.spec.tolerations
    for other in scene.examples(place.nodes)[:_MOST_TRIED]:
        barring = tuple(_barring(nodes.by_row[nodes.rows[other.node_name]].taints, own))
        if not any(_barring(barring, other.spec.tolerations[:_MOST_PAIRS])):
            return f"{clause} (pod {other.name} does)"
    return clause


def _difference(miss: NearMiss) -> str:
    """Say how a toleration differs from a taint, without the taint's side of it."""
    which = f" for {miss.toleration.key}" if miss.toleration.key else ""
    return f"its toleration{which} has another {' and '.join(miss.fields)}"
