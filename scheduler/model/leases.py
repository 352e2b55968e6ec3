"""The annotation on its Lease by which Berth says which scheduler names it serves."""

from collections.abc import Iterable, Mapping

#: `TRANSITIONS/NAME,NAME`: the scheduler names that the Lease's latest holder serves or served.
#: TRANSITIONS ties it to that holder, since other electors carry annotations along unread.
SERVES = "berth/serves"


def serving(names: Iterable[str], transitions: int) -> dict[str, str]:
    """Return the annotation by which a Lease's holder says that it serves these names."""
    return {SERVES: f"{transitions}/{','.join(names)}"}


def served(annotations: Mapping[str, str], transitions: int) -> tuple[str, ...]:
    """Return the names that a Lease's latest holder serves, or none if that was no Berth."""
    written_at, _, names = annotations.get(SERVES, "").partition("/")
    return tuple(names.split(",")) if names and written_at == str(transitions) else ()
