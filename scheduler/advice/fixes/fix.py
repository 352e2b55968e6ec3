"""A cure, ready to paste."""

from typing import NamedTuple

from scheduler.advice.snapshot import Json


class Fix(NamedTuple):
    summary: str
    #: A JSON merge patch of `Subject.manifest`. None where the cure lies with the cluster.
    pod_patch: Json | None = None
    #: One line for a POSIX shell. None where no command can do it, as for a file not yet applied.
    command: str | None = None
    #: The changed fields of the owner as YAML, for those who keep it in a file.
    snippet: str | None = None
