"""What to change so that a pod is placed, in the forms that a person or a program can apply."""

from collections.abc import Iterable
from typing import NamedTuple

from scheduler.snapshot.objects import Json

_NO_WAY = "No change to the cluster was found that places the pod as it is written."


class Fix(NamedTuple):
    """One way to get a pod placed: a summary, with patches, a command and YAML where they exist."""

    summary: str
    #: A JSON merge patch of `Subject.manifest`. None where the fix lies with the cluster, and
    #: where it would repeat or lose a container's environment or command line.
    pod_patch: Json | None = None
    #: The same change as a JSON patch, which reaches into a list without repeating it.
    pod_json_patch: list[Json] | None = None
    #: One line for a POSIX shell. None where no command is both safe and enough.
    command: str | None = None
    #: The changed fields of the owner as YAML, for those who keep it in a file.
    snippet: str | None = None
    #: Whether it gives up something that the pod's author asked for.
    compromise: bool = False
    #: Where the change belongs, if a tool would undo it in the cluster: a chart or a repository.
    source: str | None = None

    def without_patches(self) -> "Fix":
        """Return a copy with no patches, for where patching one pod would not get it bound."""
        return self._replace(pod_patch=None, pod_json_patch=None)


def compromises_last(fixes: Iterable[Fix], missing: str = "") -> list[Fix]:
    """Return the fixes in order, the first of which is never a compromise.

    Where all are, a statement goes before them. `missing` is what the cluster lacks, as a sentence.
    """
    ordered = sorted(fixes, key=lambda fix: fix.compromise)
    if ordered[0].compromise if ordered else missing:
        ordered.insert(0, Fix(f"{missing} {_NO_WAY}".lstrip()))
    return ordered


def put_first(first: list[Fix], others: list[Fix]) -> list[Fix]:
    """Return both lists of fixes, without the statement that there is no way if `first` has one."""
    rest = (fix for fix in others if not (first and fix.summary == _NO_WAY))
    return sorted([*first, *rest], key=lambda fix: fix.compromise) if first else others
