"""Removal from counters and indexes that leaves no empty entry behind, so that they do not grow."""

from collections import Counter
from typing import Any, TypeVar

_Key = TypeVar("_Key")


def count_down(counts: Counter[_Key], key: _Key, amount: int = 1) -> None:
    """Subtract from a count, and delete it at zero."""
    counts[key] -= amount
    if not counts[key]:
        del counts[key]


def remove_nested(index: dict[Any, Any], key: object, *path: object) -> None:
    """Remove `index[key][...]` from nested dicts, or a set in them, and whatever that empties."""
    inner = index[key]
    if len(path) > 1:
        remove_nested(inner, *path)
    elif isinstance(inner, set):
        inner.remove(path[0])
    else:
        del inner[path[0]]
    if not inner:
        del index[key]
