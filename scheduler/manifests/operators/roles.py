"""One pod template of a custom resource, with its count, and where a kind keeps those."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.manifests.label_keys import REQUIRED
from scheduler.manifests.operators.fields import CannotJudgeError, Fields
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import dig

#: Arbitrary. It bounds the copies that one short document can ask for.
MAX_WORKLOADS = 10_000
TOO_MANY = f"it would make more than {MAX_WORKLOADS:,} workloads"


class Paths(NamedTuple):
    """Where a kind keeps some of its pod templates, and their counts."""

    #: From `spec` to what holds one template. It ends in `[]` for a list, and in `.*` for a map.
    holder: str
    #: The role's name. For a list, the field that has it. In a map, the key is the name.
    name: str = ""
    #: From the holder, as are the rest. Of several with `|` between, the first that is set.
    template: str = "template"
    #: How many pods it runs at once. Empty for `usual`, which also stands for a missing count.
    pods: str = "replicas"
    usual: int = 1
    #: How many workloads there are with that many pods each, if not one.
    copies: str = ""


class Wait(NamedTuple):
    """That a role's pods are created only once those of other roles run."""

    roles: Sequence[str]
    #: The setting that says so, as in `startupPolicy: LeaderReady`.
    setting: str
    #: Whether one of those roles is enough.
    any_one: bool = False
    #: Whether those are all the other roles, and every one of their pods has to run.
    every_pod: bool = False


@dataclass(eq=False)
class Role:
    """A pod template of a resource, which the operator's hook goes on to change."""

    name: str
    holder: Fields
    #: A copy, with only `labels` and `annotations` in its metadata.
    template: Json
    pods: int
    copies: int = 1
    suspended: bool = False
    wait: Wait | None = None

    @property
    def labels(self) -> dict[str, str]:
        """Its pods' labels."""
        labels: dict[str, str] = self.template["metadata"]["labels"]
        return labels

    @property
    def annotations(self) -> dict[str, str]:
        """Its pods' annotations."""
        annotations: dict[str, str] = self.template["metadata"]["annotations"]
        return annotations

    @property
    def spec(self) -> Json:
        """Its pods' spec."""
        spec: Json = self.template["spec"]
        return spec

    @property
    def fields(self) -> Fields:
        """Its pods' spec, to read typed values from."""
        return Fields(self.spec, f"the pod spec in {self.holder.path}")

    def default(self, field: str, value: str) -> None:
        """Set a field of its pods' spec, unless that is set."""
        if value and self.spec.get(field) in (None, ""):
            self.spec[field] = value

    def add_port(self, name: str, number: int) -> None:
        """Add the operator's port where it is a host port, and so allows one pod a node."""
        containers = list(self.fields.each("containers"))
        ports = [port for each in containers for port in each.get("ports", list, [])]
        given = any(dig(p, "name") == name or dig(p, "containerPort") == number for p in ports)
        if self.spec.get("hostNetwork") and not given:
            own = containers[0].get("ports", list, [])
            containers[0].values["ports"] = [*own, {"name": name, "containerPort": number}]

    def keep_exclusive(self, topology_key: str, label: str, on_all: str, **scope: Json) -> None:
        """Keep the pods that share a value of `label` in one domain, and other values out of it.

        `on_all` is another label that all those pods have. The API server refuses a key that is
        in both a selector and its list of keys.
        """
        affinity, added = self.fields.at("affinity"), {}
        for kind, keys in (
            ("podAffinity", "matchLabelKeys"),
            ("podAntiAffinity", "mismatchLabelKeys"),
        ):
            selector = {"matchExpressions": [{"key": on_all, "operator": "Exists"}]}
            term = {"topologyKey": topology_key, "labelSelector": selector, keys: [label], **scope}
            rules = affinity.at(kind)
            added[kind] = rules.values | {REQUIRED: [*rules.get(REQUIRED, list, []), term]}
        self.spec["affinity"] = affinity.values | added


def roles_at(spec: Fields, paths: Paths) -> Iterator[Role]:
    """Yield the roles that one row of paths finds in a resource's spec."""
    for index, (name, holder) in enumerate(_holders(spec, paths)):
        if index == MAX_WORKLOADS:
            raise CannotJudgeError(TOO_MANY)
        choices = paths.template.split("|")
        template = template_at(holder, next(filter(holder.has, choices), choices[-1]))
        pods = holder.count(paths.pods, paths.usual) if paths.pods else paths.usual
        copies = holder.count(paths.copies, 1) if paths.copies else 1
        yield Role(name, holder, template, pods, copies)


def _holders(spec: Fields, paths: Paths) -> Iterator[tuple[str, Fields]]:
    if paths.holder.endswith("[]"):
        for item in spec.each(paths.holder.removesuffix("[]")):
            yield item.text(paths.name), item
    elif paths.holder.endswith(".*"):
        field = paths.holder.removesuffix(".*")
        for key, item in spec.get(field, dict).items():
            yield str(key).lower(), Fields(item, f"{spec.path}.{field}.{str(key)[:80]}")
    else:
        yield paths.name, spec.at(paths.holder)


def template_at(holder: Fields, path: str) -> Json:
    """Return a copy of a pod template, in the form that a `Role` has it."""
    if not holder.get(f"{path}.spec.containers", list):
        holder.refuse(f"{path}.spec.containers", "is empty")
    metadata = {key: holder.strings(f"{path}.metadata.{key}") for key in ("labels", "annotations")}
    return deepcopy(holder.get(path, dict)) | {"metadata": metadata}
