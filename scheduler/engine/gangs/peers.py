"""Keeping a gang's member near its peers."""

from collections.abc import Sequence

import numpy as np

from scheduler.framework.evaluation import Evaluation
from scheduler.framework.runner import Framework
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster
from scheduler.state.column import MISSING
from scheduler.state.vectors import Indexes


def peer_rows(cluster: Cluster, key: GroupKey) -> Indexes:
    """Return the node row of each of a gang's placed members that is staying."""
    return cluster.pods.columns.rows[cluster.groups.staying(key)]


def topology_keys(framework: Framework, members: Sequence[Pod]) -> list[str]:
    """Return the profile's topology keys, less those over which some member asks to be spread."""
    apart = {c.topology_key for pod in members for c in pod.spec.spread}
    for affinity in (pod.spec.pod_affinity for pod in members):
        apart |= {term.topology_key for term in affinity.forbidden}
        apart |= {term.topology_key for weight, term in affinity.preferred if weight < 0}
    keys = framework.profile.gang_args.topology_keys
    # To be spread over zones rules out one rack too, but not the other way round.
    return list(keys[max((i + 1 for i, key in enumerate(keys) if key in apart), default=0) :])


def preferred_nodes(framework: Framework, pod: Pod, evaluation: Evaluation) -> Indexes:
    """Return the feasible nodes that best meet the pod's own preferences."""
    scored = Evaluation(evaluation.nodes, evaluation.rejections, evaluation.rows)
    framework.score(pod, scored)
    stated = np.zeros(len(scored.rows))
    for scorer in (each for each in framework.scorers if each.preference):
        stated += scored.scores.get(scorer.name, 0)
    best: Indexes = scored.rows[stated == stated.max(initial=0)]
    return best


def near_peers(framework: Framework, pod: Pod, evaluation: Evaluation) -> Indexes:
    """Return the feasible nodes in the tightest domain that has a peer, or else all of them."""
    cluster = framework.cluster
    if pod.spec.group and len(peers := peer_rows(cluster, pod.spec.group.key)):
        columns = map(cluster.nodes.label, topology_keys(framework, [pod]))
        preferred = None
        for column in (column for column in columns if column.filled.any()):
            if preferred is None:
                preferred = preferred_nodes(framework, pod, evaluation)
            peer_counts = np.bincount(column.domains[peers], minlength=column.width)
            peer_counts[MISSING] = 0
            if most := (near := peer_counts[column.domains[preferred]]).max():
                rows: Indexes = preferred[near == most]
                return rows
    return evaluation.rows
