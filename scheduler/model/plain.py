"""What the readers of YAML and of JSON share: plain values, and the limit on their depth."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

from scheduler.model.errors import UserError

#: Arbitrary, and far above anything that an API server would take.
MAX_DEPTH = 100
TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep"


class Repeated:
    """The value of a key that was given twice. No encoder takes it."""

    def __init__(self, last: Any, where: str = "") -> None:
        self.last = last
        #: Such as " (line 7)".
        self.where = where


class ReadOptions(NamedTuple):
    """How to read a YAML or JSON text."""

    #: Whether to take what kubectl takes and YAML does not. A repeated key then gives a
    #: `Repeated`, an unknown tag is passed over, and `<<` replaces the keys that come before it.
    as_kubectl: bool = False
    #: Whether a document's `items` may come as `msgspec.Raw`, in a tenth of the memory.
    pack_items: bool = False
    #: Hears how many characters of a long text are read, and how many there are.
    progress: Callable[[int, int], None] | None = None


def number(text: str) -> int | float:
    """Parse a number as Kubernetes does: by way of JSON, where 2.0 becomes the integer 2."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


def check_depth(level: list[Any]) -> None:
    """Raise `UserError` if these values are nested too deeply for callers to recurse into."""
    for _ in range(MAX_DEPTH + 1):
        level = [v.last if type(v) is Repeated else v for v in level]
        nested = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        if not (level := list(chain.from_iterable(nested))):
            return
    raise UserError(TOO_DEEP)
