"""What a selector's expression was meant to say, judged by the labels that exist."""

from collections.abc import Iterator

from scheduler.advice.fixes.case import Vocabulary
from scheduler.advice.fixes.change import Cost
from scheduler.advice.likeness import closest, siblings
from scheduler.advice.snapshot import Json

_MOST_GUESSES = 2


def spell(expression: Json) -> str:
    """As `kubectl get -l` takes it."""
    key, values = expression["key"], expression.get("values") or []
    match expression["operator"], values:
        case "In", [value]:
            return f"{key}={value}"
        case "NotIn", [value]:
            return f"{key}!={value}"
        case "Exists", _:
            return str(key)
        case "DoesNotExist", _:
            return f"!{key}"
        case "Gt" | "Lt" as operator, _:
            return f"{key}{'>' if operator == 'Gt' else '<'}{','.join(values)}"
    return f"{key} {expression['operator'].lower()} ({','.join(values)})"


def typos_for(written: str, known: set[str] | Vocabulary) -> list[str]:
    if written in known:
        return []
    return [name for name in closest(written, known) if not siblings(written, name)][:_MOST_GUESSES]


def keys_for(written: str, known: Vocabulary) -> list[str]:
    """Also under another prefix, as when `failure-domain.beta.kubernetes.io/zone` was retired."""
    if written in known:
        return []
    name = written.rpartition("/")[2]
    moved = sorted(key for key in known if key.rpartition("/")[2] == name)
    return list(dict.fromkeys([*typos_for(written, known), *moved]))[:_MOST_GUESSES]


def corrections(expression: Json, known: Vocabulary) -> Iterator[tuple[Json, float]]:
    """Each with its cost. A slip in what a node must not have keeps no pod waiting."""
    if expression["operator"] in ("NotIn", "DoesNotExist"):
        return
    key = expression["key"]
    values = expression["values"] if expression["operator"] == "In" else []
    for guess in [key] if key in known else keys_for(key, known):
        renamed, cost = expression | {"key": guess}, Cost.TYPO * (guess != key)
        if cost:
            yield renamed, cost
        for value in values:
            for meant in typos_for(value, known[guess]):
                mended = list(dict.fromkeys(meant if each == value else each for each in values))
                yield renamed | {"values": mended}, cost + Cost.TYPO
    if values and known.get(key, set()).isdisjoint(values):
        # The right value under the wrong key. "true" and numbers say too little to go by.
        telling = {value for value in values if value not in ("true", "false", "")}
        telling = {value for value in telling if not value.isdigit()}
        for other in sorted(k for k in known if not known[k].isdisjoint(telling))[:_MOST_GUESSES]:
            yield expression | {"key": other}, Cost.OMISSION
