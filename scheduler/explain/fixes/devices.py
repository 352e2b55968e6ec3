"""Misspelt names: of a pod's ResourceClaims and templates, and in them."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from scheduler.diagnosis.devices.errors import missing_claim, missing_template, misspelt_claim
from scheduler.diagnosis.devices.spelling import Speller
from scheduler.diagnosis.devices.unmet import source_of
from scheduler.explain.fixes.change import Change, Cost, items
from scheduler.explain.fixes.context import Candidate
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.facts import CannotAllocate, FailedSelector, MissingClass
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.snapshot.objects import Json
from scheduler.snapshot.view import ClusterView


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield the `corrections` for a pod that lacks devices."""
    if candidate.rejected_for(CannotAllocate, FailedSelector, MissingClass).any():
        yield from corrections(candidate.context.view, candidate.pod)


def corrections(view: ClusterView, pod: Pod) -> Iterator[Change]:
    """Yield changes that correct a name. It does not ask the filters, which may have no answer."""
    table = view.cluster.table(DeviceTable)
    if not pod.spec.resource_claims or view.cluster.unlisted:
        return
    for field, missing in (
        ("resourceClaimName", missing_claim(table, pod)),
        ("resourceClaimTemplateName", missing_template(view.snapshot, pod)),
    ):
        if missing and (meant := missing[1]):
            edit = partial(_rename, field, missing[0], meant)
            yield Change(f"correct the {field} {missing[0]} to {meant}", Cost.TYPO, edit)
    if found := misspelt_claim(table, pod, Speller(table)):
        claim, (what, written, meant) = found
        source, spec = source_of(pod, claim.name), found[1].corrected(claim.spec)
        # A gang's other members have claims from the same template.
        alike = [
            each
            for each in (table.claims.values() if claim.controller_uid else [claim])
            if each.spec == claim.spec and each.namespace == pod.namespace and not each.allocation
        ]
        pods = ", as must any pod that was made with it" if claim.controller_uid else ""
        summary = (
            f"correct the {what} {written} to {meant} in the {source}. "
            f"Its spec is immutable, so if it exists it must be deleted and created again{pods}"
        )
        yield Change(summary, Cost.TYPO, updates=[replace(each, spec=spec) for each in alike])


def _rename(field: str, old: str, new: str, spec: Json) -> None:
    for entry in items(spec, ["resourceClaims"]):
        if entry.get(field) == old:
            entry[field] = new
