"""The particulars of topology spread."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np

from scheduler.explain.blocker import Blocker, Distance, Rows
from scheduler.explain.labels import label_found
from scheduler.explain.words import spell_selector
from scheduler.framework.filter import Filter
from scheduler.model.pod import Pod
from scheduler.model.words import counted, distinct, some_of
from scheduler.plugins.pod_topology_spread import PodTopologySpread, Tally
from scheduler.state.nodes import NodeTable

_MOST_DOMAINS_LISTED = 8


def pod_topology_spread(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    nodes = plugin.cluster.nodes
    for tally in cast("PodTopologySpread", plugin).tallies(pod):
        key, constraint = tally.constraint.topology_key, tally.constraint
        rule = f"topology spread wants a label {key}"
        unlabelled = ~nodes.label(key).filled
        yield Blocker(rule, rule, unlabelled, Distance.UNSUITED, label_found(nodes, key))
        cause = f"topology spread over {key}"
        yield Blocker(
            cause,
            f"{cause} has maxSkew {constraint.max_skew}",
            tally.counts > tally.most,
            found=partial(_skew, tally),
            context=partial(_counts, nodes, pod, tally),
        )


def _skew(tally: Tally, rows: Rows) -> str:
    skews = tally.counts[list(rows)] - tally.most + tally.constraint.max_skew
    return f"the skew would be {skews.min():.0f}{' or more' if skews.max() > skews.min() else ''}"


def _counts(nodes: NodeTable, pod: Pod, tally: Tally) -> str:
    constraint, key = tally.constraint, tally.constraint.topology_key
    domain_of = {
        row: nodes.by_row[row].labels[key] for row in np.flatnonzero(tally.eligible).tolist()
    }
    counts = dict(sorted((domain, int(tally.counts[row])) for row, domain in domain_of.items()))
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
