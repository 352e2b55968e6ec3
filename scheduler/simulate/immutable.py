"""What to say of a changed Pod or Job, of which the API server lets very little be changed."""

from scheduler.manifests.admission import Admission
from scheduler.simulate.templates import differs, template_of
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Manifest
from scheduler.snapshot.values import containers_of, dig

#: These may be set until a suspended Job starts, and added to while a Pod has gates.
_UNTIL_IT_STARTS = ("nodeSelector", "affinity", "tolerations", "schedulingGates")


def how_replaced(old: Manifest, new: Manifest, admission: Admission, *, whole: bool) -> str:
    """Return the words that follow "exists already, and" for one whose template differs."""
    if differs(old, _without_mutable_changes(old, new), admission, whole=whole):
        return (
            f"an apply would be refused, since a {new.kind}'s "
            f"{'spec' if new.kind == 'Pod' else 'template'} is immutable. "
            "The answer is for deleting it and creating it again"
        )
    return "an apply may change it in place. The answer is for deleting it and creating it again"


def _without_mutable_changes(old: Manifest, new: Manifest) -> Manifest:
    document, before = new.load(), template_of(old)
    after = dig(document, *TEMPLATE_PATHS.get(new.kind, ()))
    was, spec = before["spec"], after["spec"]
    if old.kind == "Pod":
        fields = _UNTIL_IT_STARTS if was.get("schedulingGates") else ("tolerations",)
        for theirs, own in zip(containers_of(was), containers_of(spec), strict=False):
            own["image"] = theirs.get("image", "")
    elif dig(old.load(), "spec", "suspend"):
        fields = _UNTIL_IT_STARTS
    else:
        return new
    others = {key: value for key, value in spec.items() if key not in fields}
    after["spec"] = others | {key: was[key] for key in fields if key in was}
    marks = {key: dig(before, "metadata", key) or {} for key in ("labels", "annotations")}
    after["metadata"] = after.get("metadata", {}) | marks
    return Manifest.of(document, new.source)
