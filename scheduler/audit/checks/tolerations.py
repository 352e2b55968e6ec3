"""Tolerations and selectors that do not go together. A pool needs both."""

from collections.abc import Iterator

from scheduler.audit.conventions import (
    GENERAL_LABELS,
    SYSTEM_CLASSES,
    dedicates,
    is_hard_pool_taint,
    is_provider_label,
)
from scheduler.audit.facts import ClusterFacts, extended_requests
from scheduler.audit.findings import Finding, Id
from scheduler.audit.wording import (
    some,
    spell_selection,
    spell_terms,
    spell_toleration,
    toleration_for,
)
from scheduler.audit.workloads import WorkloadInfo
from scheduler.diagnosis.taints import NearMiss, blocking, near_miss, spell_taint
from scheduler.diagnosis.typos import misspelt
from scheduler.model.node import HOSTNAME
from scheduler.model.selectors import Requirement, Selector
from scheduler.model.taints import Taints, reserves_a_pool, tolerated, tolerates
from scheduler.model.wire import Taint, Toleration
from scheduler.state.vectors import Mask


class TolerationChecks:
    """Compares tolerations with taints and selectors, working out each toleration once."""

    def __init__(self, facts: ClusterFacts) -> None:
        self._facts = facts
        self._pools = [taint for taint in facts.taint_rows if is_hard_pool_taint(taint)]
        self._matches: dict[Toleration, Taints] = {}
        self._misses: dict[Toleration, list[tuple[Taint, NearMiss]]] = {}

    def check(self, workload: WorkloadInfo) -> Iterator[Finding]:
        """Find a near miss of a taint, a selector with no toleration, and the reverse."""
        wanted = self._selected_but_tainted(workload)
        if misses := list(self._near_misses(workload, wanted[0] if wanted else None)):
            yield from misses
        elif wanted:
            yield self._without_toleration(workload, *wanted)
        yield from self._without_selector(workload)

    def _selected_but_tainted(self, workload: WorkloadInfo) -> tuple[Mask, str] | None:
        """Return the nodes that it asks for, if taints keep it off every one, and how it asks."""
        facts, pod = self._facts, workload.pod
        fit = facts.fit(workload)
        if workload.ref.kind == "Pod" and workload.running:
            return None  # It has its node, and will never need another.
        if fit.suitable.any() and not fit.eligible.any():
            asks = [f"selects {spell_selection(pod.spec)}"] * bool(workload.requirements)
            asks += [f"needs {name}" for name in extended_requests(pod)]
            asks += ["claims devices"] * bool(pod.spec.resource_claims)
            narrowed = (fit.suitable != facts.nodes.present).any()
            return (fit.suitable, " and ".join(asks)) if asks and narrowed else None
        for _, term in pod.spec.node_affinity.preferred:
            preferred = facts.nodes.matching_any((term,)) & fit.suitable
            names_a_pool = any(map(_is_particular, term.labels.requirements))
            if names_a_pool and preferred.any() and not (preferred & fit.eligible).any():
                return preferred, f"prefers {spell_terms([term])}"
        return None

    def _without_toleration(self, workload: WorkloadInfo, nodes: Mask, asks: str) -> Finding:
        facts = self._facts
        taints = blocking(facts.taints_on(nodes), facts.fit(workload).tolerations)
        pools = [taint for taint in taints if reserves_a_pool(taint)]
        advice = "Select other nodes: these are kept for the cluster's own components."
        if pools:
            advice = f"Add the toleration {toleration_for(pools[0])}, if it belongs there."
        spelt = some([spell_taint(taint) for taint in pools or taints])
        message = f"{asks}, but does not tolerate {spelt} on {facts.spell_nodes(nodes)}"
        return Finding(Id.SELECTOR_WITHOUT_TOLERATION, workload.ref, message, advice)

    def _near_misses(self, workload: WorkloadInfo, wanted: Mask | None) -> Iterator[Finding]:
        """Find mistyped tolerations. `dedicated=batch` may be for a pool that is empty just now."""
        fit = self._facts.fit(workload)
        for toleration in workload.pod.spec.tolerations:
            for taint, miss in self._nearly_matched_by(toleration):
                rows = self._facts.taint_rows[taint]
                # Wanting its nodes is not enough: a toleration for a100 is none for h100.
                named = any(taint.value in each.values for each in workload.requirements)
                aimed = named and wanted is not None and wanted[rows].any()
                mistyped = fit.suitable[rows].any() and _is_a_typo(taint, miss)
                if (aimed or mistyped) and not tolerated(taint, fit.tolerations):
                    yield Finding(
                        Id.TOLERATION_NEAR_MISS,
                        workload.ref,
                        f"has the toleration {spell_toleration(toleration)}, which differs in "
                        f"{' and '.join(miss.fields)} from the taint {spell_taint(taint)}",
                        f"Change it to {toleration_for(taint)}.",
                    )
                    break

    def _nearly_matched_by(self, toleration: Toleration) -> list[tuple[Taint, NearMiss]]:
        """Return the taints that a toleration nearly matches, or none if it does match one."""
        if toleration not in self._misses:
            idle = toleration.key and not self._matched_by(toleration)
            found = [
                (t, miss) for t in self._pools if idle and (miss := near_miss(t, (toleration,)))
            ]
            self._misses[toleration] = sorted(found, key=lambda each: len(each[1].fields))
        return self._misses[toleration]

    def _matched_by(self, toleration: Toleration) -> Taints:
        if toleration not in self._matches:
            taints = self._facts.taint_rows
            self._matches[toleration] = tuple(t for t in taints if tolerates(toleration, t))
        return self._matches[toleration]

    def _without_selector(self, workload: WorkloadInfo) -> Iterator[Finding]:
        """Find a pool that it tolerates but does not select. Daemons and critical pods may roam."""
        facts, spec = self._facts, workload.pod.spec
        if (
            workload.is_daemon
            or spec.priority_class in SYSTEM_CLASSES
            or spec.pod_affinity.required
        ):
            return
        named = (t for each in spec.tolerations if each.key for t in self._matched_by(each))
        taints = list(filter(dedicates, dict.fromkeys(named)))
        if not taints:
            return
        eligible = facts.fit(workload).eligible & facts.near_volumes(workload.pod)
        pool, outside = eligible & facts.with_taints(taints), eligible & ~facts.dedicated
        if not (pool.any() and outside.any()) or self._is_directed_to(workload, pool):
            return
        label = self._label_of(pool)
        select = f"Add nodeSelector {label}" if label else "Label the pool and select it"
        yield Finding(
            Id.TOLERATION_WITHOUT_SELECTOR,
            workload.ref,
            f"tolerates {some([spell_taint(taint) for taint in taints])}, but nothing sends it "
            f"there: it may as well land on {facts.spell_nodes(outside)}",
            f"{select}, or drop the toleration.",
        )

    def _is_directed_to(self, workload: WorkloadInfo, pool: Mask) -> bool:
        """Return whether it asks for something that the pool has and some ordinary node lacks."""
        facts, nodes = self._facts, self._facts.nodes
        if any((facts.offering(name) & pool).any() for name in extended_requests(workload.pod)):
            return True
        if workload.pod.spec.resource_claims:
            return True
        preferred = [term.labels for _, term in workload.pod.spec.node_affinity.preferred]
        requirements = workload.requirements.union(*(each.requirements for each in preferred))
        ordinary = nodes.present & ~facts.dedicated
        masks = (
            nodes.matching(Selector(frozenset([r]))) for r in requirements if _is_particular(r)
        )
        return any((mask & pool).any() and (ordinary & ~mask).any() for mask in masks)

    def _label_of(self, pool: Mask) -> str | None:
        """Return a label that only the pool's nodes have, preferring one that is not a cloud's."""
        facts = self._facts
        labels = facts.nodes.by_row[int(pool.argmax())].labels
        for key in sorted(labels.keys() - GENERAL_LABELS, key=lambda k: (is_provider_label(k), k)):
            having = facts.nodes.matching(Selector.of_labels({key: labels[key]}))
            exact = having[pool].all() and not (having & ~facts.dedicated).any()
            if exact and key != HOSTNAME:
                return f'{{{key}: "{labels[key]}"}}'
        return None


def _is_particular(requirement: Requirement) -> bool:
    """Return whether it asks for some nodes, as against an OS, a zone, or all but some."""
    return requirement.key not in GENERAL_LABELS and not requirement.accepts(None)


def _is_a_typo(taint: Taint, miss: NearMiss) -> bool:
    toleration = miss.toleration
    if miss.out_of_range or ("key" in miss.fields and not misspelt(toleration.key, taint.key)):
        return False
    same = "value" not in miss.fields or not (toleration.value and taint.value)
    return same or misspelt(toleration.value, taint.value)
