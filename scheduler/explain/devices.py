"""The devices that a pod would get or give back, and what its claims wait for."""

from collections.abc import Iterable
from typing import NamedTuple

from scheduler.diagnosis.devices.unmet import source_of
from scheduler.diagnosis.devices.words import amount
from scheduler.diagnosis.holds import Hold
from scheduler.explain.fixes.fix import Fix
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.runner import Framework
from scheduler.manifests.quotas import NO_CLAIM, quotas_of
from scheduler.model.pod import Pod
from scheduler.model.words import distinct
from scheduler.plugins.dynamic_resources.claims import AssumedClaim, ResourceClaim, Result
from scheduler.plugins.dynamic_resources.plugin import DynamicResources
from scheduler.plugins.dynamic_resources.table import DeviceTable, claim_names
from scheduler.snapshot.claim_controller import claims_to_create
from scheduler.snapshot.objects import Json, Ref
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import ClusterView

RAISE_THE_QUOTA = "Have the ResourceQuota raised, or meet its terms."
_ASK_THE_CONTROLLER = (
    "If that lasts, see the pod's FailedResourceClaimCreation events, and whether "
    "kube-controller-manager runs."
)


class Grant(NamedTuple):
    """One device, or a share of one, for a pod on a node."""

    node_name: str
    #: As `source_of` gives it.
    source: str
    result: Result

    @property
    def asker(self) -> str:
        """Whom it is for."""
        named = not self.source.startswith("the ")
        return f"request {self.result.request} of {self.source}" if named else self.source

    @property
    def device(self) -> str:
        """Its name, with what a share of it consumes."""
        amounts = (f"{amount(n)} of {name.rpartition('/')[2]}" for name, n in self.result.consumed)
        share = ", ".join(amounts)
        return self.result.device.name + (share and f" ({share})")

    def as_json(self) -> Json:
        """Return its entry of `devices` in `-o json`."""
        driver, pool, device = self.result.device
        where = {"node": self.node_name, "for": self.source, "request": self.result.request}
        return where | {"driver": driver, "pool": pool, "device": device}


def grants(framework: Framework, pod: Pod, node_name: str) -> list[Grant]:
    """Return the devices that a pod would get on a node that passed the filters."""
    if DynamicResources.name not in framework.profile.filters:
        return []
    reservation = framework.plugin(DynamicResources).reserve(pod, node_name)
    own = {name for _, name, _ in claim_names(pod)}
    return [
        Grant(node_name, source_of(pod, hold.claim[1] if hold.claim[1] in own else ""), result)
        for hold in (reservation.held_records() if reservation else ())
        if isinstance(hold, AssumedClaim)
        for result in hold.allocation.results
    ]


def given_back(framework: Framework, pod: Pod, evaluation: Evaluation) -> list[ResourceClaim]:
    """Return the claims that the scheduler deallocates, to try again, when the pod fits nowhere."""
    if len(evaluation.rows) or not framework.cluster.table(DeviceTable).concerns(pod):
        return []
    return [
        patch.stored
        for release in framework.releases(pod, evaluation.diagnosis.plugins)
        for patch in (release.patches if release.may_help else ())
        if isinstance(patch.stored, ResourceClaim)
        and isinstance(patch.edited, ResourceClaim)
        and patch.edited.deallocating
    ]


def claim_hold(view: ClusterView, pod: Pod) -> Hold | None:
    """Return why a Pending pod of the cluster still lacks a claim from a template, if it does."""
    snapshot, ref = view.snapshot, Ref("Pod", pod.namespace, pod.name)
    stored = snapshot.get(ref) if pod.spec.resource_claims and not view.cluster.unlisted else None
    document = stored.load() if stored else {}
    if dig(document, "metadata", "uid") != pod.uid or dig(document, "spec", "nodeName"):
        return None
    if not (lacking := next(claims_to_create(snapshot, pod), None)):
        return None
    if why := quotas_of(view).claims_refusal(snapshot, pod):
        return Hold("OverQuota", why)
    if ref in snapshot.by_hand:  # Nobody writes out what controllers add.
        return None
    reason = f"Kubernetes' claim controller has not created its claim from template {lacking[0]}"
    return Hold("Error", reason)


def claim_fixes(holds: Iterable[Hold]) -> list[Fix]:
    """Return what to do about any `claim_hold` among these."""
    own = (each for each in holds if each.verdict == "Error" or NO_CLAIM in each.reason)
    return [Fix(_ASK_THE_CONTROLLER if h.verdict == "Error" else RAISE_THE_QUOTA) for h in own][:1]


def awaited_devices(table: DeviceTable, pod: Pod) -> str:
    """Return what a pod with reserved devices needs of their driver, to follow "waiting for"."""
    unmet = [
        (result.device, name)
        for claim in (*table.claims_of(pod), *table.extended_claims(pod.uid))
        if claim.allocation and claim.is_reserved_for(pod.uid)
        for result in claim.allocation.results
        for name in result.binding_conditions
        if (result.device, result.share_id, name) not in claim.true_conditions
    ]
    if not unmet:
        return ""
    devices, names = distinct((str(each) for each, _ in unmet), 2), {name for _, name in unmet}
    conditions = (
        f"condition {min(names)} is" if len(names) == 1 else f"conditions {distinct(names)} are"
    )
    return f"the driver to make {devices} ready: the binding {conditions} not True yet"
