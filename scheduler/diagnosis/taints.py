"""What a taint is for, and which toleration was meant for it."""

from collections.abc import Collection
from typing import NamedTuple

from scheduler.diagnosis.typos import in_one_series, is_typo, typo_distance
from scheduler.model.taints import CONDITION_PREFIXES, Taints, Tolerations, tolerated, tolerates
from scheduler.model.wire import Taint, Toleration


def blocking(taints: Taints, tolerations: Tolerations) -> Taints:
    """The taints that forbid a pod with these tolerations."""
    return tuple(
        taint
        for taint in taints
        if taint.effect in ("NoSchedule", "NoExecute") and not tolerated(taint, tolerations)
    )


def spell_taint(taint: Taint) -> str:
    """As `kubectl taint` takes it."""
    return f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"


class NearMiss(NamedTuple):
    toleration: Toleration
    #: Those of `key`, `value` and `effect` in which it differs from the taint.
    fields: tuple[str, ...]


def idle(tolerations: Tolerations, taints: Collection[Taint]) -> Tolerations:
    """Those that no taint answers to. One that serves for some taint is no attempt at another."""
    return tuple(each for each in tolerations if not any(tolerates(each, t) for t in taints))


def names_another_pool(miss: NearMiss, taint: Taint) -> bool:
    """As `team-a` does where the taint has `team-b`, however few keystrokes apart they are."""
    written, key = miss.toleration.value, miss.toleration.key
    if "key" in miss.fields and in_one_series(key, taint.key):
        return True
    both = "value" in miss.fields and bool(written and taint.value)
    return both and not is_typo(written, taint.value)


def spell_miss(miss: NearMiss, taint: Taint) -> str:
    """To follow "the toleration has"."""
    return ", and ".join(
        f'{field} "{getattr(miss.toleration, field)}", not "{getattr(taint, field)}"'
        for field in miss.fields
    )


def near_miss(taint: Taint, tolerations: Tolerations) -> NearMiss | None:
    """The toleration that was most likely meant for a taint that none of them tolerates."""
    misses = [miss for each in tolerations if (miss := _miss(taint, each))]
    return min(misses, key=lambda miss: len(miss.fields), default=None)


def _miss(taint: Taint, toleration: Toleration) -> NearMiss | None:
    differs = {
        "key": toleration.key not in ("", taint.key),
        "value": toleration.operator != "Exists" and toleration.value != taint.value,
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
