"""The cluster with no pods and every node in service, to try whether a gang could ever fit."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from scheduler.audit.facts import ClusterFacts
from scheduler.framework.runner import Framework
from scheduler.model.groups import PodGroup
from scheduler.model.mounts import NO_MOUNTS
from scheduler.model.pod import Pod
from scheduler.model.taints import marks_a_condition
from scheduler.plugins.dynamic_resources.kinds import CLASSES, SLICES, TAINT_RULES
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.snapshot.claim_controller import deallocated
from scheduler.snapshot.gang_decisions import GangDecider, GangDecision
from scheduler.snapshot.view import record_of
from scheduler.state.cluster import Cluster
from scheduler.state.trial import Trial


class EmptiedCluster:
    """Decides on gangs in a copy of the cluster without its pods, which is built on first use."""

    def __init__(self, facts: ClusterFacts) -> None:
        self._facts, self._policy = facts, facts.view.policy
        self._frameworks: dict[str, Framework] = {}

    def decide(self, members: Sequence[Pod], terms: PodGroup) -> GangDecision:
        """Return the decision on a gang under these terms, as if all its members were new."""
        pods = [self._with_open_claims(_as_new(pod)) for pod in members]
        jobs = self._facts.cluster.groups.progress.jobs
        with Trial(self._cluster) as trial:
            # The rules about domains and tasks are read from the cluster, and followers from Jobs.
            owners = {pod.spec.group.owner for pod in pods if pod.spec.group}
            for record in filter(None, (terms, *map(jobs.get, owners))):
                trial.update(record)
            return GangDecider(self._cluster, self._framework_for).decide(pods, terms)

    def _with_open_claims(self, pod: Pod) -> Pod:
        """Return a member whose ResourceClaims are in the emptied cluster, with no devices."""
        pod = self._facts.view.with_claims(pod)
        for claim in self._facts.cluster.table(DeviceTable).claims_of(pod):
            self._cluster.update(deallocated(claim))
        return replace(pod, extended_claim=None)

    @cached_property
    def _cluster(self) -> Cluster:
        cluster = self._policy.configuration.new_cluster(lambda: self._facts.now)
        cluster.unlisted = self._facts.cluster.unlisted
        for kind in ("Namespace", CLASSES.name, SLICES.name, TAINT_RULES.name):
            for manifest in self._facts.view.snapshot.of_kind(kind):
                cluster.update(record_of(manifest))
        for node in self._facts.nodes.by_row.values():
            lasting = tuple(taint for taint in node.taints if not marks_a_condition(taint))
            cluster.update(replace(node, taints=lasting, unschedulable=False))
        return cluster

    def _framework_for(self, pod: Pod) -> Framework:
        name = pod.spec.scheduler_name
        if name not in self._frameworks:
            self._frameworks[name] = Framework(self._policy.profile_for(name), self._cluster)
        return self._frameworks[name]


def _as_new(pod: Pod) -> Pod:
    """Return a member with no node, and with no need of a volume or a pod that is not its like."""
    rules = pod.spec.pod_affinity
    own = tuple(term for term in rules.required if term.selector.matches(pod.labels))
    spec = replace(pod.spec, gates=(), mounts=NO_MOUNTS, pod_affinity=replace(rules, required=own))
    return replace(pod, spec=spec, node_name="", nominated_node="", scheduled_condition=None)
