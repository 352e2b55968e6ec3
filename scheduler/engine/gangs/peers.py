"""Keeping a gang's member near its peers."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from scheduler.engine.gangs.roles import capacity
from scheduler.framework.domain_rules import DomainRule, rules_of
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.column import Column
from scheduler.state.vectors import Indexes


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
    """Return the feasible nodes that are nearest to a member's peers, or else all of them.

    It goes by the member's own rules, and then by the tightest of `topologyKeys` that has a peer.
    """
    cluster, member = framework.cluster, pod.spec.group
    assert member
    preferred = cache(partial(preferred_nodes, framework, pod, evaluation))
    rows: Indexes | None = None
    stated = rules_of(cluster, framework.profile.gang_args, member)
    usual = [DomainRule(key, required=False) for key in topology_keys(framework, [pod])]
    for rule in (*stated, *usual):
        column, peers = cluster.nodes.label(rule.label), rule.peer_counts(cluster, member.key)
        if not column.count or (rule.required and peers.any()):
            continue  # The filters have seen to a required one.
        if rule not in stated and not peers.any():
            continue
        among = preferred() if rows is None else rows
        if most := (near := peers[column.domains[among]]).max():
            rows = among[near == most]
            if rule not in stated:
                break
        elif rule in stated:
            rows = _in_roomiest(framework, pod, column, among)
    return evaluation.rows if rows is None else rows


def _in_roomiest(framework: Framework, pod: Pod, column: Column[str], rows: Indexes) -> Indexes:
    """Return those of these nodes whose domain holds most like the pod, such as its peers."""
    nodes = np.zeros_like(column.filled)
    nodes[rows] = True
    room = column.pooled(capacity(framework, framework.relaxed(pod), nodes))[rows]
    roomiest: Indexes = rows[room == room.max()]
    return roomiest
