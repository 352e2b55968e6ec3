"""The PodGroup that an operator would make, and whether it would, where its flags decide that."""

from collections.abc import Iterable
from typing import NamedTuple

from scheduler.config.load import DEFAULT_NAME
from scheduler.manifests.operators.resource import Resource
from scheduler.manifests.operators.roles import Role
from scheduler.model.conventions import coscheduling, volcano
from scheduler.model.kinds import VOLCANO_GROUP
from scheduler.snapshot.installed import DEFAULT_SCHEDULER
from scheduler.snapshot.objects import Json


class GangChoice(NamedTuple):
    """The convention that an operator's flags are taken to select."""

    #: The `schedulerName` that the flag gives.
    scheduler: str
    #: Whether the resource or the cluster shows a gang, and not only a scheduler that has gangs.
    shown: bool

    @property
    def api_version(self) -> str:
        """That of the PodGroups that an operator writes for this scheduler."""
        is_volcano = self.scheduler == volcano.SCHEDULER_NAME
        return volcano.API_VERSION if is_volcano else coscheduling.API_VERSION


def choose_gang(
    resource: Resource, *, shows_volcano: bool, shows_gang: bool = False
) -> GangChoice | None:
    """Return how the operator is taken to make a gang. None is for no gang, or the templates' own.

    The flags say what the resource has: a field that is only for Volcano, or one for any gang.
    """
    if any(map(_is_marked, resource.roles)):
        return None
    names = [role.fields.text("schedulerName") or DEFAULT_SCHEDULER for role in resource.roles]
    named = next(filter(resource.surroundings.keeps_gangs, names), "")
    if named == volcano.SCHEDULER_NAME or (
        not named and (shows_volcano or _has_precedent(resource))
    ):
        return GangChoice(volcano.SCHEDULER_NAME, shown=True)
    if named or shows_gang:
        return GangChoice(named or DEFAULT_NAME, shown=shows_gang or shows_volcano)
    resource.assumed.append(
        "Nothing in it asks for a gang or names a scheduler that has gangs, so its pods are "
        "judged one by one."
    )
    return None


def _is_marked(role: Role) -> bool:
    marks = role.annotations.get(volcano.GROUP_ANNOTATION), role.spec.get("schedulingGroup")
    return any(marks) or bool(coscheduling.group_label(role.labels))


def _has_precedent(resource: Resource) -> bool:
    """Return whether the cluster has a Volcano PodGroup that a resource of this kind controls."""
    groups = resource.surroundings.cluster.of_kind(VOLCANO_GROUP.key)
    return any((owner := group.controller) and owner.kind == resource.kind for group in groups)


def add_gang(
    resource: Resource, api_version: str, name: str, terms: Json, members: Iterable[Role]
) -> None:
    """Add a PodGroup with those of `terms` that are not empty, and mark its members."""
    spec = {field: value for field, value in terms.items() if value}
    header = {"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": name}}
    resource.pod_groups.append(header | {"spec": spec})
    for role in members:
        if api_version == volcano.API_VERSION:
            role.annotations[volcano.GROUP_ANNOTATION] = name
        else:
            role.labels[coscheduling.GROUP_LABEL] = name
