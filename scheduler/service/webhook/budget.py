"""Limits the time that reviews take of the scheduler's event loop, whose state they read."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from scheduler.service.webhook.outcomes import NoOpinionError, Result

#: Seconds of reviewing between turns of the event loop.
_SLICE = 0.005


class ReviewBudget:
    """A limit of `concurrency` reviews at a time, and of `share` of a CPU after a `burst`."""

    def __init__(
        self,
        *,
        concurrency: int,
        share: float,
        burst: float,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.thread_time,
    ) -> None:
        self._free_slots = concurrency
        self._share, self._burst = share, burst
        self._clock, self._cpu_clock = clock, cpu_clock
        self._credit, self._credited = burst, clock()
        self._spent_this_turn = 0.0

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Take one of the concurrent slots, or raise `NoOpinionError`: nothing queues for one."""
        if not self._free_slots:
            raise NoOpinionError(Result.OVER_BUDGET)
        self._check_credit()
        self._free_slots -= 1
        try:
            yield
        finally:
            self._free_slots += 1

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Wait for a turn, and charge the block. It must not wait, or it pays for others' work."""
        while self._spent_this_turn > _SLICE:  # noqa: ASYNC110
            await asyncio.sleep(0)
        self._check_credit()
        started = self._cpu_clock()
        try:
            yield
        finally:
            cost = self._cpu_clock() - started
            self._credit -= cost
            if not self._spent_this_turn:
                asyncio.get_running_loop().call_soon(self._next_turn)
            self._spent_this_turn += cost

    def _next_turn(self) -> None:
        self._spent_this_turn = 0.0

    def _check_credit(self) -> None:
        now = self._clock()
        self._credit = min(self._burst, self._credit + (now - self._credited) * self._share)
        self._credited = now
        if self._credit <= 0:
            raise NoOpinionError(Result.OVER_BUDGET)
