"""The overviews of a cluster that is being watched, one after another."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from scheduler.snapshot.view import Policy
from scheduler.top.mirror import Mirror
from scheduler.top.overview import Overview, overview_of

#: Seconds between frames.
_TICK = 1.0
#: An overview is kept for so many times as long as it took, which spares a large cluster's CPU.
_KEPT_FOR = 3


class Frame(NamedTuple):
    """An overview, and the moment to which its waits are measured."""

    overview: Overview
    time: float
    #: Why the cluster has not been seen since then, or "" if it is current.
    stale: str = ""


def frames(mirror: Mirror, policy: Policy, first: Overview) -> Iterator[Frame]:
    """Yield a frame each second. The overview is worked out anew only after a change."""
    overview, version, current, due = first, 0, time.time(), 0.0
    while True:
        if version != mirror.version and time.monotonic() >= due:
            version, started, current = mirror.version, time.monotonic(), time.time()
            overview = overview_of(mirror.snapshot(), policy)
            due = time.monotonic() + _KEPT_FOR * (time.monotonic() - started)
        elif version == mirror.version:
            current = time.time()
        seen, why = mirror.trouble() or (current, "")
        yield Frame(overview, min(seen, current), why)
        time.sleep(_TICK)
