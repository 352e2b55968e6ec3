"""The domains that a gang's member shares with its peers, as its terms and a profile mean them."""

from typing import NamedTuple

import numpy as np

from scheduler.framework.gang_args import GangArgs
from scheduler.model.groups import GroupKey, Membership
from scheduler.model.topology import Topology
from scheduler.state.cluster import Cluster
from scheduler.state.column import MISSING
from scheduler.state.vectors import Indexes


class DomainRule(NamedTuple):
    """A rule that some members of one gang run on nodes with one value of a label."""

    #: Empty for a tier that the profile's `topologyKeys` do not have.
    label: str
    required: bool
    #: What the members that it covers have among their `topologies`. None covers the whole gang.
    pod_set: Topology | None = None

    @property
    def exclusive(self) -> bool:
        """Whether no other pod set with such a rule may be in the domain."""
        return self.pod_set is not None and self.pod_set.exclusive

    @property
    def binds_all(self) -> bool:
        """Whether it is required, and of all the members that the gang's `minResources` counts."""
        return self.required and (self.pod_set is None or self.pod_set.whole)

    def peer_counts(self, cluster: Cluster, key: GroupKey) -> Indexes:
        """Return for each domain how many of the members that it covers are staying there."""
        column, slots = cluster.nodes.label(self.label), cluster.groups.staying(key, self.pod_set)
        counts = np.bincount(
            column.domains[cluster.pods.columns.rows[slots]], minlength=column.width
        )
        counts[MISSING] = 0
        return counts

    def peers_domain(self, cluster: Cluster, key: GroupKey) -> int:
        """Return the domain that has most of those members, or `MISSING` if none has any."""
        counts, column = self.peer_counts(cluster, key), cluster.nodes.label(self.label)
        if not (most := counts.max()):
            return MISSING
        # By value among equals, since replicas number the domains differently.
        return min(np.flatnonzero(counts == most).tolist(), key=column.value_of)


def rules_of(cluster: Cluster, args: GangArgs, member: Membership | None) -> list[DomainRule]:
    """Return a member's rules: that of its PodGroup, and then those of its pod set."""
    if member is None:
        return []
    declared, keys = cluster.groups.declared.get(member.key.pod_group), args.topology_keys
    rules = [DomainRule(each.label(keys), each.required, each) for each in member.topologies]
    if declared and (whole := declared.topology):
        rules.insert(0, DomainRule(whole.label(keys), whole.required))
    return rules
