"""Whether a pod has any business in a reserved pool: it selects the pool, or needs it."""

from collections.abc import Iterator

from scheduler.explain.fixes.case import Case
from scheduler.model.migration import BETA_REGION, BETA_ZONE, REGION
from scheduler.model.node import ZONE, Node
from scheduler.model.resources import is_extended
from scheduler.model.selectors import NodeTerm, Requirement, Selector
from scheduler.model.wire import Taint
from scheduler.plugins.inter_pod_affinity import UnmetAffinity
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.volumes.facts import CLAIM_FACTS
from scheduler.state.vectors import Mask

#: Every node has these, so to name one is not to ask for a pool, even if only the pool is left.
_GENERAL = {ZONE, REGION, BETA_ZONE, BETA_REGION, "kubernetes.io/os", "kubernetes.io/arch"}


def is_entitled(case: Case, taint: Taint, node: Node) -> bool:
    """`node` is one of the pool's."""
    return selects(case, taint, node) or _needs(case, taint, node)


def selects(case: Case, taint: Taint, node: Node) -> bool:
    """Whether the pod's selector or affinity names the pool, of which `node` is one."""
    nodes = case.cluster.nodes
    pool = nodes.taints.map(lambda taints: any(t.key == taint.key for t in taints or ())) > 0
    for term in _terms(case):
        if node.name in (term.only_names or ()):
            return True
        met = [r for r in _wishes(term, node) if r.key not in _GENERAL or r.key == taint.key]
        if any(_names(requirement, taint) for requirement in met):
            return True
        if met and not (nodes.matching(Selector(frozenset(met))) & ~pool).any():
            return True
    return False


def _terms(case: Case) -> Iterator[NodeTerm]:
    spec = case.pod.spec
    yield NodeTerm(spec.node_selector)
    yield from spec.node_affinity.required or ()
    yield from (term for _, term in spec.node_affinity.preferred)
    yield from case.setting.view.framework_for(case.pod).plugin(NodeAffinity).added.required or ()


def _wishes(term: NodeTerm, node: Node) -> Iterator[Requirement]:
    """What the term asks for that this node has, with a choice of values narrowed to its own."""
    for requirement in term.labels.requirements:
        value = node.labels.get(requirement.key)
        if value is not None and requirement.operator != "NotIn" and requirement.accepts(value):
            narrowed = Requirement(requirement.key, "In", frozenset([value]))
            yield narrowed if requirement.operator == "In" else requirement


def _names(requirement: Requirement, taint: Taint) -> bool:
    """Then it is the pool's label, even if some of its nodes lack the taint."""
    if requirement.key == taint.key:
        return not (taint.value and requirement.values) or taint.value in requirement.values
    return taint.value not in ("", "true") and taint.value in requirement.values


def _needs(case: Case, taint: Taint, node: Node) -> bool:
    """Only tainted nodes have its devices, volumes or companions. To be large is not to need."""
    nodes, requested = case.cluster.nodes, dict(case.pod.spec.requests.actual)
    if taint.key in requested:
        return True
    tolerable = ~nodes.repelling(case.pod.spec.tolerations)
    confined: list[Mask] = [
        case.cluster.resources[name].allocatable > 0
        for name in requested
        if is_extended(name) or name.startswith("hugepages-")
    ]
    confined.append(nodes.present & ~case.rejected_for(*CLAIM_FACTS))
    confined.append(nodes.present & ~case.rejected_for(UnmetAffinity))
    row = nodes.rows[node.name]
    return any(
        mask[row] and not (mask & tolerable).any() and (nodes.present & ~mask).any()
        for mask in confined
    )
