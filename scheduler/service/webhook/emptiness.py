"""Could any present node take a pod, if nothing ran there?"""

import copy
import dataclasses

from msgspec.structs import replace

from scheduler.diagnosis.hints import hint
from scheduler.framework.filter import Filter
from scheduler.framework.plugin import Profile
from scheduler.framework.runner import Framework
from scheduler.model.affinity import PodAffinity
from scheduler.model.mounts import ClaimUse, Mounts
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.kinds import CLASSES
from scheduler.plugins.dynamic_resources.plugin import DynamicResources
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.cluster import Cluster
from scheduler.state.nominations import NominationTable
from scheduler.state.pods import PodTable
from scheduler.state.resources import Resource, ResourceTable


def why_never(profile: Profile, cluster: Cluster, pod: Pod) -> str | None:
    """Return None if some empty node could take the pod, or else the redacted hint, or ""."""
    if pod.spec.refusal:
        return pod.spec.refusal
    skipped = {
        p.name for p in profile.plugins if issubclass(p, Filter) and not p.judges_empty_nodes
    }
    if pod.spec.resource_claims and DynamicResources.name not in profile.filters:
        return f"the profile disables {DynamicResources.name}, so its claims get no devices."
    # It stays, with nothing to allocate, so that no node has to count what a DeviceClass serves.
    skipped.discard(DynamicResources.name)
    pod = replace(
        pod,
        uid="",
        extended_claim=None,
        spec=replace(pod.spec, resource_claims=(), extended_requests=()),
    )
    filters = tuple(name for name in profile.filters if name not in skipped)
    framework = Framework(replace(profile, filters=filters, scorers=()), _emptied(cluster))
    # No profile can disable it. A pod that waits for its team's quota may well fit a node.
    framework.filters.remove(framework.teams)
    # The pods that it wants to be near, and its claims, may come in the same `kubectl apply`.
    claims = tuple(use for use in pod.spec.mounts.claims if _has_a_volume(cluster, use))
    pod = replace(pod, spec=replace(pod.spec, pod_affinity=PodAffinity(), mounts=Mounts(claims)))
    if len(framework.filter(pod).rows):
        return None
    if CLASSES in cluster.unlisted and any("/" in name for name, _ in pod.spec.requests.actual):
        return None  # A class may serve it.
    if pod.spec.unevaluated:
        return f"Berth does not evaluate {', '.join(pod.spec.unevaluated)}."
    return hint(framework, pod, redact=True)


def _has_a_volume(cluster: Cluster, use: ClaimUse) -> bool:
    claim = None if use.ephemeral else cluster.table(VolumeTable).claims.get(use.key)
    if claim is None or claim.terminating:
        return False
    return claim.bound and claim.volume_name in cluster.table(VolumeTable).volumes


def _emptied(cluster: Cluster) -> Cluster:
    """Return the cluster with no pods, only to be read, and only until the real one next changes.

    It shares the nodes' columns. A trial would have to take every pod off its node and put it back.
    """
    empty = copy.copy(cluster)
    empty.resources = _Unused(cluster.resources)
    empty.pods, empty.nominations = PodTable(), NominationTable()
    for table in (empty.pods, empty.nominations):
        table.grow(cluster.nodes.size)
    return empty


class _Unused(ResourceTable):
    """A view of the resources in which all that is allocatable is free."""

    def __init__(self, table: ResourceTable) -> None:
        vars(self).update(vars(table))

    def __getitem__(self, name: str) -> Resource:
        resource = super().__getitem__(name)
        return dataclasses.replace(resource, free=resource.allocatable)
