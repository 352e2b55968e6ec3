"""What an API server checks and fills in of a Queue, by its CustomResourceDefinition."""

import math
import re
from datetime import UTC, datetime

from scheduler.manifests.validation import Problems
from scheduler.model.field_path import FieldPath, quoted
from scheduler.model.syntax import is_namespace_name
from scheduler.plugins.quota.queues import ALL_OTHERS, MOST_QUOTAS, QUEUES, decode_queue
from scheduler.snapshot.objects import Json, Manifest, Snapshot, kind_of
from scheduler.snapshot.values import dig

DEFAULTS = {"weight": 1, "minRunSeconds": 0}
_RANGES = {"weight": (1, 1000), "minRunSeconds": (0, 86400)}
_MOST_NAMESPACES, _MOST_ENTRIES, _LONGEST_VALUE = 1000, 16, 63
_AMOUNTS = ("guaranteed", "limit")
#: Of the year 9999.
_LAST_SECOND = 253_402_300_799
_QUANTITY = re.compile(r"[0-9]+(\.[0-9]+)?(m|[kMGTPE]|[KMGTPE]i)?")


def drop_nulls(queue: Json, place: FieldPath) -> None:
    """Take the nulls out of an unchecked Queue's maps. In a built-in kind they would be zeros."""
    quotas = dig(queue, "spec", "quotas")
    for index, quota in enumerate(quotas if type(quotas) is list else ()):
        at = place / "spec" / "quotas" / index
        if quota is None:
            at.refuse("expected a mapping, got nothing")
        for field in ("nodeSelector", *_AMOUNTS):
            entries = dig(quota, field)
            for key in [k for k in entries if entries[k] is None] if type(entries) is dict else ():
                del entries[key]
                (at / field / key[:80]).notice("has no value. It is left out.")


def queue_problems(document: Json) -> Problems:
    """Yield what an API server would refuse in a Queue that has passed `check_fields`."""
    if kind_of(document) != QUEUES.key:
        return
    spec = document["spec"]
    yield from _namespace_problems(spec["namespaces"])
    for field, (least, most) in _RANGES.items():
        if not least <= spec.get(field, least) <= most:
            yield f"spec.{field}", f"must be from {least:,} to {most:,}"
    if len(quotas := spec.get("quotas", ())) > MOST_QUOTAS:
        yield "spec.quotas", f"must have at most {MOST_QUOTAS} entries"
    for index, quota in enumerate(quotas):
        for path, problem in _quota_problems(quota):
            yield f"spec.quotas[{index}].{path}", problem


def _namespace_problems(names: list[str]) -> Problems:
    if not 1 <= len(names) <= _MOST_NAMESPACES:
        yield "spec.namespaces", f"must have from 1 to {_MOST_NAMESPACES:,} entries"
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        at = f"spec.namespaces[{index}]"
        if not (name == ALL_OTHERS or is_namespace_name(name)):
            yield at, f'{quoted(name)} is neither the name of a namespace nor "{ALL_OTHERS}" alone'
        if first.setdefault(name, index) != index:
            yield at, f"{quoted(name)} is already entry {first[name]}"


def _quota_problems(quota: Json) -> Problems:
    for field in ("nodeSelector", *_AMOUNTS):
        if len(quota.get(field, ())) > _MOST_ENTRIES:
            yield field, f"must have at most {_MOST_ENTRIES} entries"
    for key, value in quota.get("nodeSelector", {}).items():
        if len(value) > _LONGEST_VALUE:
            yield f"nodeSelector.{key[:80]}", f"must have at most {_LONGEST_VALUE} characters"
    for field in _AMOUNTS:
        for name, amount in quota.get(field, {}).items():
            if not _QUANTITY.fullmatch(text := str(amount)):
                wanted = "a quantity of 0 or more, such as 8, 500m or 1.5Ti"
                yield f"{field}.{name[:80]}", f"{quoted(text)} is not {wanted}"


def with_age(queue: Manifest, cluster: Snapshot) -> Manifest:
    """Return a Queue with the age of the one that it replaces, or else as the youngest.

    The oldest Queue wins a namespace that several name.
    """
    ages = {each.name: each.decode(decode_queue).created for each in cluster.of_kind(QUEUES.key)}
    known = {name: created for name, created in ages.items() if created < math.inf}
    created = known.get(queue.name, max(known.values(), default=0) + 1)
    document = queue.load()
    stamp = datetime.fromtimestamp(min(created, _LAST_SECOND), UTC)
    document["metadata"]["creationTimestamp"] = stamp.isoformat().replace("+00:00", "Z")
    return Manifest.of(document, queue.source)
