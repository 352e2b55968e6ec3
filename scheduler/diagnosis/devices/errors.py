"""What to add to the error of a pod whose claims cannot be evaluated."""

from scheduler.diagnosis.devices.spelling import Misspelling, Speller
from scheduler.diagnosis.spelling import correction
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.claims import ResourceClaim
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.snapshot.claim_controller import TEMPLATE, ungenerated
from scheduler.snapshot.objects import Ref, Snapshot
from scheduler.state.cluster import Cluster


def open_claims(table: DeviceTable, pod: Pod) -> list[ResourceClaim]:
    """Return those of a pod's claims that exist, and have no devices yet."""
    return [each for each in table.claims_of(pod) if not table.allocation_of(each.key)]


def missing_claim(table: DeviceTable, pod: Pod) -> tuple[str, str | None] | None:
    """Return the name of a pod's claim that does not exist, and the one that it may have meant."""
    for name in filter(None, (each.resource_claim_name for each in pod.spec.resource_claims)):
        if (pod.namespace, name) not in table.claims:
            return name, correction(name, [n for at, n in table.claims if at == pod.namespace])
    return None


def missing_template(snapshot: Snapshot, pod: Pod) -> tuple[str, str | None] | None:
    """Return the same for a template from which the pod still needs a claim."""
    for name in (each.resource_claim_template_name for each in ungenerated(pod)):
        if not snapshot.get(Ref(TEMPLATE, pod.namespace, name)):
            own = [
                each.name for each in snapshot.of_kind(TEMPLATE) if each.namespace == pod.namespace
            ]
            return name, correction(name, own)
    return None


def misspelt_claim(
    table: DeviceTable, pod: Pod, speller: Speller
) -> tuple[ResourceClaim, Misspelling] | None:
    """Return the first of a pod's first few open claims that has a misspelling, with that."""
    for claim in open_claims(table, pod)[:4]:
        if found := speller.of_claim(claim.spec):
            return claim, found
    return None


def advice_on_error(cluster: Cluster, snapshot: Snapshot, pod: Pod) -> str:
    """Return sentences for who may read the whole cluster, or "" if there is nothing to add."""
    table = cluster.table(DeviceTable)
    if cluster.unlisted:
        return ""
    if missing := missing_template(snapshot, pod):
        name, meant = missing
        if why := snapshot.unreadable.get(TEMPLATE):
            return f"Its template {name} may exist, but templates could not be listed ({why})."
        absent = f'Namespace {pod.namespace} has no {TEMPLATE} "{name}".'
        is_claim = (pod.namespace, name) in table.claims
        other = " A ResourceClaim has that name. Did you mean resourceClaimName?"
        return absent + (other if is_claim else f' Did you mean "{meant}"?' if meant else "")
    if missing := missing_claim(table, pod):
        name, meant = missing
        if snapshot.get(Ref(TEMPLATE, pod.namespace, name)):
            return f"A {TEMPLATE} has that name. Did you mean resourceClaimTemplateName?"
        return f'Did you mean "{meant}"?' if meant else ""
    found = misspelt_claim(table, pod, Speller(table))
    return str(found[1]) if found else ""
