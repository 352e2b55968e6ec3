"""Getting an assumed pod's claims bound: the patches that it takes, and when they have failed."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from scheduler.framework.reserve import Patch, Reservation, Reserve
from scheduler.model.errors import PluginError
from scheduler.model.record import ObjectKey, key_of
from scheduler.plugins.volumes.records import CLAIMS, VOLUMES, Claim, Volume
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.plugins.volumes.wire_storage import BOUND_BY_CONTROLLER, SELECTED_NODE


class Choice(NamedTuple):
    """What one of a pod's claims gets on its node."""

    claim: Claim
    #: The existing volume that an unbound claim is to get. Without one it is provisioned.
    volume_name: str = ""


class VolumeReservation(Reservation):
    """The volumes that one pod's claims are to get, or the node for which they are provisioned."""

    def __init__(
        self, plugin: Reserve, node_name: str, choices: Sequence[Choice], timeout: float
    ) -> None:
        self.plugin, self.timeout = plugin, timeout
        self.keys = {key for each in choices for key in (key_of(each.claim), _written(each))}
        self._node_name, self._choices = node_name, choices
        self._table = plugin.cluster.table(VolumeTable)
        #: The choices that the watch has shown in effect. If one is missing later, it was undone.
        self._confirmed: set[Choice] = set()

    def edited_records(self) -> Iterator[Claim | Volume]:
        for claim, volume_name in self._choices:
            if volume_name:
                yield replace(self._table.volumes[volume_name], claim_ref=claim.ref)
            elif not claim.bound:
                yield replace(claim, selected_node=self._node_name)

    def observe(self, unconfirmed: Container[ObjectKey]) -> None:
        for choice in self._choices:
            if _written(choice) not in unconfirmed and self._in_effect(choice):
                self._confirmed.add(choice)

    def pre_bind(self) -> list[Patch] | None:
        if not (unbound := self._unbound()):
            return None
        return [
            self._patch_volume(choice, claim)
            if choice.volume_name
            else self._patch_claim(choice, claim)
            for choice, claim in unbound
            if not (claim.volume_name or self._in_effect(choice))
        ]

    def why_late(self, unconfirmed: Container[ObjectKey]) -> str:
        for choice in self._choices:
            if _written(choice) in unconfirmed:
                return f"the API server has not confirmed the write for {choice.claim}"
            if not self._table.claims[choice.claim.key].bound:
                return f"{choice.claim} is still not bound"
        return "a claim is bound to a volume that does not exist"

    def _in_effect(self, choice: Choice) -> bool:
        if choice.volume_name:
            volume = self._table.volumes.get(choice.volume_name)
            return volume is not None and volume.claim_ref == choice.claim.ref
        claim = self._table.claims.get(choice.claim.key)
        return claim is not None and claim.selected_node == self._node_name

    def _unbound(self) -> list[tuple[Choice, Claim]]:
        """Return each choice that is not fulfilled, with its claim as it is now."""
        table, unbound = self._table, []
        for choice in self._choices:
            claim = table.claims.get(choice.claim.key)
            if claim is None or claim.uid != choice.claim.uid or claim.terminating:
                raise PluginError(f"{choice.claim} was deleted")
            if claim.lost:
                raise PluginError(f"{claim} lost its volume")
            volume = table.volumes.get(claim.volume_name) if claim.bound else None
            if volume is None:
                unbound.append((choice, claim))
            elif not table.reaching(volume)[table.nodes.rows[self._node_name]]:
                raise PluginError(f"node {self._node_name} cannot reach {volume} of {claim}")
        return unbound

    def _patch_claim(self, choice: Choice, claim: Claim) -> Patch:
        if claim.selected_node is not None:
            raise PluginError(f"{claim} was given to another node")
        if choice in self._confirmed:  # Taking the annotation away is how a provisioner says so.
            raise PluginError(f"provisioning failed for {claim} on node {self._node_name}")
        body = {"metadata": {"annotations": {SELECTED_NODE: self._node_name}}}
        edited = replace(claim, selected_node=self._node_name)
        where = CLAIMS, claim.namespace, claim.name, claim.resource_version
        return Patch(*where, body, claim, edited, f"a volume for {claim}")

    def _patch_volume(self, choice: Choice, claim: Claim) -> Patch:
        volume, undone = self._table.volumes.get(choice.volume_name), choice in self._confirmed
        if volume is None or undone or not (volume.suits(claim) or volume.is_set_aside_for(claim)):
            raise PluginError(
                f'persistentvolume "{choice.volume_name}" is no longer available for {claim}'
            )
        ref = {"apiVersion": "v1", "kind": CLAIMS.name} | msgspec.to_builtins(claim.ref)
        body: dict[str, object] = {"spec": {"claimRef": ref}}
        # The controller takes back only what a controller bound, and never a user's own choice.
        if ours := volume.bound_by_controller or volume.claim_ref is None:
            body["metadata"] = {"annotations": {BOUND_BY_CONTROLLER: "yes"}}
        edited = replace(volume, claim_ref=claim.ref, bound_by_controller=ours)
        summary = f"{volume} for the claim {claim.namespace}/{claim.name}"
        return Patch(
            VOLUMES, "", volume.name, volume.resource_version, body, volume, edited, summary
        )


def _written(choice: Choice) -> ObjectKey:
    """Return the object that is patched for a choice."""
    return (Volume, choice.volume_name) if choice.volume_name else key_of(choice.claim)
