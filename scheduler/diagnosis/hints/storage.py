"""What a hint says of claims and volumes. kube-scheduler's reasons seldom say which claim."""

from collections.abc import Collection

from scheduler.diagnosis.hints.context import (
    IF_RIGHT,
    Clause,
    HintContext,
    NodeSet,
    listed,
    suggesting,
)
from scheduler.diagnosis.spelling import correction
from scheduler.model.amounts import spell_amount
from scheduler.model.mounts import ClaimUse
from scheduler.model.selectors import NOTHING
from scheduler.model.words import spell_requirement
from scheduler.plugins.volumes.facts import (
    AttachLimit,
    ClaimInUse,
    DiskInUse,
    MissingClaim,
    MissingDriver,
    NoVolume,
    UnboundClaim,
    UnreachableVolume,
    UnusableClaim,
)
from scheduler.plugins.volumes.records import Claim
from scheduler.plugins.volumes.table import VolumeTable

_UNREACHABLE = (
    "Check the pod's nodeSelector and affinity, or ask an administrator about the volume."
)
_UNBOUND = "Check the claim's spec and its events."
_IN_USE = "Check spec.volumes, or wait for the other pod to end."


def storage_clause(context: HintContext, fact: object, nodes: NodeSet) -> Clause | None:
    """Return the clause for a volume filter's fact, or None if there is nothing to add."""
    namespace, clause = context.pod.namespace, None
    match fact:
        case MissingClaim(ClaimUse((_, name), None)):
            better = correction(name, [claim.name for claim in _own_claims(context)])
            if better or context.redact:
                words = suggesting(f"namespace {namespace} has no claim {name}", better)
                clause = Clause(words, "Check claimName in spec.volumes, or create the claim.")
        case UnboundClaim(claim):
            clause = Clause(_unbound(context, claim), _UNBOUND)
        case UnusableClaim(claim, "lost") if not claim.lost:
            clause = Clause(f"the volume of claim {claim.name} does not exist", _UNBOUND)
        case UnreachableVolume(claim, volume, label):
            words = f"the volume of claim {claim.name} cannot be mounted on {nodes.any}"
            needs = volume.topology[0] if len(volume.topology) == 1 else NOTHING
            if needs.requirements and needs != NOTHING and not (context.redact or label):
                words += f" (it needs {listed(map(spell_requirement, needs.requirements))})"
            clause = Clause(words, _UNREACHABLE)
        case NoVolume(claim, problem):
            size = spell_amount("storage", claim.size)
            which = f"claim {claim.name} ({size}, StorageClass {claim.attributes.storage_class})"
            words = f"{which} cannot get a volume on {nodes.any}"
            if problem == "no capacity":
                words = f"there is not enough storage for {which} on {nodes.any}"
            clause = Clause(words, f"Check the claim's spec; {IF_RIGHT} a volume.")
        case ClaimInUse(use):
            users = context.cluster.pods.select_with(use, namespace)
            user = context.oldest_pod(users, context.cluster.nodes.present)
            who = f"pod {user}" if user else "another pod"
            clause = Clause(f"claim {use.key[1]} is ReadWriteOncePod, and {who} uses it", _IN_USE)
        case DiskInUse():
            clause = Clause(f"a disk that the pod mounts is in use on {nodes.every}", _IN_USE)
        case MissingDriver(driver):
            words = f"the CSI driver {driver} is missing on {nodes.every}"
            clause = Clause(words, "Wait for the driver to start, or ask an administrator.")
        case AttachLimit():
            words = f"the pod's volumes would exceed the attach limit on {nodes.every}"
            clause = Clause(words, "Check spec.volumes, or wait for other pods to end.")
    return clause


def _own_claims(context: HintContext) -> list[Claim]:
    claims = context.cluster.table(VolumeTable).claims.values()
    return [claim for claim in claims if claim.namespace == context.pod.namespace]


def _unbound(context: HintContext, claim: Claim) -> str:
    """Return why a claim is unbound. Its own events say too whether its StorageClass exists."""
    words, name = f"claim {claim.name} is not bound", claim.attributes.storage_class
    known: Collection[str] = context.cluster.table(VolumeTable).classes
    if claim.volume_name:
        return f"{words} to the volume that it names, {claim.volume_name}"
    if not name:
        return f"{words}, and has no storageClassName to provision a volume with"
    if name in known:
        words += f": StorageClass {name} has yet to provide a volume"
        return words if context.redact else f"{words}; see the claim's events"
    if context.redact:
        known = {each.attributes.storage_class for each in _own_claims(context) if each.bound}
    words += f", and its StorageClass {name} does not exist"
    return suggesting(words, correction(name, known))
