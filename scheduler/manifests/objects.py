"""Finding the objects in a file's documents, and checking each."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from scheduler.manifests.catalog import API_VERSIONS, CLUSTER_SCOPED, KIND_NAMES, OTHER_KINDS
from scheduler.manifests.device_objects import convert, device_problems, is_older_version
from scheduler.manifests.field_checks import Strictness, check_fields, spell_path
from scheduler.manifests.pod_groups import gang_problems
from scheduler.manifests.queues import drop_nulls, queue_problems
from scheduler.manifests.requirements import default_exact_limits
from scheduler.manifests.validation import object_problems
from scheduler.manifests.warnings import object_warnings
from scheduler.model.conventions import native
from scheduler.model.field_path import FieldPath, quoted
from scheduler.model.plain import MAX_DEPTH, TOO_DEEP, Repeated
from scheduler.model.suggest import did_you_mean
from scheduler.plugins.quota.queues import QUEUES
from scheduler.plugins.registry import kind_key
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Ref, kind_of
from scheduler.snapshot.values import dig, generated_name, was_stored

_LIST_FIELDS = ("apiVersion", "kind", "metadata", "items")
_TWICE = 'is given twice{}; is a "---" missing between two objects?'


def objects_in(documents: list[Any], source: str) -> Iterator[tuple[Json, str, bool]]:
    """Yield each object, unchecked, with words that locate it, and whether its kind is read."""
    for number, document in enumerate(documents, start=1):
        where = f"{source}: document {number}" if len(documents) > 1 else source
        for found, place in _objects(document, where, {}, 0):
            yield found, place, _is_kept(found, found["kind"], place)


def without_repeats(document: Json) -> tuple[Json, list[str]]:
    """Return the object with each repeated key's last value, as kubectl does, and their paths."""
    paths: list[str] = []

    def last(value: Any, *steps: str | int) -> Any:
        if type(value) is Repeated:
            paths.append(spell_path(steps) + value.where)
            value = value.last
        if type(value) is dict:
            return {key: last(item, *steps, key) for key, item in value.items()}
        if type(value) is list:
            return [last(item, *steps, index) for index, item in enumerate(value)]
        return value

    try:
        # Many times quicker than a look at each value.
        msgspec.json.encode(document)
    except (TypeError, ValueError):
        document = last(document)
    return document, paths


def _objects(value: Any, where: str, implied: Json, depth: int) -> Iterator[tuple[Json, str]]:
    if depth > MAX_DEPTH:
        FieldPath(where.partition(": items")[0]).refuse(TOO_DEEP)
    if type(value) is msgspec.Raw:
        value = _unpacked(value, where)
    if value is None:
        return
    if type(value) is list and not depth:
        value = {"apiVersion": "v1", "kind": "List", "items": value}
    if type(value) is not dict:
        FieldPath(where).refuse("is not a Kubernetes object: it has no apiVersion and kind")
    document = implied | value if implied else value
    kind = _text(document, "kind", where)
    # A custom resource's own kind may end in "List", and then it has a name.
    typed = kind.endswith("List") and "items" in document and not dig(document, "metadata", "name")
    if typed or kind == "List" or (kind.endswith("List") and kind[: -len("List")] in API_VERSIONS):
        version = None if kind == "List" else _text(document, "apiVersion", where)
        implied = {} if kind == "List" else {"apiVersion": version, "kind": kind[: -len("List")]}
        for index, item in enumerate(_items(document, where)):
            yield from _objects(item, f"{where}: items[{index}]", implied, depth + 1)
    else:
        yield document, where


def _unpacked(packed: msgspec.Raw, where: str) -> Any:
    try:
        return msgspec.json.decode(packed)
    except RecursionError:
        FieldPath(where).refuse(TOO_DEEP)
    except ValueError as error:
        FieldPath(where).refuse(f"is not valid JSON: {error}")


def _items(document: Json, where: str) -> list[Any]:
    for field in document:
        if field not in _LIST_FIELDS:
            FieldPath(where, field[:80]).refuse(
                f"unknown field.{did_you_mean(field, _LIST_FIELDS)}"
            )
    items = document.get("items")
    if type(items) is Repeated:
        FieldPath(where, "items").refuse(_TWICE.format(items.where))
    if not isinstance(items, list | None):
        FieldPath(where, "items").refuse("expected a list")
    return items or []


def _text(document: Json, field: str, where: str) -> str:
    value = document.get(field)
    if type(value) is Repeated:
        if field == "kind":
            FieldPath(where, field).refuse(_TWICE.format(value.where))
        value = value.last
    if not value or type(value) is not str:
        near = did_you_mean(field, (key for key in document if key != field))
        found = near.replace(" Did you mean", "; found").removesuffix("?")
        FieldPath(where, field).refuse("expected a string" if value else f"is required{found}")
    return value


