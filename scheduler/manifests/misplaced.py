"""What was meant by a field that its type does not have."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import takewhile

from scheduler.manifests.schema import PLACEMENT, UNREAD, types
from scheduler.model.suggest import did_you_mean

Steps = Sequence[str | int]

# Arbitrary. A slip of a letter passes, and a later version's new field should not.
_SLIP = 0.85
_MOST_LISTED = 8


def spell_path(steps: Steps) -> str:
    parts = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in steps)
    return "".join(parts).removeprefix(".")


def slip_of(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is, or all but is."""
    by_folded = {name.casefold(): name for name in known}
    closest = get_close_matches(word[:80].casefold(), by_folded, n=1, cutoff=_SLIP)
    return by_folded[closest[0]] if closest else None


def advice_on(field: str, holder: str, kind: str, steps: Steps) -> str:
    """Sentences about `field`, found in a `holder` at `steps` in an object of `kind`."""
    fields = types()[holder]
    if advice := where_it_belongs(field, kind, steps) + did_you_mean(field[:80], fields):
        return advice
    if (meant := slip_of(field, PLACEMENT)) and (home := _home(meant, kind, steps)):
        return f' Did you mean "{meant}", {home}?'
    return f" The fields here are {', '.join(fields)}." if len(fields) <= _MOST_LISTED else ""


def where_it_belongs(field: str, kind: str, steps: Steps) -> str:
    home = _home(field, kind, steps)
    return f" It belongs {home}." if home else ""


def _home(field: str, kind: str, steps: Steps) -> str | None:
    names = [step for step in steps if isinstance(step, str)]

    def shared(path: Steps) -> int:
        pairs = zip((step for step in path if isinstance(step, str)), names, strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    homes = list(_homes(field, kind, ())) if kind in types() else []
    if field in ("resources", "requests", "limits"):
        # A pod has these too, but a container is nearly always what is meant.
        homes = [h for h in homes if "containers" in h or "initContainers" in h] or homes
    if not homes:
        return None
    home = list(min(homes, key=lambda path: (-shared(path), len(path))))
    for index, (own, given) in enumerate(zip(home, steps, strict=False)):
        if isinstance(own, int) and isinstance(given, int):
            home[index] = given
        elif own != given:
            break
    return f"under {spell_path(home)}" if home else "at the top level"


def _homes(field: str, type_: str, path: Steps) -> Iterator[Steps]:
    fields = types()[type_]
    if field in fields:
        yield path
    for name, inner in fields.items():
        item = inner.removeprefix("[]")
        if item in types() and item not in UNREAD and not _is_noise(item, path):
            yield from _homes(field, item, (*path, name) if item == inner else (*path, name, 0))


def _is_noise(type_: str, path: Steps) -> bool:
    """Nobody means a part that only the cluster writes."""
    written = type_.endswith("Status") and type_ != "NodeStatus"
    return written or type_ in ("ManagedFieldsEntry", "OwnerReference") or "volumes" in path
