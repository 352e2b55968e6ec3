"""Sound objects with one thing changed, for comparing Berth's checks with the API server's."""

import json

from scheduler.manifests.schema import types
from scheduler.snapshot.objects import kind_of
from tests.advice import kinds

WORDS = ("", "x", "X_y:z", "a.b", "a/b", "example.com/A", "a b", "-", "é", "a" * 64, "a" * 254)
#: Keys that the sound objects use, for the rules that forbid a repeat.
USED = ("a", "app", "tier", "rev", "team", "main", "rack")
KEYS = ("x", "X_y", "pod", "memroy", "example.com/a", "kubernetes.io/a", "a b", "hugepages-1Gi")
QUANTITIES = ("", "0", "-1", "0.5", " 1 ", "1e3", "9Ei", "1K", ".", "+", "m", "Gi", "e3", "1.", 2)
VALUES = {
    "string": WORDS + USED,
    "boolean": (True, False),
    "int32": (-1, 0, 1, 101, 70_000, 1.0),
    "int64": (-1, 0, 2**63 - 1),
    "intOrString": (-1, 0, "", "1", "0%", "101%", "+5%", "007%"),
    "quantity": QUANTITIES,
    "time": (
        "",
        "2026-01-31T12:00:00Z",
        "2026-01-31T1:00:00,5+01:00",
        "2026-01-31T12:00:00.123456Z",
    ),
    "any": ({},),
}
REMOVED = object()


def sound_objects():
    in_full = [w for w in kinds.workloads(**kinds.every_rule()) if w["kind"] in ("Pod", "Job")]
    others = [each for each in kinds.others() if kind_of(each) in types()]
    return [*in_full, *kinds.workloads(), kinds.claiming_stateful_set(), *others]


def changes_to(document):
    """Every (path, value) to try: for each field of the kind, whether the object has it or not."""
    every = _changes(document, document["kind"], ())
    return [(path, value) for path, value in every if path not in ((), ("kind",), ("apiVersion",))]


def _changes(value, type_, path):
    if value is not None:
        yield from ((path, REMOVED), (path, None))
    if type_.startswith("[]"):
        yield from ((path, odd) for odd in ([], [None], *([value + value[:1]] if value else ())))
        for index, item in enumerate(value or [None]):
            yield from _changes(item, type_[2:], (*path, index))
    elif type_.startswith("{}"):
        yield from (((*path, key), "1") for key in KEYS)
        for key, item in (value or {"cpu": None}).items():
            yield from _changes(item, type_[2:], (*path, key))
    elif type_.startswith("|"):
        yield from ((path, word) for word in ("", "Other", "example.com/A", *type_.split("|")[1:5]))
    elif type_ in VALUES:
        yield from ((path, odd) for odd in VALUES[type_])
    else:
        yield path, {}
        for field, inner in types()[type_].items():
            yield from _changes((value or {}).get(field), inner, (*path, field))


def changed(document, path, value):
    document = holder = json.loads(json.dumps(document))
    for step, following in zip(path, (*path[1:], None), strict=True):
        if isinstance(holder, list) and not holder:
            holder.append(None)
        if following is None and value is REMOVED:
            del holder[step]
        elif following is None:
            holder[step] = value
        else:
            if (holder[step] if isinstance(holder, list) else holder.get(step)) is None:
                holder[step] = [] if isinstance(following, int) else {}
            holder = holder[step]
    return document
