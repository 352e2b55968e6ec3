"""How long to wait: after a failure, and under a rate limit."""

import asyncio
import random
import time


class Backoff:
    """Delays that double. Jitter keeps those who failed together from retrying together."""

    __slots__ = ("_first", "_longest", "failures")

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self.failures = 0

    def next(self, retry_after: float = 0.0) -> float:
        delay = min(self._longest, self._first * 2.0 ** min(self.failures, 32))
        self.failures += 1
        return max(delay * random.uniform(0.5, 1.0), retry_after * random.uniform(1.0, 1.25))

    def reset(self) -> None:
        self.failures = 0


class TokenBucket:
    """First come, first served: a caller takes its token at once, then sleeps off the debt."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps, self._burst = qps, max(burst, 1)
        self._tokens = float(self._burst)
        self._filled = time.monotonic()

    def delay(self, ahead: int = 0) -> float:
        """Seconds until a token is free, once `ahead` others have taken theirs."""
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._qps)
        self._filled = now
        return max(0.0, (1 + ahead - self._tokens) / self._qps)

    async def take(self) -> None:
        delay = self.delay()
        self._tokens -= 1
        if delay:
            await asyncio.sleep(delay)
