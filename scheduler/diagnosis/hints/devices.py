"""What a hint says of ResourceClaims and devices. kube-scheduler's reasons name no request."""

import numpy as np

from scheduler.diagnosis.devices.errors import missing_claim, misspelt_claim
from scheduler.diagnosis.devices.obstacle import Cause
from scheduler.diagnosis.devices.spelling import Misspelling, Speller
from scheduler.diagnosis.devices.unmet import Unmet, source_of
from scheduler.diagnosis.devices.words import asker, demand, how_near
from scheduler.diagnosis.hints.context import IF_RIGHT, Clause, HintContext, NodeSet, suggesting
from scheduler.diagnosis.taints import spell_taint
from scheduler.model.wire import Taint
from scheduler.plugins.dynamic_resources.claims import Constraint
from scheduler.plugins.dynamic_resources.facts import (
    AllocatedElsewhere,
    FailedSelector,
    MissingClass,
    SearchTooLong,
)
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.snapshot.claim_controller import ungenerated

_WAIT = "Wait for other pods to end."
_ANEW = "A claim or a template must be created anew to change it."
_TAINTED = "Check the request's tolerations, or ask an administrator about the devices."
_FIELDS = {
    Cause.CLASS: "deviceClassName",
    Cause.SELECTOR: "selectors",
    Cause.CAPACITY: "capacity.requests",
    Cause.CONSTRAINT: "constraints",
}


def device_clause(context: HintContext, fact: object, nodes: NodeSet) -> Clause | None:
    """Return the clause for a fact of DynamicResources, or None if there is nothing to add."""
    pod, clause = context.pod, None
    match fact:
        case MissingClass(claim, _, name):
            words = f"{source_of(pod, claim)} names the DeviceClass {name}, which does not exist"
            found = _speller(context).of_class(name)
            remedy = f"Check deviceClassName; {IF_RIGHT} its driver."
            clause = Clause(suggesting(words, found.meant if found else None), remedy)
        case AllocatedElsewhere(claim):
            has = "has devices already" if claim.allocation else "gets devices with another pod"
            words = f"claim {claim.name} {has}, out of reach of {nodes.every}"
            clause = Clause(words, "Check the pod's nodeSelector and affinity, or its claim.")
        case SearchTooLong():
            words = f"the claims allow too many combinations of devices to try on {nodes.every}"
            clause = Clause(words, "Check the claims' requests and constraints.")
        case FailedSelector():
            words = f"a selector cannot be evaluated on {nodes.any}"
            clause = error_clause(context) or Clause(words, "Check the claims' selectors.")
        case Unmet():
            clause = _unmet(context, fact, nodes)
    return clause


def error_clause(context: HintContext) -> Clause | None:
    """Return the clause for a pod whose claims cannot be evaluated, if one adds to its message."""
    pod, table = context.pod, context.cluster.table(DeviceTable)
    if context.cluster.unlisted:
        return None
    for entry in ungenerated(pod):
        name = entry.resource_claim_template_name
        words = (
            f"Kubernetes has made no claim from template {name} yet, as when a ResourceQuota "
            "refuses the claim or the template is missing"
        )
        return Clause(words, "Check the pod's FailedResourceClaimCreation events.")
    if missing := missing_claim(table, pod):
        words = f"namespace {pod.namespace} has no ResourceClaim {missing[0]}"
        remedy = "Check resourceClaimName in spec.resourceClaims, or create the claim."
        return Clause(suggesting(words, missing[1]), remedy)
    if found := misspelt_claim(table, pod, _speller(context)):
        claim, (what, written, meant) = found
        words = f"{source_of(pod, claim.name)} has the {what} {written}"
        return Clause(suggesting(words, meant), _ANEW)
    return None


def _speller(context: HintContext) -> Speller:
    return Speller(context.cluster.table(DeviceTable), redact=context.redact, thorough=False)


def _unmet(context: HintContext, unmet: Unmet, nodes: NodeSet) -> Clause:
    cause, _, request, what = unmet.obstacle
    who, free = asker(context.pod, unmet.claim, request), "" if unmet.lasting else "free "
    remedy = f"Check the claim's {_FIELDS.get(cause, 'requests')}; {IF_RIGHT} such devices."
    if not unmet.claim:
        remedy = f"Check resources.requests; {IF_RIGHT} such devices."
    if cause is Cause.POOL:
        remedy = "If that lasts, ask an administrator about the devices' driver."
    words = f"{who} finds too few {free}devices on {nodes.every}"
    match cause, what:
        case Cause.CLASS, _ if request:
            words = f"no device of class {request.device_class} is offered on {nodes.any}"
        case Cause.SELECTOR, _:
            words = f"selector #{what} of {who} matches too few devices on {nodes.every}"
        case Cause.CAPACITY, _:
            words = f"too few devices have the capacity that {who} asks for on {nodes.every}"
        case Cause.TAINT, Taint() as taint:
            which = "a taint" if context.redact else f"the taint {spell_taint(taint)}"
            words = f"{who} does not tolerate {which} of the devices on {nodes.every}"
            remedy = _TAINTED
        case Cause.POOL, _ if not context.redact:
            words = f"a pool of devices for {who} is incomplete or invalid on {nodes.every}"
        case Cause.CONSTRAINT, Constraint() as constraint:
            words = f"{who} finds too few {free}devices {demand(constraint)} on {nodes.every}"
        case Cause.COUNTER, _ if not context.redact:
            words = f"{who} finds too little of the shared counter {what} on {nodes.every}"
        case Cause.TOGETHER | Cause.UNKNOWN, _:
            words = f"the pod's claims together find too few {free}devices on {nodes.every}"
    if found := _misspelling(context, unmet):
        return Clause(suggesting(words, f"{found.meant}, not {found.written}"), _ANEW)
    if not context.redact and cause not in (Cause.CLASS, Cause.POOL, Cause.UNKNOWN):
        words += f" ({_best(context, unmet, nodes)})"
    return Clause(words, remedy if unmet.lasting else _WAIT)


def _misspelling(context: HintContext, unmet: Unmet) -> Misspelling | None:
    table = context.cluster.table(DeviceTable)
    claim = table.claims.get((context.pod.namespace, unmet.claim))
    spelt = unmet.obstacle.cause in (Cause.SELECTOR, Cause.CAPACITY, Cause.CONSTRAINT)
    return _speller(context).of_claim(claim.spec) if claim and spelt and unmet.lasting else None


def _best(context: HintContext, unmet: Unmet, nodes: NodeSet) -> str:
    """Return how near the best of the nodes comes. Ties fall by name."""
    table, missing = context.cluster.nodes, np.where(nodes.mask, unmet.missing, np.inf)
    name = min(table.by_row[row].name for row in np.flatnonzero(missing == missing.min()).tolist())
    subject = "it" if nodes.every in (f"node {name}", "that node") else name
    return f"{subject} has {how_near(unmet, unmet.tally(table.rows[name]))}"
