"""Whether applying a workload changes its pod template, and whether the API server allows that."""

from contextlib import suppress

from scheduler.manifests.admission import Admission
from scheduler.manifests.requirements import containers_peak
from scheduler.manifests.workloads import template_of
from scheduler.model.quantity import parse_milli
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Manifest, Snapshot
from scheduler.snapshot.values import containers_of, dig, is_unpruned
from scheduler.snapshot.view import pod_of

#: Fields of a container that have no default, so that leaving one out is a change too.
_WITHOUT_DEFAULT = ("env", "envFrom", "command", "args")
TAKEN_AS_CHANGED = (
    "is taken to have a new template, since a snapshot cannot show a change to env, command or "
    "annotations"
)
#: These may be set until a suspended Job starts, and added to while a Pod has gates.
_UNTIL_IT_STARTS = ("nodeSelector", "affinity", "tolerations", "schedulingGates")


def may_hide_a_change(workload: Manifest) -> bool:
    """Return whether it has fields that a snapshot lacks, and whose change would replace pods."""
    template = template_of(workload)
    containers = containers_of(template.get("spec") or {})
    private = any(each.get(field) for each in containers for field in _WITHOUT_DEFAULT)
    if not (private or dig(template, "metadata", "annotations")):
        return False
    on_delete = dig(workload.load(), "spec", "updateStrategy", "type") == "OnDelete"
    return workload.kind in ("Deployment", "StatefulSet", "DaemonSet") and not on_delete


def is_whole(workload: Manifest, snapshot: Snapshot) -> bool:
    """Return whether its template has all its fields, unlike one that `berth snapshot` pruned."""
    defaulted = is_unpruned(template_of(workload).get("spec") or {})
    return workload.kind != "Pod" and (defaulted or workload.ref in snapshot.by_hand)


def differs(old: Manifest, new: Manifest, admission: Admission, *, whole: bool) -> bool:
    """Return whether the templates differ: unless `old` is `whole`, in what scheduling reads."""
    before, after = template_of(old), template_of(new)
    if whole and _is_edited(before, after):
        return True
    if old.kind == "Pod":
        after["spec"] = _with_priority_of(before["spec"], after["spec"])
    one, other = (_admitted(each, new, admission) for each in (before, after))
    was, now = pod_of(one), pod_of(other)
    return (
        # The API server adds labels to a Job's template.
        (was.labels != now.labels and old.kind != "Job")
        or was.spec != now.spec
        or now.node_name not in ("", was.node_name)
        or containers_peak(one["spec"], "limits") != containers_peak(other["spec"], "limits")
    )


def _admitted(template: Json, workload: Manifest, admission: Admission) -> Json:
    labels = dig(template, "metadata", "labels") or {}
    metadata = {"name": workload.name, "namespace": workload.namespace, "labels": labels}
    return admission.adopt({"metadata": metadata, "spec": template.get("spec")}, str(workload))


def _with_priority_of(old: Json, new: Json) -> Json:
    """Return a bare pod's new spec with its old priority, whatever became of the class."""
    if old.get("priorityClassName", "") != new.get("priorityClassName", ""):
        return new
    return {key: old[key] for key in ("priority", "preemptionPolicy") if key in old} | new


def _is_edited(stored: Json, given: Json) -> bool:
    pairs = zip(*(containers_of(each.get("spec") or {}) for each in (stored, given)), strict=False)
    dropped = any(old.get(f) and not new.get(f) for old, new in pairs for f in _WITHOUT_DEFAULT)
    return dropped or not _is_stored_as(stored, given)


def _is_stored_as(stored: object, given: object) -> bool:
    """Return whether `stored` is `given` as an API server keeps it: defaulted, nothing empty."""
    if given is None:
        return True
    if stored is None:
        return not _has_content(given)
    if isinstance(stored, dict) and isinstance(given, dict):
        return all(_is_stored_as(stored.get(key), value) for key, value in given.items())
    if isinstance(stored, list) and isinstance(given, list):
        return len(stored) == len(given) and all(map(_is_stored_as, stored, given))
    with suppress(ValueError):
        return stored == given or parse_milli(str(stored)) == parse_milli(str(given))
    return False


def _has_content(value: object) -> bool:
    return any(map(_has_content, value.values())) if isinstance(value, dict) else bool(value)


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
