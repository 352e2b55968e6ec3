"""The engine's clock."""

import time

_OFFSET = time.time() - time.monotonic()


def now() -> float:
    """Return seconds since the epoch, as in a pod's own times, but never set back or ahead."""
    return _OFFSET + time.monotonic()
