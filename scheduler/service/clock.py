"""The engine's clock."""

import time

_OFFSET = time.time() - time.monotonic()


def now() -> float:
    """Seconds since the epoch, to compare with a pod's own times, but never set back or ahead."""
    return _OFFSET + time.monotonic()