def _is_kept(document: Json, kind: str, where: str) -> bool:
    version = _text(document, "apiVersion", where)
    # Two objects that ran together must not pass for one of an unrelated kind.
    if type(metadata := document.get("metadata")) is Repeated:
        FieldPath(where, "metadata").refuse(_TWICE.format(metadata.where))
    expected = API_VERSIONS.get(kind_key(version, kind))
    group = version.rpartition("/")[0]
    # What is read of an autoscaler is the same in every version.
    if version == expected or (kind, group) == ("HorizontalPodAutoscaler", "autoscaling"):
        return True
    if is_older_version(kind, version) or (kind, version) == ("PodGroup", native.OLDER_VERSION):
        return True
    if kind == QUEUES.name:
        # Other schedulers have a kind of this name, each in a group that has a dot.
        if "." in group and "berth" not in group:
            return False
        expected = QUEUES.api_version
    # A custom resource's group has a dot.
    elif "." in group and not any(v.startswith(f"{group}/") for v in API_VERSIONS.values()):
        return False
    if (kind, group) == ("CompositePodGroup", native.API):  # It is no slip for PodGroup.
        return False
    name = dig(document, "metadata", "name")
    place = FieldPath(f"{where}: {kind[:80]} {name[:253]}" if type(name) is str else where)
    if expected:
        (place / "apiVersion").refuse(f"a {kind} has {quoted(expected)}, not {quoted(version)}")
    others = {QUEUES.name} if "." in group and group != QUEUES.group else set()
    meant = did_you_mean(kind[:80], (each for each in (*KIND_NAMES, "List") if each not in others))
    runs_pods = any(dig(document, "spec", f) for f in ("containers", "template", "jobTemplate"))
    unheard_of = version in OTHER_KINDS and kind.removesuffix("List") not in OTHER_KINDS[version]
    unheard_of |= group == QUEUES.group
    by_hand = not (type(metadata) is dict and was_stored(metadata))
    if meant or (by_hand and (unheard_of or (runs_pods and "." not in group))):
        (place / "kind").refuse(f"{quoted(version)} has no kind {quoted(kind)}.{meant}")
    return False


def checked(
    document: Json, source: str, where: str, namespace: str, warnings: list[str], *, existing: bool
) -> Json:
    """Return a valid object with a name, a namespace if it has one, and no nulls.

    `existing` is for one that is said to be in the cluster, as against one to be applied.
    """
    metadata = document.get("metadata")
    ref = _ref(kind_of(document), metadata if type(metadata) is dict else {}, namespace, where)
    blame = f"{source}: {ref}" if ref.name else f"{where}: {ref.kind}"
    if not (type(metadata) is dict and was_stored(metadata)):
        strictness = Strictness.STRICT
    else:
        strictness = Strictness.QUICK if existing else Strictness.TOLERANT
    if (outdated := convert(document)) and not existing:
        FieldPath(blame, "apiVersion", warnings).notice(outdated)
    if ref.kind == QUEUES.key:
        drop_nulls(document, FieldPath(blame, "", warnings))
    document = check_fields(document, strictness, blame, warnings)
    if ref.kind == "ResourceClaim" and not existing:
        document.pop("status", None)  # As the API server does.
    metadata = document.setdefault("metadata", {})
    metadata.pop("namespace", None)
    metadata |= {"name": ref.name} | ({"namespace": ref.namespace} if ref.namespace else {})
    if strictness is not Strictness.QUICK or not ref.name:
        if existing and (spec := dig(document, *TEMPLATE_PATHS.get(ref.kind, ()), "spec")):
            default_exact_limits(spec)
        checks = object_problems, device_problems, gang_problems, queue_problems
        for path, problem in chain.from_iterable(check(document) for check in checks):
            FieldPath(blame, path).refuse(problem)
        for path, warning in object_warnings(document, existing=existing):
            FieldPath(blame, path, warnings).notice(warning)
    return document


def _ref(kind: str, metadata: Json, namespace: str, where: str) -> Ref:
    def given(field: str) -> str:
        value = metadata.get(field)
        return value[:300] if type(value) is str else ""

    name = given("name")
    # Admission names a LimitRange that has no name.
    if not name and (prefix := given("generateName") or "limits-" * (kind == "LimitRange")):
        name = generated_name(prefix, where)
    return Ref(kind, "" if kind in CLUSTER_SCOPED else given("namespace") or namespace, name)
