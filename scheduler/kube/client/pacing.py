"""How long to wait: after a failure, under a rate limit, and for several requests at once."""

import asyncio
import random
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from scheduler.kube.client.errors import ApiError

_T = TypeVar("_T")


class Backoff:
    """Delays that double. Jitter keeps those who failed together from retrying together."""

    __slots__ = ("_first", "_longest", "failures")

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self.failures = 0

    def next(self, retry_after: float = 0.0) -> float:
        """Count a failure, and return the seconds to wait, which are at least `retry_after`."""
        delay = min(self._longest, self._first * 2.0 ** min(self.failures, 32))
        self.failures += 1
        return max(delay * random.uniform(0.5, 1.0), retry_after * random.uniform(1.0, 1.25))

    def reset(self) -> None:
        """Start again from the first delay."""
        self.failures = 0


class TokenBucket:
    """A rate limit that serves callers in order: each takes its token at once, and then waits."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps, self._burst = qps, max(burst, 1)
        self._tokens = float(self._burst)
        self._filled = time.monotonic()

    def delay(self, ahead: int = 0) -> float:
        """Return the seconds until a token is free, once `ahead` others have taken theirs."""
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._qps)
        self._filled = now
        return max(0.0, (1 + ahead - self._tokens) / self._qps)

    async def take(self) -> None:
        """Take a token, and wait until it is due."""
        delay = self.delay()
        self._tokens -= 1
        if delay:
            await asyncio.sleep(delay)


async def first_failure(
    items: Sequence[_T], request: Callable[[_T], Coroutine[Any, Any, None]]
) -> tuple[_T, ApiError] | None:
    """Make the request for all items at once. Return the first to fail, and cancel the rest."""
    failures: list[tuple[_T, ApiError]] = []

    async def make(item: _T) -> None:
        try:
            await request(item)
        except ApiError as error:
            failures.append((item, error))
            raise

    try:
        async with asyncio.TaskGroup() as tasks:
            for item in items:
                tasks.create_task(make(item))
    except* ApiError:
        pass
    return failures[0] if failures else None
