"""What a selector's expression was meant to say, judged by the labels that exist."""

import re
from collections.abc import Iterator

from scheduler.diagnosis.typos import keys_for, typos_for
from scheduler.diagnosis.well_known import ALIASES
from scheduler.explain.fixes.change import Cost
from scheduler.explain.fixes.context import LabelValues
from scheduler.model.selectors import Requirement
from scheduler.model.words import spell_requirement
from scheduler.snapshot.objects import Json

_MOST_GUESSES = 2
_EMPTY_WORDS = ("type", "name", "node", "class")


def requirement_of(expression: Json) -> Requirement:
    """Return the record of an entry in `matchExpressions`."""
    values = frozenset(expression.get("values") or ())
    return Requirement(expression["key"], expression["operator"], values)


def spell(expression: Json) -> str:
    """Return an expression as text, with every value, since summaries tell changes apart."""
    requirement = requirement_of(expression)
    return spell_requirement(requirement, most=len(requirement.values))


def corrections(expression: Json, known: LabelValues) -> Iterator[tuple[Json, float]]:
    """Yield what an expression may have been meant to be, each guess with its cost.

    A typo in what a node must not have keeps no pod waiting, so it gets none.
    """
    if expression["operator"] in ("NotIn", "DoesNotExist"):
        return
    key = expression["key"]
    values = expression["values"] if expression["operator"] == "In" else []
    for guess in [key] if key in known else keys_for(key, known):
        renamed, cost = expression | {"key": guess}, Cost.TYPO * (guess != key)
        if cost:
            yield renamed, cost
        for value in values:
            alias = {ALIASES.get((guess, value), "")} & known[guess] - {""}
            for meant in alias or typos_for(value, known[guess]):
                mended = list(dict.fromkeys(meant if each == value else each for each in values))
                yield renamed | {"values": mended}, cost + Cost.TYPO
    if values and known.get(key, set()).isdisjoint(values):
        # The right value under the wrong key. "true" and numbers say too little to go by.
        telling = {value for value in values if value not in ("true", "false", "")}
        telling = {value for value in telling if not value.isdigit()}
        for other in sorted(k for k in known if not known[k].isdisjoint(telling))[:_MOST_GUESSES]:
            # Under an unrelated key it is a guess: `compliance=pci` is not `bus=pci`.
            related = key not in known and _share_a_word(key, other)
            yield expression | {"key": other}, Cost.OMISSION if related else Cost.SUBSTITUTE


def _share_a_word(key: str, other: str) -> bool:
    """Whether two label keys name the same thing, as `disk` and `example.com/disktype` do."""
    ours, theirs = (each.rpartition("/")[2].lower() for each in (key, other))
    return any(
        word in name and word not in _EMPTY_WORDS
        for words, name in ((ours, theirs), (theirs, ours))
        for word in re.findall(r"[a-z]{3,}", words)
    )
