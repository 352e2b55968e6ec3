"""Which taints forbid a pod, and which of its tolerations was meant for each."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from scheduler.diagnosis.typos import in_one_series, is_typo, typo_distance
from scheduler.model.taints import (
    COMPARISONS,
    CONDITION_PREFIXES,
    Taints,
    Tolerations,
    repels,
    tolerates,
    tolerates_value,
)
from scheduler.model.wire import Taint, Toleration


def blocking(taints: Iterable[Taint], tolerations: Tolerations) -> Taints:
    """Return the taints that forbid a pod with these tolerations, in time linear in both."""
    by_key = defaultdict(list)
    for toleration in tolerations:
        by_key[toleration.key].append(toleration)
    return tuple(each for each in taints if repels((each,), (*by_key[""], *by_key[each.key])))


def spell_taint(taint: Taint) -> str:
    """Return the taint as `kubectl taint` takes it."""
    return f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"


class NearMiss(NamedTuple):
    """A toleration that nearly matches a taint."""

    toleration: Toleration
    #: Those of `key`, `value` and `effect` in which it differs from the taint.
    fields: tuple[str, ...]

    @property
    def out_of_range(self) -> bool:
        """Whether it has `Gt` or `Lt`, and the taint's value is not within that. It is no typo."""
        return "value" in self.fields and self.toleration.operator in COMPARISONS

    @property
    def range(self) -> str:
        """The values that `Gt` or `Lt` tolerates, in words such as "values above 900"."""
        return f"values {COMPARISONS[self.toleration.operator]} {self.toleration.value}"


def idle(tolerations: Tolerations, taints: Collection[Taint]) -> Tolerations:
    """Return the tolerations that match no taint. Only those can be meant for another."""
    return tuple(each for each in tolerations if not any(tolerates(each, t) for t in taints))


def names_another_pool(miss: NearMiss, taint: Taint) -> bool:
    """Return whether the toleration is for another pool, as `team-a` is beside `team-b`."""
    written, key = miss.toleration.value, miss.toleration.key
    if miss.out_of_range or ("key" in miss.fields and in_one_series(key, taint.key)):
        return True
    both = "value" in miss.fields and bool(written and taint.value)
    return both and not is_typo(written, taint.value)


def spell_miss(miss: NearMiss, taint: Taint) -> str:
    """Return how the toleration differs, in words to follow "the toleration has"."""
    return ", and ".join(
        f'a range of {miss.range}, which lacks "{taint.value}"'
        if field == "value" and miss.out_of_range
        else f'{field} "{getattr(miss.toleration, field)}", not "{getattr(taint, field)}"'
        for field in miss.fields
    )


def near_miss(taint: Taint, tolerations: Tolerations) -> NearMiss | None:
    """Return the toleration that was most likely meant for a taint that none of them tolerates."""
    misses = [miss for each in tolerations if (miss := _miss(taint, each))]
    return min(misses, key=lambda miss: len(miss.fields), default=None)


def meant_for(taint: Taint, tolerations: Tolerations, *, redact: bool) -> NearMiss | None:
    """Return the `near_miss` among tolerations with the taint's key or, unless redacted, a typo."""
    keys = ("", taint.key)
    keyed = (t for t in tolerations if t.key in keys or (not redact and is_typo(t.key, taint.key)))
    return near_miss(taint, tuple(keyed))


def is_mistyped(miss: NearMiss, taint: Taint, *, redact: bool) -> bool:
    """Return whether the toleration is meant for the taint's value too. Redacted, it must match."""
    return "value" not in miss.fields or not (redact or names_another_pool(miss, taint))


def _miss(taint: Taint, toleration: Toleration) -> NearMiss | None:
    differs = {
        "key": toleration.key not in ("", taint.key),
        "value": not tolerates_value(toleration, taint.value),
        "effect": toleration.effect not in ("", taint.effect),
    }
    if differs["key"] and typo_distance(toleration.key, taint.key) is None:
        # Under another key altogether, only a telling value shows that it was meant for this one.
        same_value = taint.value and taint.value == toleration.value
        if not (same_value and taint.value not in ("true", "present", "yes")):
            return None
    fields = tuple(field for field, wrong in differs.items() if wrong)
    # Every pod gets tolerations for a node's conditions, and its author meant nothing by them.
    if not 0 < len(fields) < 3 or toleration.key.startswith(CONDITION_PREFIXES):
        return None
    return NearMiss(toleration, fields)
