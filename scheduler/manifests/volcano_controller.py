"""The gang that Volcano's controller makes of a built-in workload that gives a minimum."""

from scheduler.model.conventions import coscheduling, volcano
from scheduler.model.conventions.volcano import MIN_MEMBER_ANNOTATION
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Manifest, Snapshot
from scheduler.snapshot.values import dig, mentioned


def as_a_gang(workload: Manifest, cluster: Snapshot, warnings: list[str]) -> Manifest:
    """Return a new workload of `volcano` with its own minimum on its pod template too.

    That gives the same gang as the controller's PodGroup. A workload that is in the cluster is
    left as it is, or it would seem to have a new template.
    """
    path = TEMPLATE_PATHS.get(workload.kind)
    if not (path and mentioned([workload], MIN_MEMBER_ANNOTATION)):
        return workload
    if workload.controller or cluster.get(workload.ref):
        return workload
    document = workload.load()
    # The controller reads the pods' owner, which for a CronJob is made from its `jobTemplate`.
    minimum = dig(document, *path[:-2], "metadata", "annotations", MIN_MEMBER_ANNOTATION)
    template = dig(document, *path)
    names_volcano = dig(template, "spec", "schedulerName") == volcano.SCHEDULER_NAME
    if minimum in (None, "", "1") or not names_volcano or _is_in_a_gang(template):
        return workload
    metadata = template["metadata"] = template.get("metadata") or {}
    metadata["annotations"] = (metadata.get("annotations") or {}) | {MIN_MEMBER_ANNOTATION: minimum}
    warnings.append(
        f"{workload.ref} is judged as the gang that Volcano's controller makes of its annotation "
        f"{MIN_MEMBER_ANNOTATION}. That needs the controller to run, or else the annotation on the "
        "pod template."
    )
    return Manifest.of(document, workload.source)


def asks_for_volcanos_gang(template: Json) -> bool:
    """Return whether a pod template has one of Volcano's annotations for a gang."""
    keys = volcano.GROUP_ANNOTATION, MIN_MEMBER_ANNOTATION
    return any(dig(template, "metadata", "annotations", key) for key in keys)


def _is_in_a_gang(template: Json) -> bool:
    label = coscheduling.group_label(dig(template, "metadata", "labels") or {})
    return bool(label or dig(template, "spec", "schedulingGroup")) or asks_for_volcanos_gang(
        template
    )
