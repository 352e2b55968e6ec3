"""A custom resource while it is being expanded, and the other objects that it may refer to."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha1
from typing import NamedTuple

from scheduler.manifests.operators.fields import Fields
from scheduler.manifests.operators.roles import Role
from scheduler.snapshot.installed import DEFAULT_SCHEDULER
from scheduler.snapshot.objects import Json, Snapshot
from scheduler.snapshot.values import dig

_CLUSTER_WIDE = "ClusterTrainingRuntime"
_REFERRED_TO = ("PodGroup", "TrainingRuntime", _CLUSTER_WIDE)


def _is_not_the_default(scheduler_name: str) -> bool:
    return scheduler_name != DEFAULT_SCHEDULER


@dataclass
class Surroundings:
    """The cluster that the files are applied to."""

    cluster: Snapshot = field(default_factory=Snapshot)
    #: Its objects of kinds that Berth does not read. Only files give any.
    others: Iterable[Json] = ()
    #: Returns whether the scheduler of a name is taken to start a gang whole or not at all.
    keeps_gangs: Callable[[str], bool] = _is_not_the_default


class Referents:
    """The PodGroups and training runtimes among some unchecked objects. The last one counts."""

    def __init__(self, documents: Iterable[Json], namespace: str) -> None:
        self._found: dict[tuple[str, ...], Json] = {}
        for each in (each for each in documents if each["kind"] in _REFERRED_TO):
            group = str(each.get("apiVersion")).rpartition("/")[0]
            own, name = dig(each, "metadata", "namespace"), dig(each, "metadata", "name")
            scope = "" if each["kind"] == _CLUSTER_WIDE else own or namespace
            self._found[group, each["kind"], str(scope), str(name)] = each

    def find(self, group: str, kind: str, namespace: str, name: str) -> Json | None:
        """Return an object, or None. The namespace of a cluster-scoped kind is ignored."""
        return self._found.get((group, kind, "" if kind == _CLUSTER_WIDE else namespace, name))


@dataclass
class Resource:
    """An operator's resource. The table gives it its roles, and the operator's hook the rest."""

    kind: str
    namespace: str
    name: str
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Fields
    surroundings: Surroundings
    referents: Referents
    roles: list[Role] = field(default_factory=list)
    #: The PodGroups that its operator would make, with no more metadata than a name.
    pod_groups: list[Json] = field(default_factory=list)
    #: A sentence for each thing that is assumed, since only the operator's own flags decide it.
    assumed: list[str] = field(default_factory=list)


class Workload(NamedTuple):
    """A built-in workload that has some of a resource's pods."""

    kind: str
    name: str
    spec: Json
    #: Whether no such object would exist, since the operator makes the pods itself.
    stands_in: bool = False
    #: Whether its pods are created only once all the resource's others run.
    comes_last: bool = False


def one_job_a_role(resource: Resource) -> Iterator[Workload]:
    """Yield a Job for the pods of each role, which the operator makes itself."""
    for role in resource.roles:
        if role.spec.get("restartPolicy") != "OnFailure":
            role.spec["restartPolicy"] = "Never"
        counts = {"parallelism": role.pods, "completions": role.pods}
        name = re.sub("[^a-z0-9.]", "-", f"{resource.name}-{role.name}".lower())
        spec = counts | {"suspend": role.suspended, "template": role.template}
        last = bool(role.wait and role.wait.every_pod)
        yield Workload("Job", name, spec, stands_in=True, comes_last=last)


def key_of(namespace: str, name: str) -> str:
    """Return the hash by which JobSet and LeaderWorkerSet label the pods of one Job or group."""
    return sha1(f"{namespace}/{name}".encode(errors="replace"), usedforsecurity=False).hexdigest()
