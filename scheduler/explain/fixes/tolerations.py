"""Tolerations to add or correct, for the pools of tainted nodes that the pod is meant for."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import msgspec

from scheduler.diagnosis.devices.supply import offered
from scheduler.diagnosis.taints import (
    NearMiss,
    blocking,
    idle,
    names_another_pool,
    near_miss,
    spell_taint,
)
from scheduler.diagnosis.typos import misspelt
from scheduler.explain.fixes.change import Change, Cost, Edit, appending, items, replacing
from scheduler.explain.fixes.context import Candidate
from scheduler.model.migration import BETA_REGION, BETA_ZONE, REGION
from scheduler.model.node import ZONE, Node
from scheduler.model.resources import is_extended
from scheduler.model.selectors import NodeTerm, Requirement, Selector
from scheduler.model.taints import COMPARISONS, Taints, reserves_a_pool, tolerates
from scheduler.model.wire import Taint, Toleration
from scheduler.plugins.inter_pod_affinity import UnmetAffinity
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.taint_toleration import UntoleratedTaint
from scheduler.plugins.volumes.facts import CLAIM_FACTS
from scheduler.snapshot.objects import Json
from scheduler.state.vectors import Mask

_PATH = ("tolerations",)
_MOST_POOLS = 64
#: Every node has these, so to name one is not to ask for a pool, even if only the pool is left.
_GENERAL = {ZONE, REGION, BETA_ZONE, BETA_REGION, "kubernetes.io/os", "kubernetes.io/arch"}


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield, for each pool that the pod is meant for, a change that tolerates its taints."""
    # Or a selector could be bent towards a pool first, and the pool then count as selected.
    if not candidate.keeps_intent:
        return
    repelled, tolerations = candidate.rejected_for(UntoleratedTaint), candidate.pod.spec.tolerations
    pools: dict[tuple[Taint, ...], Node] = {}
    selected = repelled & candidate.cluster.nodes.selected_by(candidate.pod.spec)
    for node in (*candidate.nodes(candidate.nearest(selected)), *candidate.nodes(selected)):
        pools.setdefault(node.taints, node)
    unused = idle(tolerations, candidate.context.taints)
    for taints, node in islice(pools.items(), _MOST_POOLS):
        if taints := tuple(filter(reserves_a_pool, blocking(taints, tolerations))):
            yield from _tolerate(candidate, taints, node, list(unused))


def _tolerate(
    candidate: Candidate, taints: Taints, node: Node, unused: list[Toleration]
) -> Iterator[Change]:
    """Yield one change for all of a pool's taints, if the pod is meant for that pool."""
    words, edits, cost = [], [], 0.0
    for taint in taints:
        miss = near_miss(taint, tuple(unused))
        named = (miss and _names_the_pool(miss, taint)) or _selects_pool(candidate, taint, node)
        if not (named or _needs_pool(candidate, taint, node)):
            return
        # A range may be for other pools too, so it stays, and the pool's toleration joins it.
        if (
            miss
            and not miss.out_of_range
            and (written := _as_written(candidate.spec, miss.toleration))
        ):
            unused.remove(miss.toleration)
            fields = " and ".join(miss.fields)
            edits.append(replacing(_PATH, written, _corrected(candidate, written, miss, taint)))
            # One that names another pool, as `a100` does beside `h100`, was meant for that pool.
            bent = names_another_pool(miss, taint) and not _selects_pool(candidate, taint, node)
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
    pairs = [(written.key, taint.key)]
    if written.operator not in COMPARISONS:
        pairs.append((written.value, taint.value))
    return not miss.out_of_range and all(
        one == other or misspelt(one, other) for one, other in pairs
    )


def _as_written(spec: Json, toleration: Toleration) -> Json | None:
    """Return the toleration in the spec. None if admission added it, or it matches every key."""
    found = (t for t in items(spec, _PATH) if msgspec.convert(t, Toleration) == toleration)
    return next(found, None) if toleration.key else None


def _corrected(candidate: Candidate, written: Json, miss: NearMiss, taint: Taint) -> Json:
    corrected = written | {field: getattr(taint, field) for field in miss.fields}
    record = msgspec.convert(corrected, Toleration)
    if record.operator not in COMPARISONS and any(
        each.value != taint.value and tolerates(record, each) for each in candidate.context.taints
    ):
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


def _selects_pool(candidate: Candidate, taint: Taint, node: Node) -> bool:
    """Whether the pod's selector or affinity names the pool, of which `node` is one."""
    nodes = candidate.cluster.nodes
    pool = nodes.taints.map(lambda taints: any(t.key == taint.key for t in taints or ())) > 0
    for term in _terms(candidate):
        if node.name in (term.only_names or ()):
            return True
        met = [
            r for r in _met_requirements(term, node) if r.key not in _GENERAL or r.key == taint.key
        ]
        if any(_matches_taint(requirement, taint) for requirement in met):
            return True
        if met and not (nodes.matching(Selector(frozenset(met))) & ~pool).any():
            return True
    return False


def _terms(candidate: Candidate) -> Iterator[NodeTerm]:
    spec = candidate.pod.spec
    yield NodeTerm(spec.node_selector)
    yield from spec.node_affinity.required or ()
    yield from (term for _, term in spec.node_affinity.preferred)
    yield from (
        candidate.context.view.framework_for(candidate.pod).plugin(NodeAffinity).added.required
        or ()
    )


def _met_requirements(term: NodeTerm, node: Node) -> Iterator[Requirement]:
    """Yield the term's requirements that this node meets, with `In` narrowed to its value."""
    for requirement in term.labels.requirements:
        value = node.labels.get(requirement.key)
        if value is not None and requirement.operator != "NotIn" and requirement.accepts(value):
            narrowed = Requirement(requirement.key, "In", frozenset([value]))
            yield narrowed if requirement.operator == "In" else requirement


def _matches_taint(requirement: Requirement, taint: Taint) -> bool:
    """Whether it names the taint, and so is the pool's label even if some nodes lack the taint."""
    if requirement.key == taint.key:
        return not (taint.value and requirement.values) or taint.value in requirement.values
    return taint.value not in ("", "true") and taint.value in requirement.values


def _needs_pool(candidate: Candidate, taint: Taint, node: Node) -> bool:
    """Whether only tainted nodes have its devices, volumes or the pods that it must be near."""
    nodes, requested = candidate.cluster.nodes, dict(candidate.pod.spec.requests.actual)
    if taint.key in requested:
        return True
    tolerable = ~nodes.repelling(candidate.pod.spec.tolerations)
    confined: list[Mask] = [
        offered(candidate.cluster, name) > 0
        for name in requested
        if is_extended(name) or name.startswith("hugepages-")
    ]
    confined.append(nodes.present & candidate.with_devices)
    confined.append(nodes.present & ~candidate.rejected_for(*CLAIM_FACTS))
    confined.append(nodes.present & ~candidate.rejected_for(UnmetAffinity))
    row = nodes.rows[node.name]
    return any(
        mask[row] and not (mask & tolerable).any() and (nodes.present & ~mask).any()
        for mask in confined
    )
