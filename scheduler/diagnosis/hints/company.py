"""Pod affinity, anti-affinity and topology spread."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from scheduler.diagnosis.hints import remedies
from scheduler.diagnosis.hints.scene import Obstacle, Place, Scene, listed
from scheduler.diagnosis.hints.selection import spell_selector
from scheduler.diagnosis.hints.spelling import key_correction
from scheduler.model.affinity import AffinityTerm, SpreadConstraint
from scheduler.model.selectors import NOTHING, Selector, all_of
from scheduler.plugins.inter_pod_affinity import OBJECTED, InterPodAffinity
from scheduler.plugins.pod_topology_spread import PodTopologySpread
from scheduler.state.index_keys import PlacedTerm
from scheduler.state.label_index import PodQuery
from scheduler.state.vectors import Mask

_NO_TOPOLOGY = 30
# Arbitrary. Each takes a count of all pods.
_MOST_TERMS = 16
_LONELY = "node(s) didn't match pod affinity rules"
_AVOIDING = "node(s) didn't match pod anti-affinity rules"


def with_company(scene: Scene, selected: Mask) -> Mask:
    """Required affinity says where a pod is meant to go, if the pods that it names are there."""
    lonely = dict(scene.rejections(InterPodAffinity)).get(_LONELY)
    return selected if lonely is None or not (selected & ~lonely).any() else selected & ~lonely


def lasting(scene: Scene) -> Iterator[Obstacle]:
    """Nodes that lack a topology key."""
    nodes = scene.cluster.nodes
    for constraint, unlabelled, _ in _spread(scene):
        key = constraint.topology_key if scene.pod.spec.spread or not scene.redact else None
        remedy = remedies.check(remedies.SPREAD) if key else remedies.DEFAULT_SPREAD
        yield Obstacle(unlabelled, partial(_no_key, scene, "spread", key), remedy, _NO_TOPOLOGY)
    if scene.rejections(InterPodAffinity):
        for term in scene.pod.spec.pod_affinity.required:
            say = partial(_no_key, scene, "affinity", term.topology_key)
            remedy = remedies.check(remedies.POD_AFFINITY)
            yield Obstacle(~nodes.label(term.topology_key).filled, say, remedy, _NO_TOPOLOGY)


def passing(scene: Scene) -> Iterator[Obstacle]:
    for constraint, _, skewed in _spread(scene):
        remedy = remedies.SKEW if scene.pod.spec.spread else remedies.DEFAULT_SPREAD
        yield Obstacle(skewed, partial(_skewed, scene, constraint), remedy)
    rejected = dict(scene.rejections(InterPodAffinity))
    if _LONELY in rejected:
        yield Obstacle(rejected[_LONELY], partial(_lonely, scene), remedies.NO_COMPANY)
    if _AVOIDING in rejected:
        for term in scene.pod.spec.pod_affinity.forbidden[:_MOST_TERMS]:
            foes = PodQuery(term.selector, scene.cluster.namespaces.searched_by(term))
            near = scene.cluster.nodes.label(term.topology_key).pooled(
                scene.cluster.pods.count(foes)
            )
            yield Obstacle(near > 0, partial(_avoiding, scene, term), remedies.AVOIDING)
    if OBJECTED in rejected:
        yield Obstacle(rejected[OBJECTED], partial(_avoided, scene), remedies.AVOIDED)


def _spread(scene: Scene) -> Iterator[tuple[SpreadConstraint, Mask, Mask]]:
    """The plugin gives two rejections for each hard constraint: no such label, and skew."""
    constraints = scene.pod.spec.spread or scene.framework.plugin(PodTopologySpread).defaults
    masks = [nodes for _, nodes in scene.rejections(PodTopologySpread)]
    return zip((c for c in constraints if c.hard), masks[::2], masks[1::2], strict=False)


def _no_key(scene: Scene, rule: str, key: str | None, place: Place) -> str:
    if key is None:
        return f"the scheduler's default spread needs a label that is missing on {place.every}"
    if key in scene.cluster.nodes.label_keys:
        return f"the topologyKey of the pod's {rule}, {key}, is missing on {place.every}"
    better = key_correction(scene, key)
    clause = f"no node has the label {key}, the topologyKey of the pod's {rule}"
    return f"{clause} (did you mean {better}?)" if better else clause


def _skewed(scene: Scene, constraint: SpreadConstraint, place: Place) -> str:
    own, key = scene.pod.spec.spread, constraint.topology_key
    if not own:
        over = "" if scene.redact else f" over {key}"
        return f"the scheduler's default spread{over} would exceed its maxSkew on {place.every}"
    rule = f"the pod's spread over {key}"
    honoring = [replace(c, honor_taints=True) for c in own]
    if _fits_with(scene, honoring):
        return f"{rule} counts tainted nodes that it cannot use, as nodeTaintsPolicy is not Honor"
    if _fits_with(scene, [replace(c, honor_node_affinity=True) for c in own]):
        return f"{rule} counts nodes that it does not select, as nodeAffinityPolicy is not Honor"
    if _fits_with(scene, [replace(c, min_domains=1) if c == constraint else c for c in own]):
        return f"{rule} has minDomains {constraint.min_domains}, and there are fewer domains"
    return f"{rule} would exceed maxSkew {constraint.max_skew} on {place.every}"


def _fits_with(scene: Scene, spread: Sequence[SpreadConstraint]) -> bool:
    spec = replace(scene.pod.spec, spread=tuple(spread))
    if spec == scene.pod.spec:
        return False
    return bool(len(scene.framework.filter(replace(scene.pod, spec=spec)).rows))


def _pods(selector: Selector) -> str:
    return f"pods with {spell_selector(selector)}" if selector.requirements else "other pods"


def _lonely(scene: Scene, place: Place) -> str:
    pod, terms = scene.pod, scene.pod.spec.pod_affinity.required
    if any(term.selector == NOTHING for term in terms):
        return "a term of the pod's affinity has no labelSelector, so it matches no pod"
    selector, keys = all_of(t.selector for t in terms), listed({t.topology_key for t in terms})
    clause = f"the pod's affinity needs {_pods(selector)}"
    home = frozenset([pod.namespace])
    at_home = all(t.namespaces == home and t.namespace_selector == NOTHING for t in terms)
    if at_home and not scene.cluster.pods.count(_at_home(scene, selector)).any():
        return f"{clause}, and none is on a node in namespace {pod.namespace}"
    return f"{clause} in the same {keys}, which does not hold on {place.any}"


def _avoiding(scene: Scene, term: AffinityTerm, place: Place) -> str:
    pod, key, foe = scene.pod, term.topology_key, ""
    if term.covers(pod.namespace, scene.cluster.namespaces.labels(pod.namespace)):
        foes = scene.cluster.pods.select(_at_home(scene, term.selector))
        foe = scene.neighbour(foes, _same_domain(scene, key, place.nodes))
    example = f" (such as {foe})" if foe else ""
    return (
        f"the pod's anti-affinity to {_pods(term.selector)}{example} in the same {key} "
        f"rules out {place.every}"
    )


def _avoided(scene: Scene, place: Place) -> str:
    """The rule is another pod's, so it is described only if that pod is in the same namespace."""
    pod, pods = scene.pod, scene.cluster.pods
    labels = scene.cluster.namespaces.labels(pod.namespace)

    def objection(held: PlacedTerm) -> tuple[str, str]:
        key, holders = held.term.topology_key, pods.select_with(held, pod.namespace)
        return scene.neighbour(holders, _same_domain(scene, key, place.nodes)), key

    found = (
        objection(held)
        for held in pods.anti_affinity_terms.as_written(
            pod, scene.cluster.nodes.label_keys, nearby=True
        )
        if held.term.covers(pod.namespace, labels)
    )
    name, key = min((each for each in found if each[0]), default=("", ""))
    if not name:
        return f"other pods' anti-affinity to the pod's labels rules out {place.every}"
    return (
        f"other pods' anti-affinity rules out {place.every} "
        f"(pod {name} allows no pod with these labels in its {key})"
    )


def _at_home(scene: Scene, selector: Selector) -> PodQuery:
    return PodQuery(selector, frozenset([scene.pod.namespace]))


def _same_domain(scene: Scene, key: str, nodes: Mask) -> Mask:
    return scene.cluster.nodes.label(key).pooled(nodes.astype(float)) > 0
