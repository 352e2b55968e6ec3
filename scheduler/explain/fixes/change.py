"""One step towards a fix: an edit of the pod's spec, or something done to the cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from scheduler.model.pod import Pod
from scheduler.snapshot.objects import Json
from scheduler.state.trial import Trial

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
    #: A node made to measure cures anything, so it must not hide a pod's own two mistakes.
    INVENT_NODE = 200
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
    STARVE = 1110


@dataclass(frozen=True, slots=True)
class Change:
    #: An order, with no capital and no full stop. It also tells changes apart.
    summary: str
    cost: float
    edit: Edit | None = None
    #: For a change to the cluster: how to try it.
    alter: Callable[[Trial], None] | None = None
    #: A node's name and an edit of the whole Node, if that is all there is to it.
    node_patch: tuple[str, Edit] | None = None
    #: An edit for the check alone, where the change itself cannot be tried.
    assume: Edit | None = None
    #: A running replica that must make way for the changed ones.
    retires: Pod | None = None
    #: What the pod asks for and the cluster lacks, as a sentence to go before the summary.
    lack: str = ""
    #: Whether it drops a field that kept the pod from being tried at all, whatever its cost.
    forces: bool = False

    @property
    def compromise(self) -> bool:
        return self.forces or self.cost >= Cost.COMPROMISE


def items(spec: Json, path: Sequence[str]) -> list[Json]:
    """The list at that path, or an empty one."""
    for key in path[:-1]:
        spec = spec.get(key) or {}
    return spec.get(path[-1]) or []


def appending(path: Sequence[str], item: Json) -> Edit:
    return lambda spec: put(spec, path, [*items(spec, path), item])


def replacing(path: Sequence[str], old: Json, new: Json | None) -> Edit:
    """None removes the item."""

    def edit(spec: Json) -> None:
        if old in (found := items(spec, path)):
            put(spec, path, [x for x in (new if x == old else x for x in found) if x is not None])

    return edit


def in_turn(*edits: Edit) -> Edit:
    """All of the edits, provided that the first finds its target."""

    def edit(spec: Json) -> None:
        before = repr(spec)
        edits[0](spec)
        for other in edits[1:] if repr(spec) != before else ():
            other(spec)

    return edit


def put(spec: Json, path: Sequence[str], value: object) -> None:
    """An empty value removes the field, and any parent that this leaves empty."""
    key, *rest = path
    if rest:
        child = dict(spec.get(key) or {})
        put(child, rest, value)
        value = child
    if value:
        spec[key] = value
    else:
        spec.pop(key, None)
