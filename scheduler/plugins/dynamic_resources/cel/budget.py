"""The work that functions written in Python may do for one evaluation."""

from scheduler.plugins.dynamic_resources.cel.errors import TOO_COSTLY, RanAwayError

_MOST = 4_000_000


class Budget:
    """Work done so far, in estimated nanoseconds. No clock is read, so verdicts are repeatable."""

    def __init__(self) -> None:
        self._spent = 0
        #: The regular expressions whose compiling this evaluation has paid for.
        self.patterns: set[str] = set()

    @property
    def is_spent(self) -> bool:
        """Whether the evaluation has asked for more work than it may do."""
        return self._spent > _MOST

    def reset(self) -> None:
        """Begin another evaluation."""
        self._spent = 0
        self.patterns.clear()

    def spend(self, cost: int = _MOST + 1) -> None:
        """Charge for work, or else all that is left. Raise `RanAwayError` once it is overspent."""
        self._spent += cost
        if self.is_spent:
            raise RanAwayError(TOO_COSTLY)
