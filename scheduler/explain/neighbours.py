"""The particulars of pod affinity and anti-affinity."""

from collections.abc import Iterator, Sequence
from functools import partial

from scheduler.explain.blocker import Blocker, Distance, naming_those_near, prefixed
from scheduler.explain.labels import label_found
from scheduler.explain.words import spell_selector
from scheduler.framework.filter import Filter
from scheduler.model.affinity import AffinityTerm
from scheduler.model.node import HOSTNAME
from scheduler.model.pod import Pod
from scheduler.model.selectors import all_of
from scheduler.model.words import distinct
from scheduler.plugins.inter_pod_affinity import PAST_A_LIMIT
from scheduler.state.cluster import Cluster
from scheduler.state.label_index import PodQuery


def inter_pod_affinity(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    cluster = plugin.cluster
    yield from _lonely(cluster, pod)
    for term in pod.spec.pod_affinity.forbidden:
        query = _query(cluster, [term])
        near = cluster.nodes.label(term.topology_key).pooled(cluster.pods.count(query)) > 0
        foes = naming_those_near(cluster, _matching(cluster, query), term.topology_key)
        rule = f"pod anti-affinity allows no pod with {_spell(term)}"
        yield Blocker("pod anti-affinity", rule, near, found=prefixed("found ", foes))
    yield from sorted(_repelled(cluster, pod), key=lambda blocker: blocker.rule)
    for reason, nodes, *_ in plugin.filter(pod):
        if reason.startswith(PAST_A_LIMIT):
            yield Blocker("other pods' anti-affinity", reason, nodes)


def _repelled(cluster: Cluster, pod: Pod) -> Iterator[Blocker]:
    pods, labels = cluster.pods, cluster.namespaces.labels(pod.namespace)
    for held in pods.anti_affinity_terms.as_written(pod, cluster.nodes.label_keys, nearby=False):
        if held.term.covers(pod.namespace, labels):
            key = held.term.topology_key
            near = cluster.nodes.label(key).pooled(pods.count_with(held)) > 0
            objectors = map(pods.at, pods.mark_with(held).nonzero()[0].tolist())
            found = prefixed("repelled by ", naming_those_near(cluster, objectors, key))
            rule = f"another pod's anti-affinity allows no pod with {_spell(held.term)}"
            yield Blocker("other pods' anti-affinity", rule, near, found=found)


def _lonely(cluster: Cluster, pod: Pod) -> Iterator[Blocker]:
    terms = pod.spec.pod_affinity.required
    if not terms:
        return
    query = _query(cluster, terms)
    columns = {term.topology_key: cluster.nodes.label(term.topology_key) for term in terms}
    near = {key: column.pooled(cluster.pods.count(query)) > 0 for key, column in columns.items()}
    first_of_its_group = query.matches(pod) and not any(mask.any() for mask in near.values())
    for key, column in columns.items():
        rule = f"pod affinity wants a pod with {spell_selector(query.selector)} {_place(key)}"
        blocker = partial(Blocker, "pod affinity", rule)
        yield blocker(~column.filled, Distance.UNSUITED, label_found(cluster.nodes, key))
        if not first_of_its_group:
            whereabouts = partial(_whereabouts, cluster, query, key)
            yield blocker(column.filled & ~near[key], context=whereabouts)


def _whereabouts(cluster: Cluster, query: PodQuery, key: str) -> str:
    wanted = spell_selector(query.selector)
    if company := _matching(cluster, query):
        nodes = filter(None, (cluster.nodes.get(pod.node_name) for pod in company))
        domains = distinct(node.labels[key] for node in nodes if key in node.labels)
        where = f"in {key} {domains}" if domains else f"on no node with a label {key}"
        return f"Pods with {wanted} run {where}."
    scope = "" if query.namespaces is None else f" in namespace {distinct(query.namespaces)}"
    if query.namespaces == frozenset():
        return "No namespace matches the pod affinity's namespaceSelector."
    sentence = f"No running pod{scope} has {wanted}."
    if others := _matching(cluster, PodQuery(query.selector, None)):
        namespaces = distinct(pod.namespace for pod in others)
        return f"{sentence} Such pods run in {namespaces}, where the term does not look."
    return sentence


def _query(cluster: Cluster, terms: Sequence[AffinityTerm]) -> PodQuery:
    searched = [
        found for term in terms if (found := cluster.namespaces.searched_by(term)) is not None
    ]
    namespaces = frozenset.intersection(*searched) if searched else None
    return PodQuery(all_of(term.selector for term in terms), namespaces)


def _matching(cluster: Cluster, query: PodQuery) -> list[Pod]:
    return [cluster.pods.at(slot) for slot in cluster.pods.select(query)]


def _spell(term: AffinityTerm) -> str:
    return f"{spell_selector(term.selector)} {_place(term.topology_key)}"


def _place(key: str) -> str:
    return "on the node" if key == HOSTNAME else f"in the same {key}"
