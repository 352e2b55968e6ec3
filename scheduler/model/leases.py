"""What a Berth says of itself on its Lease."""

from collections.abc import Iterable, Mapping

#: `TRANSITIONS/NAME,NAME`: the scheduler names that the Lease's latest holder serves or served.
#: TRANSITIONS ties it to that holder, since other electors carry annotations along unread.
SERVES = "berth/serves"


def serving(names: Iterable[str], transitions: int) -> dict[str, str]:
    return {SERVES: f"{transitions}/{','.join(names)}"}


def served(annotations: Mapping[str, str], transitions: int) -> tuple[str, ...]:
    """Empty unless the latest holder was a Berth."""
    written_at, _, names = annotations.get(SERVES, "").partition("/")
    return tuple(names.split(",")) if names and written_at == str(transitions) else ()
