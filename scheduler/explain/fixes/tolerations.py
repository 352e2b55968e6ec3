"""Tolerations to add or correct, for the pools of tainted nodes that the pod is meant for."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import msgspec

from scheduler.diagnosis.taints import (
    NearMiss,
    blocking,
    idle,
    names_another_pool,
    near_miss,
    spell_taint,
)
from scheduler.diagnosis.typos import misspelt
from scheduler.explain.fixes.case import Case
from scheduler.explain.fixes.change import Change, Cost, Edit, appending, items, replacing
from scheduler.explain.fixes.pools import is_entitled, selects
from scheduler.model.node import Node
from scheduler.model.taints import Taints, reserves_a_pool, tolerates
from scheduler.model.wire import Taint, Toleration
from scheduler.plugins.taint_toleration import UntoleratedTaint
from scheduler.snapshot.objects import Json

_PATH = ("tolerations",)
_MOST_POOLS = 64


def propose(case: Case) -> Iterator[Change]:
    """Yield, for each pool that the pod is meant for, a change that tolerates its taints."""
    # Or a selector could be bent towards a pool first, and the pool then count as selected.
    if not case.as_meant:
        return
    repelled, tolerations = case.rejected_for(UntoleratedTaint), case.pod.spec.tolerations
    pools: dict[tuple[Taint, ...], Node] = {}
    selected = repelled & case.cluster.nodes.selected_by(case.pod.spec)
    for node in (*case.nodes(case.nearest(selected)), *case.nodes(selected)):
        pools.setdefault(node.taints, node)
    unused = idle(tolerations, case.setting.taints)
    for taints, node in islice(pools.items(), _MOST_POOLS):
        if taints := tuple(filter(reserves_a_pool, blocking(taints, tolerations))):
            yield from _tolerate(case, taints, node, list(unused))


def _tolerate(case: Case, taints: Taints, node: Node, unused: list[Toleration]) -> Iterator[Change]:
    """Yield one change for all of a pool's taints, if the pod is meant for that pool."""
    words, edits, cost = [], [], 0.0
    for taint in taints:
        miss = near_miss(taint, tuple(unused))
        if not ((miss and _names_the_pool(miss, taint)) or is_entitled(case, taint, node)):
            return
        if miss and (written := _as_written(case.spec, miss.toleration)):
            unused.remove(miss.toleration)
            fields = " and ".join(miss.fields)
            edits.append(replacing(_PATH, written, _corrected(case, written, miss, taint)))
            # One that names another pool, as `a100` does beside `h100`, was meant for that pool.
            bent = names_another_pool(miss, taint) and not selects(case, taint, node)
            cost = max(cost, Cost.SUBSTITUTE if bent else Cost.TYPO)
            verb = "change" if bent else "correct"
            words.append(f"{verb} the toleration's {fields} to match {spell_taint(taint)}")
        else:
            words.append(f"tolerate the taint {spell_taint(taint)}")
            edits.append(appending(_PATH, _exactly(taint)))
            cost = max(cost, Cost.OMISSION)
    yield Change(" and ".join(words), cost, partial(_apply_all, edits))


def _names_the_pool(miss: NearMiss, taint: Taint) -> bool:
    """Whether it has the taint's key and value, but for their spelling."""
    written = miss.toleration
    pairs = (written.key, taint.key), (written.value, taint.value)
    return all(one == other or misspelt(one, other) for one, other in pairs)


def _as_written(spec: Json, toleration: Toleration) -> Json | None:
    """Return the toleration in the spec. None if admission added it, or it matches every key."""
    found = (t for t in items(spec, _PATH) if msgspec.convert(t, Toleration) == toleration)
    return next(found, None) if toleration.key else None


def _corrected(case: Case, written: Json, miss: NearMiss, taint: Taint) -> Json:
    corrected = written | {field: getattr(taint, field) for field in miss.fields}
    record = msgspec.convert(corrected, Toleration)
    if any(each.value != taint.value and tolerates(record, each) for each in case.setting.taints):
        corrected |= _exactly(taint)  # Or `Exists` would open other pools with the same key.
    if corrected.get("effect") != "NoExecute":
        corrected.pop("tolerationSeconds", None)  # The API server allows it with no other effect.
    return {field: value for field, value in corrected.items() if value != ""}


def _exactly(taint: Taint) -> Json:
    match = {"operator": "Equal", "value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **match, "effect": taint.effect}


def _apply_all(edits: list[Edit], spec: Json) -> None:
    for edit in edits:
        edit(spec)
