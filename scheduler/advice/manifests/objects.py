"""Finding the objects in a file's documents, and checking each."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from scheduler.advice.kinds import TEMPLATE_PATHS
from scheduler.advice.manifests.catalog import API_VERSIONS, CLUSTER_SCOPED, OTHER_KINDS
from scheduler.advice.manifests.field_checks import Rigour, shaped
from scheduler.advice.manifests.requirements import default_exact_limits
from scheduler.advice.manifests.rules import object_problems
from scheduler.advice.manifests.values import dig, generated_name, was_stored
from scheduler.advice.snapshot import Json, Ref
from scheduler.model.config.place import Place, quoted
from scheduler.model.plain import MAX_DEPTH, TOO_DEEP, Repeated
from scheduler.model.suggest import did_you_mean

_LIST_FIELDS = ("apiVersion", "kind", "metadata", "items")
_TWICE = 'is given twice{}; is a "---" missing between two objects?'


def objects_in(
    documents: list[Any], source: str, passed_over: Callable[[Json], None]
) -> Iterator[tuple[Json, str]]:
    """The objects of the kinds that are kept, unchecked, each with words that locate it."""
    for number, document in enumerate(documents, start=1):
        where = f"{source}: document {number}" if len(documents) > 1 else source
        for found, place in _objects(document, where, {}, 0):
            if _is_kept(found, found["kind"], place):
                yield found, place
            else:
                passed_over(found)


def holds_a_pod_template(value: Any, depth: int = 8) -> bool:
    """As an Argo Rollout or a PyTorchJob does, somewhere in its spec."""
    if type(value) is dict and type(value.get("containers")) is list:
        return True
    inner = value.values() if type(value) is dict else value if type(value) is list else ()
    return depth > 0 and any(holds_a_pod_template(each, depth - 1) for each in inner)


def _objects(value: Any, where: str, implied: Json, depth: int) -> Iterator[tuple[Json, str]]:
    if depth > MAX_DEPTH:
        Place(where.partition(": items")[0]).refuse(TOO_DEEP)
    if type(value) is msgspec.Raw:
        value = _unpacked(value, where)
    if value is None:
        return
    if type(value) is list and not depth:
        value = {"apiVersion": "v1", "kind": "List", "items": value}
    if type(value) is not dict:
        Place(where).refuse("is not a Kubernetes object: it has no apiVersion and kind")
    document = implied | value if implied else value
    kind = _text(document, "kind", where)
    if kind == "List" or (kind.endswith("List") and kind.removesuffix("List") in API_VERSIONS):
        version = document.get("apiVersion")
        implied = {} if kind == "List" else {"apiVersion": version, "kind": kind[: -len("List")]}
        for index, item in enumerate(_items(document, where)):
            yield from _objects(item, f"{where}: items[{index}]", implied, depth + 1)
    else:
        yield document, where


def _unpacked(packed: msgspec.Raw, where: str) -> Any:
    try:
        return msgspec.json.decode(packed)
    except RecursionError:
        Place(where).refuse(TOO_DEEP)
    except ValueError as error:
        Place(where).refuse(f"is not valid JSON: {error}")


def _items(document: Json, where: str) -> list[Any]:
    for field in document:
        if field not in _LIST_FIELDS:
            Place(where, field[:80]).refuse(f"unknown field.{did_you_mean(field, _LIST_FIELDS)}")
    items = document.get("items")
    if type(items) is Repeated:
        Place(where, "items").refuse(_TWICE.format(items.where))
    if not isinstance(items, list | None):
        Place(where, "items").refuse("expected a list")
    return items or []


def _text(document: Json, field: str, where: str) -> str:
    value = document.get(field)
    if type(value) is Repeated:
        Place(where, field).refuse(_TWICE.format(value.where))
    if not value or type(value) is not str:
        near = did_you_mean(field, (key for key in document if key != field))
        found = near.replace(" Did you mean", "; found").removesuffix("?")
        Place(where, field).refuse("expected a string" if value else f"is required{found}")
    return value


def _is_kept(document: Json, kind: str, where: str) -> bool:
    version = _text(document, "apiVersion", where)
    # Two objects that ran together must not pass for one of an unrelated kind.
    if type(metadata := document.get("metadata")) is Repeated:
        Place(where, "metadata").refuse(_TWICE.format(metadata.where))
    expected = API_VERSIONS.get(kind)
    if version == expected:
        return True
    group = version.rpartition("/")[0]
    # A custom resource's group has a dot.
    if "." in group and not any(v.startswith(f"{group}/") for v in API_VERSIONS.values()):
        return False
    # Kubernetes' own PodGroup is another kind under the same name.
    if (kind, group) == ("PodGroup", "scheduling.k8s.io"):
        return False
    name = dig(document, "metadata", "name")
    place = Place(f"{where}: {kind[:80]} {name[:253]}" if type(name) is str else where)
    if expected:
        (place / "apiVersion").refuse(f"a {kind} has {quoted(expected)}, not {quoted(version)}")
    meant = did_you_mean(kind[:80], (*API_VERSIONS, "List"))
    runs_pods = any(dig(document, "spec", f) for f in ("containers", "template", "jobTemplate"))
    unheard_of = version in OTHER_KINDS and kind.removesuffix("List") not in OTHER_KINDS[version]
    by_hand = not (type(metadata) is dict and was_stored(metadata))
    if meant or (by_hand and (unheard_of or (runs_pods and "." not in group))):
        (place / "kind").refuse(f"{quoted(version)} has no kind {quoted(kind)}.{meant}")
    return False


def checked(document: Json, source: str, where: str, namespace: str, *, existing: bool) -> Json:
    """An object with a name, a namespace if it has one, and no nulls.

    `existing` is for one that is said to be in the cluster, as against one to be applied.
    """
    metadata = document.get("metadata")
    ref = _ref(document["kind"], metadata if type(metadata) is dict else {}, namespace, where)
    blame = f"{source}: {ref}" if ref.name else f"{where}: {ref.kind}"
    if not (type(metadata) is dict and was_stored(metadata)):
        rigour = Rigour.STRICT
    else:
        rigour = Rigour.QUICK if existing else Rigour.TOLERANT
    document = shaped(document, rigour, blame)
    metadata = document.setdefault("metadata", {})
    metadata.pop("namespace", None)
    metadata |= {"name": ref.name} | ({"namespace": ref.namespace} if ref.namespace else {})
    if rigour is not Rigour.QUICK or not ref.name:
        if existing and (spec := dig(document, *TEMPLATE_PATHS.get(ref.kind, ()), "spec")):
            default_exact_limits(spec)
        for path, problem in object_problems(document):
            Place(blame, path).refuse(problem)
    return document


def _ref(kind: str, metadata: Json, namespace: str, where: str) -> Ref:
    def given(field: str) -> str:
        value = metadata.get(field)
        return value[:300] if type(value) is str else ""

    name = given("name")
    if not name and (prefix := given("generateName")):
        name = generated_name(prefix, where)
    return Ref(kind, "" if kind in CLUSTER_SCOPED else given("namespace") or namespace, name)
