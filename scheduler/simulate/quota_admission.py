"""The API server's quota check on simulated pods, and on the claims that are made with them."""

from collections.abc import Hashable

from scheduler.manifests.quotas import Quotas
from scheduler.model.pod import Pod
from scheduler.snapshot.claim_controller import CLAIM
from scheduler.snapshot.objects import REVISION_LABELS, Json, Manifest, Ref, Snapshot


class QuotaAdmission:
    """Charges simulated pods and their claims to ResourceQuotas, and releases them."""

    def __init__(self, quotas: Quotas, snapshot: Snapshot) -> None:
        self.quotas, self._snapshot = quotas, snapshot
        #: Claims from templates, which count from when their pod is due to be created.
        self.uncharged: set[Ref] = set()
        #: Deleted pods that no kubelet ends, while their grace period lasts.
        self._terminating: list[Manifest] = []
        #: One replica's refusal holds for the rest, until something is released.
        self._refusals: dict[Hashable, str] = {}
        #: By a pod's UID, the ResourceClaims that were made for it here.
        self._device_claims: dict[str, list[Json]] = {}

    def admit(self, pod: Pod, manifest: Manifest, owner: Ref) -> str:
        """Charge for a new pod and return "", or return why it is not created."""
        # A static pod runs even if its mirror is refused.
        if not self.quotas.exist_in(pod.namespace) or owner.kind == "Node":
            return ""
        for claim in self._claims(pod):
            if claim.ref in self.uncharged:
                if why := self.quotas.create(claim.load()):
                    return why
                self.uncharged.remove(claim.ref)
        replicas = owner, pod.spec, *map(pod.labels.get, REVISION_LABELS)
        if replicas not in self._refusals:
            if not (why := self.quotas.reason(document := manifest.load())):
                self.quotas.charge(document)
                return ""
            self._refusals[replicas] = why
        return self._refusals[replicas]

    def admit_device_claims(self, pod: Pod) -> str:
        """Charge for the ResourceClaims of a pod's templates and return "", or say why not."""
        if not self.quotas.exist_in(pod.namespace) or self._device_claims.get(pod.uid):
            return ""
        self._device_claims[pod.uid], why = self.quotas.create_claims(self._snapshot, pod)
        return why

    def release_device_claims(self, pod: Pod) -> None:
        """Take back the charge for the ResourceClaims that are deleted with a pod."""
        names = [each.resource_claim_name for each in pod.generated_claims]
        names += [pod.extended_claim.resource_claim_name] if pod.extended_claim else []
        found = (self._snapshot.get(Ref(CLAIM, pod.namespace, name)) for name in names)
        for claim in (*self._device_claims.pop(pod.uid, ()), *(c.load() for c in found if c)):
            self.quotas.release(claim)

    def release(self, pod: Pod, manifest: Manifest, *, stays_terminating: bool) -> bool:
        """Take back what a deleted pod was charged. Return whether that may let another in."""
        if not self.quotas.exist_in(pod.namespace):
            return False
        if stays_terminating:
            self._terminating.append(manifest)
            return False
        self.quotas.release(manifest.load())
        self.release_device_claims(pod)
        for claim in self._claims(pod, ephemeral_only=True):
            self.quotas.release(claim.load())
            self.uncharged.add(claim.ref)
        self._refusals.clear()
        return True

    def end_grace_periods(self) -> None:
        """Release the pods that stay Terminating, as the quota controller does in time."""
        while self._terminating:
            self.quotas.release(self._terminating.pop().load(), stays_terminating=True)
        self._refusals.clear()

    def _claims(self, pod: Pod, *, ephemeral_only: bool = False) -> list[Manifest]:
        uses = (use for use in pod.spec.mounts.claims if use.ephemeral or not ephemeral_only)
        found = (self._snapshot.get(Ref("PersistentVolumeClaim", *use.key)) for use in uses)
        return [claim for claim in found if claim]
