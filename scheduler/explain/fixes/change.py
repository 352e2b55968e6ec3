"""One step towards a fix: an edit of the pod's spec, or something done to the cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.snapshot.objects import Json

#: Changes a pod spec in place. It finds its target by content, so that it serves for the pod and
#: for the owner's template alike, and does nothing where the target is missing.
Edit = Callable[[Json], None]


class Cost(IntEnum):
    """How far a change strays from what the author meant. Costs add up; only the order matters."""

    TYPO = 10
    #: Something that was left out, such as a toleration.
    OMISSION = 20
    UNCORDON = 30
    REPAIR = 40
    ADD_NODE = 100
    ADD_DOMAIN = 120
    #: A node made to suit the pod fixes anything, so it must not hide two mistakes in the pod.
    ADD_NODE_KIND = 200
    #: From here on a change gives up something that the author asked for, which costs more than
    #: any number of the changes above.
    COMPROMISE = 1000
    #: A value that no node could ever satisfy gives way to one that some node does.
    SUBSTITUTE = 1060
    #: A rule that no node could ever satisfy goes.
    DROP_IMPOSSIBLE = 1070
    #: A rule that is sound, and only in the way as things stand, gives a little or a lot.
    RELAX = 1080
    DROP = 1090
    CUT_REQUESTS = 1110


@dataclass(frozen=True, slots=True, eq=False)
class Change:
    """One edit of the pod's spec or one change to the cluster, with its cost."""

    #: What to do, with no capital and no full stop. It also tells changes apart.
    summary: str
    cost: float
    edit: Edit | None = None
    #: The nodes and pods that it adds to the cluster, or changes there.
    updates: Sequence[ClusterObject] = ()
    #: A running pod that it stops.
    stops: Pod | None = None
    #: A node's name and an edit of the whole Node, if that is all there is to it.
    node_patch: tuple[str, Edit] | None = None
    #: An edit for the check alone, where the change itself cannot be tried.
    assume: Edit | None = None
    #: A running replica that the rollout must stop before a changed one fits.
    retires: Pod | None = None
    #: What the pod asks for and the cluster lacks, as a sentence to go before the summary.
    missing: str = ""
    #: Whether it drops a field that kept the pod from being tried at all, whatever its cost.
    forces: bool = False

    @property
    def compromise(self) -> bool:
        """Whether it gives up something that the pod's author asked for."""
        return self.forces or self.cost >= Cost.COMPROMISE

    @property
    def alters_cluster(self) -> bool:
        """Whether it adds, changes or stops something other than the pod."""
        return bool(self.updates or self.stops or self.retires)


def items(spec: Json, path: Sequence[str]) -> list[Json]:
    """Return the list at a path in a spec, or an empty one."""
    for key in path[:-1]:
        spec = spec.get(key) or {}
    return spec.get(path[-1]) or []


def appending(path: Sequence[str], item: Json) -> Edit:
    """Return an edit that appends an item to the list at a path."""
    return lambda spec: put(spec, path, [*items(spec, path), item])


def replacing(path: Sequence[str], old: Json, new: Json | None) -> Edit:
    """Return an edit that replaces an item of the list at a path, or with None removes it."""

    def edit(spec: Json) -> None:
        if old in (found := items(spec, path)):
            put(spec, path, [x for x in (new if x == old else x for x in found) if x is not None])

    return edit


def in_turn(*edits: Edit) -> Edit:
    """Return an edit that makes all these edits, provided that the first finds its target."""

    def edit(spec: Json) -> None:
        before = repr(spec)
        edits[0](spec)
        for other in edits[1:] if repr(spec) != before else ():
            other(spec)

    return edit


def put(spec: Json, path: Sequence[str], value: object) -> None:
    """Set the field at a path. An empty value removes it, and any parent that this leaves empty."""
    key, *rest = path
    if rest:
        child = dict(spec.get(key) or {})
        put(child, rest, value)
        value = child
    if value:
        spec[key] = value
    else:
        spec.pop(key, None)
