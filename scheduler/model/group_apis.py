"""The table of the PodGroup APIs whose status a running scheduler keeps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from scheduler.model.group_status import coscheduling, native, volcano
from scheduler.model.group_status.stored import Observation, StoredGroup, decode_stored_group
from scheduler.model.groups import PodGroup
from scheduler.model.kind import Kind
from scheduler.model.kinds import NATIVE_GROUP, POD_GROUP, VOLCANO_GROUP


class GroupApi(NamedTuple):
    """How the PodGroups of one API are watched, and given a status."""

    #: Equal to the engine's kind, but decoded with the status.
    kind: Kind[StoredGroup[Any]]
    status_of: Callable[[StoredGroup[Any], Observation], object]
    #: What takes the patch. Empty for the object itself.
    subresource: str = "status"


def _with_status(kind: Kind[PodGroup], status_type: type[Any]) -> Kind[Any]:
    decode: Any = partial(decode_stored_group, kind.decode, status_type)
    return replace(kind, decode=decode)


#: By API group, which is `GroupKey.api`.
GROUP_APIS = {
    api.kind.group: api
    for api in (
        GroupApi(_with_status(POD_GROUP, coscheduling.GroupStatus), coscheduling.status_of),
        GroupApi(_with_status(VOLCANO_GROUP, volcano.GroupStatus), volcano.status_of, ""),
        GroupApi(_with_status(NATIVE_GROUP, native.GroupStatus), native.status_of),
    )
}
