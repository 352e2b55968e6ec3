"""Tolerations to add or correct, for pools that the pod has a claim to."""

from collections.abc import Iterator
from itertools import islice

import msgspec

from scheduler.advice.fixes.case import Case
from scheduler.advice.fixes.change import Change, Cost, Edit, appending, items, replacing
from scheduler.advice.fixes.pools import is_entitled
from scheduler.advice.likeness import siblings, slips
from scheduler.advice.snapshot import Json
from scheduler.advice.taints import NearMiss, blocking, near_miss, reserves_a_pool, spell_taint
from scheduler.model.node import Node
from scheduler.model.taints import tolerates
from scheduler.model.wire import Taint, Toleration
from scheduler.plugins.taint_toleration import TaintToleration

_PATH = ("tolerations",)
_MOST_POOLS = 64


def propose(case: Case) -> Iterator[Change]:
    # Or a selector could be bent towards a pool first, and the pool then count as selected.
    if not case.as_meant:
        return
    repelled, tolerations = case.rejected_by(TaintToleration.name), case.pod.spec.tolerations
    pools: dict[tuple[Taint, ...], Node] = {}
    selected = repelled & case.cluster.nodes.selected_by(case.pod.spec)
    for node in (*case.nodes(case.nearest(selected)), *case.nodes(repelled)):
        pools.setdefault(node.taints, node)
    for taints, node in islice(pools.items(), _MOST_POOLS):
        if taints := tuple(filter(reserves_a_pool, blocking(taints, tolerations))):
            yield from _tolerate(case, taints, node)


def _tolerate(case: Case, taints: tuple[Taint, ...], node: Node) -> Iterator[Change]:
    """One change for all of a pool's taints, however many it has."""
    # A toleration that serves for some other taint is no mistake, and stays.
    present = case.setting.taints
    idle = [t for t in case.pod.spec.tolerations if not any(tolerates(t, p) for p in present)]
    words, edits, cost = [], [], 0.0
    for taint in taints:
        miss = near_miss(taint, tuple(idle))
        written = _as_written(case.spec, miss.toleration) if miss else None
        if not ((miss and _is_a_slip(miss, taint)) or is_entitled(case, taint, node)):
            return
        if miss and written:
            idle.remove(miss.toleration)
            fields = " and ".join(miss.fields)
            words.append(f"correct the toleration's {fields} to match {spell_taint(taint)}")
            edits.append(replacing(_PATH, written, _corrected(written, miss, taint)))
            cost = max(cost, Cost.TYPO)
        else:
            words.append(f"tolerate the taint {spell_taint(taint)}")
            edits.append(appending(_PATH, _exactly(taint)))
            cost = max(cost, Cost.OMISSION)
    yield Change(" and ".join(words), cost, _all_of(edits))


def _is_a_slip(miss: NearMiss, taint: Taint) -> bool:
    """`team-a` for `team-b` is none: that is someone else's pool."""
    pairs = {"key": (miss.toleration.key, taint.key), "value": (miss.toleration.value, taint.value)}
    return bool(miss.toleration.key) and all(
        slips(*pairs[field]) and not siblings(*pairs[field])
        for field in miss.fields
        if field in pairs
    )


def _as_written(spec: Json, toleration: Toleration) -> Json | None:
    """None for one that admission added, and for a blanket one, which must not be widened."""
    found = (t for t in items(spec, _PATH) if msgspec.convert(t, Toleration) == toleration)
    return next(found, None) if toleration.key else None


def _corrected(written: Json, miss: NearMiss, taint: Taint) -> Json:
    corrected = written | {field: getattr(taint, field) for field in miss.fields}
    if corrected.get("effect") != "NoExecute":
        corrected.pop("tolerationSeconds", None)  # The API server allows it with no other effect.
    return {field: value for field, value in corrected.items() if value != ""}


def _exactly(taint: Taint) -> Json:
    match = {"operator": "Equal", "value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **match, "effect": taint.effect}


def _all_of(edits: list[Edit]) -> Edit:
    def edit(spec: Json) -> None:
        for each in edits:
            each(spec)

    return edit
