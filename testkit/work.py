"""Work as a count of the lines of Python that run, which no other process can sway."""

import sys


class TooMuchWork(BaseException):
    """Not an Exception, since the engine takes those for the fault of one pod and goes on."""


def lines_run(action, *arguments, most=3_000_000):
    """Return the count and the action's result. Past `most`, the action is cut short."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        if count > most:
            raise TooMuchWork(f"more than {most:,} lines, in {frame.f_code.co_qualname}")
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        result = action(*arguments)
    finally:
        sys.settrace(before)
    return count, result
