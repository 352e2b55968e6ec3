"""Where each convention keeps a gang's name and its minimum, for advice that names the field."""

from typing import NamedTuple

from scheduler.model.conventions import coscheduling, native, volcano
from scheduler.model.groups import GroupKey
from scheduler.model.kinds import POD_GROUPS
from scheduler.model.pod import Pod
from scheduler.snapshot.objects import Manifest, Ref, Snapshot


class Mark(NamedTuple):
    """The field by which a pod names its PodGroup."""

    #: From the top of the pod.
    path: tuple[str, ...]
    value: str

    @property
    def field(self) -> str:
        """The field in words, as in "the label scheduling.x-k8s.io/pod-group"."""
        if self.path[0] == "spec":
            return ".".join(self.path)
        return f"the {self.path[1].removesuffix('s')} {self.path[2]}"

    def __str__(self) -> str:
        return f"{self.path[-1]}={self.value}"


def mark_of(pod: Pod) -> Mark | None:
    """Return the field that names a member's PodGroup, or None if its gang has none."""
    if not (pod.spec.group and (key := pod.spec.group.key).api):
        return None
    if key.api == coscheduling.API and (label := coscheduling.group_label(pod.labels)):
        return Mark(("metadata", "labels", label), key.name)
    return mark_for(key)


def mark_for(key: GroupKey) -> Mark:
    """Return the field by which a pod joins a PodGroup."""
    path = {
        coscheduling.API: ("metadata", "labels", coscheduling.GROUP_LABEL),
        volcano.API: ("metadata", "annotations", volcano.GROUP_ANNOTATION),
        native.API: ("spec", "schedulingGroup", "podGroupName"),
    }[key.api]
    return Mark(path, key.name)


def minimum_path(api: str) -> tuple[str, ...]:
    """Return the path of the minimum in a PodGroup of this API group."""
    return (
        "spec",
        *(("schedulingPolicy", "gang", "minCount") if api == native.API else ("minMember",)),
    )


def stored_group(snapshot: Snapshot, key: GroupKey) -> Manifest | None:
    """Return a gang's PodGroup, if it has one."""
    kind = POD_GROUPS.get(key.api)
    return snapshot.get(Ref(kind.key, key.namespace, key.name)) if kind else None


def why_unread(snapshot: Snapshot, key: GroupKey) -> str:
    """Return why the PodGroups of a gang's API could not be listed, or ""."""
    kind = POD_GROUPS.get(key.api)
    return snapshot.unreadable.get(kind.key, "") if kind else ""
