"""The pods that `berth explain` is asked about."""

from typing import NamedTuple

from scheduler.model.pod import Pod
from scheduler.snapshot.objects import Json, Manifest


class Subject(NamedTuple):
    """The pod to be explained, with its manifest and the workload that owns it."""

    #: The Pod as a client would send it to be created. A fix's `podPatch` applies to this.
    manifest: Json
    #: What the scheduler sees of it, after admission.
    pod: Pod
    #: What its author would edit: the topmost controller, or else the Pod itself.
    owner: Manifest
    #: Whether `owner` is in the cluster, as against only in a file that has not been applied.
    applied: bool
    #: How many replicas, none of which exists yet, come before it. A fix changes them too.
    earlier: int = 0


class Batch(NamedTuple):
    """The members of a gang that one workload would create."""

    subject: Subject
    pods: tuple[Pod, ...]
    #: The workload's pods that would be gone by then.
    replaced: tuple[Pod, ...]
