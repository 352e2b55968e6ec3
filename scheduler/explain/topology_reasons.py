"""The reasons that lie in the pods of a node's domain: affinity, spread, and a gang's peers."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from scheduler.diagnosis.blockers import Blocker, terms_forbidding
from scheduler.explain.reason import (
    Reason,
    Rows,
    label_found,
    pods_found,
    pods_with,
    spell_selector,
)
from scheduler.model.node import HOSTNAME
from scheduler.model.pod import Pod
from scheduler.model.selectors import Selector
from scheduler.model.topology import domain_word
from scheduler.model.words import counted, distinct, some_of
from scheduler.plugins.gang_topology import InAnotherDomain, InNoDomain
from scheduler.plugins.inter_pod_affinity import AntiAffinity, ExistingAntiAffinity, UnmetAffinity
from scheduler.plugins.pod_topology_spread import MissingSpreadKey, Skew
from scheduler.state.cluster import Cluster
from scheduler.state.index_keys import PlacedTerm
from scheduler.state.label_index import PodQuery
from scheduler.state.nodes import NodeTable

_MOST_DOMAINS_LISTED = 8


def topology_reasons(cluster: Cluster, pod: Pod, blocker: Blocker) -> Iterator[Reason]:
    """Yield the reasons for a blocker of these kinds, and none for any other."""
    nodes, mask = cluster.nodes, blocker.mask
    match blocker.fact:
        case MissingSpreadKey(key):
            rule = f"topology spread wants a label {key}"
            yield Reason(rule, mask, found=label_found(nodes, key))
        case Skew(constraint) as skew:
            cause = f"topology spread over {constraint.topology_key}"
            rule, counts = (
                f"{cause} has maxSkew {constraint.max_skew}",
                partial(_counts, nodes, pod),
            )
            yield Reason(rule, mask, cause, partial(_skew, skew), partial(counts, skew))
        case UnmetAffinity(query, key, labelled):
            rule = f"pod affinity wants a pod with {_spell(query.selector, key)}"
            if labelled:
                yield Reason(rule, mask, "pod affinity", None, partial(_where, cluster, query, key))
            else:
                yield Reason(rule, mask, "pod affinity", label_found(nodes, key))
        case AntiAffinity(term, query):
            rule = (
                f"pod anti-affinity allows no pod with {_spell(term.selector, term.topology_key)}"
            )
            found = pods_found(cluster, "found", _matching(cluster, query), term.topology_key)
            yield Reason(rule, mask, "pod anti-affinity", found)
        case InNoDomain(""):
            yield Reason("its gang requires a tier that is not among the topologyKeys", None)
        case InNoDomain(key):
            yield Reason(f"its gang wants a label {key}", mask, found=label_found(nodes, key))
        case InAnotherDomain(key, value):
            cause, within = f"outside its gang's {domain_word(key)}", mask & nodes.label(key).filled
            yield Reason(
                f"its gang is kept to {key}={value}", within, cause, label_found(nodes, key)
            )
        case ExistingAntiAffinity():
            terms = terms_forbidding(cluster, pod, nearby=False)
            yield from sorted((_existing(cluster, each) for each in terms), key=lambda r: r.rule)


def _existing(cluster: Cluster, placed: PlacedTerm) -> Reason:
    key = placed.term.topology_key
    rule = f"another pod's anti-affinity allows no pod with {_spell(placed.term.selector, key)}"
    near = cluster.nodes.label(key).pooled(cluster.pods.count_with(placed)) > 0
    found = pods_found(cluster, "repelled by", pods_with(cluster, [placed]), key)
    return Reason(rule, near, "other pods' anti-affinity", found)


def _spell(selector: Selector, key: str) -> str:
    where = "on the node" if key == HOSTNAME else f"in the same {key}"
    return f"{spell_selector(selector)} {where}"


def _where(cluster: Cluster, query: PodQuery, key: str) -> str:
    wanted = spell_selector(query.selector)
    if matching := _matching(cluster, query):
        nodes = filter(None, (cluster.nodes.get(pod.node_name) for pod in matching))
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


def _matching(cluster: Cluster, query: PodQuery) -> list[Pod]:
    return [cluster.pods.at(slot) for slot in cluster.pods.select(query)]


def _skew(skew: Skew, rows: Rows) -> str:
    skews = skew.counts[list(rows)] - skew.most + skew.constraint.max_skew
    return f"the skew would be {skews.min():.0f}{' or more' if skews.max() > skews.min() else ''}"


def _counts(nodes: NodeTable, pod: Pod, skew: Skew) -> str:
    constraint, key = skew.constraint, skew.constraint.topology_key
    domain_of = {
        row: nodes.by_row[row].labels[key] for row in np.flatnonzero(skew.eligible).tolist()
    }
    counts = dict(sorted((domain, int(skew.counts[row])) for row, domain in domain_of.items()))
    sentence = f"Pods with {spell_selector(constraint.selector)} by {key}: {_spell_counts(counts)}."
    if len(counts) < constraint.min_domains:
        return (
            f"{sentence} minDomains is {constraint.min_domains}, and with only "
            f"{counted(len(counts), 'domain')} the skew is measured from 0."
        )
    repelling = nodes.repelling(pod.spec.tolerations)
    usable = {domain for row, domain in domain_of.items() if not repelling[row]}
    fewest = min(counts.values())
    if closed := [name for name, count in counts.items() if count == fewest and name not in usable]:
        return f"{sentence} Taints keep the pod out of {distinct(closed)}, yet the skew counts it."
    return sentence


def _spell_counts(counts: dict[str, int]) -> str:
    if len(counts) <= _MOST_DOMAINS_LISTED:
        return ", ".join(f"{count} in {domain}" for domain, count in counts.items())
    with_count: dict[int, list[str]] = {}
    for domain, count in counts.items():
        with_count.setdefault(count, []).append(domain)
    parts = [f"{count} in {some_of(with_count[count], 2)}" for count in sorted(with_count)]
    return "; ".join(parts if len(parts) <= 4 else [*parts[:2], "...", parts[-1]])
