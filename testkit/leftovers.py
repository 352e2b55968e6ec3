"""What an engine still remembers, found by walking its objects without knowing their fields."""

from collections import defaultdict
from random import Random

from scheduler.engine.engine import Engine
from scheduler.engine.gangs.reservation_queue import ReservationQueue
from scheduler.engine.other_schedulers import OtherSchedulers
from scheduler.engine.queue.fairness import TimeShares
from scheduler.state.index_keys import IndexKey
from scheduler.state.label_index import PodQuery
from scheduler.state.lru import Lru
from scheduler.state.selector_index import SelectorIndex
from scheduler.state.table import Table

#: A metric, and the reservations and followers lately awaited in vain. All outlive the objects.
_HISTORY = ".incoming", ".expired_on", ".overdue_at"
#: These remember for some time, or up to some size, so the walk does not enter them.
_BOUNDED = TimeShares, OtherSchedulers, ReservationQueue, Lru


def parts(root):
    """Return everything that an object holds in attributes, at any depth, by its path."""
    found, seen, todo = {}, set(), [(type(root).__name__, root)]
    for path, part in todo:
        if id(part) in seen:
            continue
        seen.add(id(part))
        found[path] = part
        if isinstance(part, list):
            todo += ((f"{path}.{type(t).__name__}", t) for t in part if isinstance(t, Table))
        elif type(part).__module__.startswith("scheduler.") and not _is_a_cache(part):
            fields = getattr(part, "__dict__", {})
            todo += ((f"{path}.{name}", value) for name, value in fields.items())
    return found


def leftovers(rig):
    """Return the paths of the indexes that hold more than a new engine's, and of stale caches.

    Once every object is deleted there must be none.
    """
    fresh = parts(Engine(rig.configuration, lambda: 0.0, Random(0)))
    return [
        path
        for path, part in parts(rig.engine).items()
        if not path.endswith(_HISTORY) and _remembers(part, fresh.get(path, ()))
    ]


def _is_a_cache(part):
    if isinstance(part, SelectorIndex):
        return any(map(_is_by_query, vars(part).values()))
    return isinstance(part, _BOUNDED)


def _is_by_query(part):
    """Return whether it is the bookkeeping of cached counts, which outlive the counted pods."""
    return isinstance(part, dict) and part and all(isinstance(key, PodQuery) for key in part)


def _remembers(part, fresh):
    match part:
        case Lru():
            return any(_is_stale(key, value) for key, value in part.entries.items())
        case ReservationQueue():
            return part.has_requesters
        case defaultdict():  # It keeps an empty entry for each row.
            return any(part.values())
        case dict() | set():
            return len(part) != len(fresh) and not _is_by_query(part)
    return False


def _is_stale(key, value):
    """Return whether a cache's entry still counts a pod, or should have gone with the last one."""
    is_mask = getattr(value, "dtype", None) == "bool"
    return isinstance(key, IndexKey) or ((is_mask or isinstance(key, PodQuery)) and value.any())
