"""The volume controller and a provisioner that never fails."""

from collections.abc import Iterable

from msgspec.structs import replace

from scheduler.engine.engine import Engine
from scheduler.engine.instructions import PreBind
from scheduler.manifests.volume_controller import bound, given_at_once, promised_to, provisioned
from scheduler.model.node import HOSTNAME, ZONE, Node
from scheduler.model.pod import Pod
from scheduler.model.selectors import ANYWHERE, Selector, Topology
from scheduler.plugins.volumes.records import Attachment, Capacity, Claim, Volume
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.snapshot.objects import Ref, Snapshot


class VolumeController:
    """Binds claims in the engine's state, to existing volumes or to newly provisioned ones."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._table = engine, engine.cluster.table(VolumeTable)
        self._attachments: dict[tuple[str, str], Attachment] = {}
        #: The classes whose capacity is reported node by node.
        self._node_local: set[str] = set()

    def notice(self, record: object) -> None:
        """Take note of a VolumeAttachment or a CSIStorageCapacity of the cluster."""
        if isinstance(record, Attachment):
            self._attachments[record.volume_name, record.node_name] = record
        elif isinstance(record, Capacity):
            keys = {r.key for selector in record.topology for r in selector.requirements}
            if keys and not any(key.endswith(("zone", "region")) for key in keys):
                self._node_local.add(record.storage_class)

    def bind_first_claims(self, cluster: Snapshot) -> None:
        """Bind the claims that there are at the start. `cluster` is as it was without the files.

        A provisioner that has had both a claim and its class, and made no volume, makes none here.
        """
        for claim in list(self._table.claims.values()):
            storage_class = Ref("StorageClass", "", claim.attributes.storage_class)
            tried = all(map(cluster.get, (Ref("PersistentVolumeClaim", *claim.key), storage_class)))
            volume = given_at_once(self._table, claim)
            if volume and (not tried or volume.name in self._table.volumes):
                self._bind(claim, volume)

    def bind_at_once(self, claims: Iterable[Claim]) -> None:
        """Bind those of the claims that do not wait for a pod."""
        for claim in claims:
            if volume := given_at_once(self._table, claim):
                self._bind(claim, volume)

    def fulfil(self, order: PreBind) -> None:
        """Bind the claims of a pod whose node is chosen, as the engine has recorded them."""
        node = self._engine.cluster.nodes.get(order.then.node_name)
        for claim in self._table.claims_of(order.then.pod):
            if claim.bound:
                continue
            volume = promised_to(self._table, claim)
            if volume := volume or provisioned(self._table, claim, self._topology(claim, node)):
                self._bind(claim, volume)

    def renew_ephemeral(self, pod: Pod) -> None:
        """Make the claims of a pod's generic ephemeral volumes anew, as each pod has its own."""
        for use in pod.spec.mounts.claims:
            claim = self._table.claims.get(use.key)
            if claim and use.ephemeral and claim.controller_uid not in (None, use.owner):
                claim = replace(claim, uid=f"{pod.uid}/{claim.name}", controller_uid=use.owner)
                claim = replace(claim, volume_name="", bound=False, selected_node=None)
                self._engine.update(claim)
                self.bind_at_once([claim])

    def detach(self, pod: Pod) -> None:
        """Delete the VolumeAttachments of a pod that has gone."""
        for claim in self._table.claims_of(pod):
            if attachment := self._attachments.pop((claim.volume_name, pod.node_name), None):
                self._engine.delete(attachment)

    def _bind(self, claim: Claim, volume: Volume) -> None:
        for record in bound(claim, volume):
            self._engine.update(record)

    def _topology(self, claim: Claim, node: Node | None) -> Topology | None:
        """Guess a new volume's nodes. A disk is mostly zonal, and a shared file system is not."""
        storage_class = self._table.classes.get(claim.attributes.storage_class)
        if not (node and storage_class) or "ReadWriteMany" in claim.attributes.access_modes:
            return None
        local = storage_class.name in self._node_local or "local" in storage_class.provisioner
        key = HOSTNAME if local else ZONE
        return (Selector.of_labels({key: node.labels[key]}),) if key in node.labels else ANYWHERE
