"""Whether a node can reach a pod's bound volumes, and has or can make those that it lacks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.framework.filter import Rejection
from scheduler.framework.queueing import QueueingHint
from scheduler.framework.reserve import Reserve
from scheduler.model.args import Count, PluginArgs
from scheduler.model.field_path import FieldPath
from scheduler.model.mounts import ClaimUse
from scheduler.model.pod import Pod
from scheduler.plugins.node_resources_fit import ShapePoint
from scheduler.plugins.volumes.base import VolumeFilter, has_claims
from scheduler.plugins.volumes.offers import NO_VOLUME
from scheduler.plugins.volumes.records import (
    CLAIMS,
    VOLUMES,
    Capacity,
    Claim,
    CSIDriver,
    CSINode,
    StorageClass,
    Volume,
)
from scheduler.plugins.volumes.reservation import Choice, VolumeReservation
from scheduler.plugins.volumes.table import StorageChange
from scheduler.state.changes import Change, NodeChange
from scheduler.state.vectors import Indexes, Mask


class VolumeBindingArgs(PluginArgs, frozen=True):
    """The args of VolumeBinding."""

    bind_timeout_seconds: Count = 600
    shape: tuple[ShapePoint, ...] = ()

    def check(self, path: FieldPath) -> None:
        if self.shape:
            (path / "shape").notice("has no effect: Berth does not score storage capacity")


class _Match(NamedTuple):
    claim: Claim
    #: The nodes where an existing volume will do.
    found: Mask
    #: That volume, or else the slot of a free one for each node.
    volume: Volume | Indexes | None


class VolumeBinding(VolumeFilter, Reserve):
    """A filter for the volumes that a node can reach or make, which then binds the claims."""

    Args = VolumeBindingArgs
    points = "preFilter", "filter", "preScore", "score", "reserve", "preBind"
    subject = "volumes"
    patches = CLAIMS, VOLUMES
    reports_every_reason = True

    def pre_filter(self, pod: Pod) -> Rejection | None:
        if not pod.spec.mounts.claims:
            return None
        for use in pod.spec.mounts.claims:
            if problem := self._problem(pod, use):
                return Rejection(problem, None)
        volumes = self.volumes
        if all(c.bound or volumes.waits_for_a_node(c) for c in volumes.claims_of(pod)):
            return None
        return Rejection("pod has unbound immediate PersistentVolumeClaims", None)

    def _problem(self, pod: Pod, use: ClaimUse) -> str | None:
        claim, name = self.volumes.claims.get(use.key), use.key[1]
        if claim is None:
            if not use.ephemeral:
                return f'persistentvolumeclaim "{name}" not found'
            return (
                "waiting for ephemeral volume controller to create "
                f'the persistentvolumeclaim "{name}"'
            )
        if claim.lost:
            return f'{claim} bound to non-existent persistentvolume "{claim.volume_name}"'
        if claim.terminating:
            return f"{claim} is being deleted"
        if use.ephemeral and claim.controller_uid != use.owner:
            return f"PVC {pod.namespace}/{name} was not created for pod {pod} (pod is not owner)"
        if claim.excess and self.volumes.waits_for_a_node(claim):
            return f"{claim} {claim.excess}"
        return None

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if not pod.spec.mounts.claims:
            return
        claims = self.volumes.claims_of(pod)
        if bound := [claim for claim in claims if claim.bound]:
            yield from self._check_bound(bound)
        if matches := self._match(pod):
            yield from self._check_unbound(matches)

    def reserve(self, pod: Pod, node_name: str) -> VolumeReservation | None:
        if not (pod.spec.mounts.claims and (matches := self._match(pod))):
            return None
        volumes, row = self.volumes, self.cluster.nodes.rows[node_name]
        choices = [Choice(claim) for claim in volumes.claims_of(pod) if claim.bound]
        # The filter may have been run without some nomination, which must then give its volume up.
        if self.cluster.nominations.objects and any(
            each.mask is not None and each.mask[row] for each in self._check_unbound(matches)
        ):
            matches = self._match(pod, heed_nominations=False)
        for claim, found, volume in matches:
            if volume is None or not found[row]:
                choices.append(Choice(claim))
            elif isinstance(volume, Volume):
                choices.append(Choice(claim, volume.name))
            else:
                choices.append(Choice(claim, volumes.free.at(int(volume[row])).name))
        return VolumeReservation(self, node_name, choices, self.args.bind_timeout_seconds)

    def reserved_node(self, pod: Pod) -> str:
        provisioning = (claim for claim in self.volumes.claims_of(pod) if not claim.bound)
        return next(filter(None, (claim.selected_node for claim in provisioning)), "")

    def unbound(self, pod: Pod) -> list[tuple[Claim, Mask]]:
        """The claims that wait for a node, each with the nodes where an existing volume will do."""
        return [(m.claim, m.found) for m in self._match(pod)]

    def _check_bound(self, claims: Sequence[Claim]) -> Iterator[Rejection]:
        """A node reports the first claim that fails on it."""
        volumes, passing = self.volumes, self.cluster.nodes.present
        for claim in claims:
            volume = volumes.volumes.get(claim.volume_name)
            if volume is None:
                reason = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
                yield Rejection(reason, passing)
                break
            passing = passing & volumes.reaching(volume)
        yield Rejection("node(s) didn't match PersistentVolume's node affinity", ~passing)

    def _match(self, pod: Pod, *, heed_nominations: bool = True) -> list[_Match]:
        """The claims that wait for a node, in the order in which kube-scheduler weighs them."""
        volumes, nodes = self.volumes, self.cluster.nodes
        waiting = list(filter(volumes.waits_for_a_node, volumes.claims_of(pod)))
        if not waiting:
            return []
        nowhere = np.zeros(nodes.size, np.bool_)
        matches = [_Match(c, nowhere, None) for c in waiting if c.selected_node is not None]
        open_claims = sorted((c for c in waiting if c.selected_node is None), key=lambda c: c.size)
        kept = self.cluster.nominations.objects_kept_from(pod) if heed_nominations else frozenset()
        dealt = volumes.deal(pod, kept)
        for claim in open_claims:
            if volume := volumes.set_aside_for(claim):
                matches.append(_Match(claim, nodes.within(volume.topology), volume))
            else:
                slots = dealt[claim.key]
                matches.append(_Match(claim, slots != NO_VOLUME, slots))
        return matches

    def _check_unbound(self, matches: Sequence[_Match]) -> Iterator[Rejection]:
        """Again a node reports the first claim that fails on it."""
        volumes, nodes = self.volumes, self.cluster.nodes
        passing, full = nodes.present.copy(), np.zeros(nodes.size, np.bool_)
        for claim, _, _ in matches:
            if claim.selected_node is not None:
                passing &= nodes.named([claim.selected_node])
        for claim, found, _ in matches:
            storage_class = volumes.classes[claim.flavor.storage_class]
            passing &= found | nodes.within(storage_class.topology)
            full |= passing & ~found & ~volumes.with_room_for(claim, storage_class)
            passing &= ~full
        reason = "node(s) didn't find available persistent volumes to bind"
        yield Rejection(reason, ~passing & ~full)
        yield Rejection("node(s) did not have enough free storage", full)

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case NodeChange(_, node) if node and change.relabelled:
                return has_claims
            case StorageChange(subject=CSINode() | CSIDriver()):
                return has_claims
            case StorageChange(_, Capacity() as room):
                return self.volumes.with_a_claim(
                    lambda claim: (
                        not claim.volume_name
                        and claim.flavor.storage_class == room.storage_class
                        and claim.size <= room.size
                    ),
                )
            case StorageChange(old, new, subject=Volume() as volume):
                # A volume that is set aside keeps its claim from all others, until it is not.
                named = {each.claim_key for each in (old, new) if isinstance(each, Volume)}
                return self.volumes.with_a_claim(
                    lambda claim: (
                        claim.volume_name == volume.name
                        or claim.key in named
                        or (new is not None and not claim.volume_name and volume.suits(claim))
                    ),
                )
            case StorageChange(subject=Claim() | StorageClass()):
                return self.volumes.users_of(change)
        return None
