"""What the advice commands print. The answer goes to stdout, and all else to stderr."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TextIO

import msgspec

from scheduler.model.errors import UserError
from scheduler.model.text import printable

#: Seconds before the first report of progress and between reports, on a terminal and in a log.
_TERMINAL_PACE = (0.7, 0.1)
_LOG_PACE = (5.0, 5.0)
_ERASE_LINE = "\r\x1b[K"
_NOT_ASCII = re.compile("[^ -~]")
#: As if ended by SIGPIPE. Typer would exit with 1, which is an answer.
_CLOSED_PIPE = 141
#: Arbitrary. A JSON answer has them all.
_MOST_WARNINGS = 20


class ProgressLine:
    """Shows slow work's progress: on a terminal by redrawing a line, in a log by adding one."""

    def __init__(self, stream: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._clock = stream, clock
        self._redraws = stream.isatty() and os.environ.get("TERM") != "dumb"
        delay, self._gap = _TERMINAL_PACE if self._redraws else _LOG_PACE
        self._due = clock() + delay
        self._drawn = False

    def __call__(self, what: str, done: int, total: int | None) -> None:
        if (now := self._clock()) < self._due:
            return
        self._due = now + self._gap
        count = f": {done:,} of {total:,}" if total else f": {done:,}" if done else ""
        line = printable(what + count)
        if self._redraws:
            # A line that wrapped could not be erased.
            print(_ERASE_LINE + line[: self._columns() - 1], end="", file=self._stream, flush=True)
            self._drawn = True
        else:
            print(line, file=self._stream, flush=True)

    def erase(self) -> None:
        """Remove the line from the terminal, if it is drawn."""
        if self._drawn:
            print(_ERASE_LINE, end="", file=self._stream, flush=True)
            self._drawn = False

    def _columns(self) -> int:
        with suppress(OSError):
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 80


_showing: list[ProgressLine] = []


@contextmanager
def showing_progress() -> Iterator[ProgressLine]:
    """Yield a progress line on stderr, which is erased before any output and at the end."""
    _showing.append(ProgressLine(sys.stderr))
    try:
        yield _showing[-1]
    finally:
        _showing.pop().erase()


def print_lines(lines: Iterable[str]) -> None:
    """Print each string as a line. A line break in it is spelt out, like any control character."""
    _print(lines, sys.stdout)


def print_json(value: object) -> None:
    """Print a value as indented JSON."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    print_json_lines(text.split("\n"))


def print_json_lines(lines: Iterable[str]) -> None:
    """Print lines of JSON, escaped to leave nothing for a terminal or a locale to trip on."""
    print_lines(_NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], line) for line in lines)


def print_note(*lines: str) -> None:
    """Print lines on stderr."""
    _print(lines, sys.stderr)


def print_warnings(warnings: Sequence[str]) -> None:
    """Print the first warnings on stderr, and the number of the rest."""
    print_note(*(f"Warning: {warning}" for warning in warnings[:_MOST_WARNINGS]))
    if (hidden := len(warnings) - _MOST_WARNINGS) > 0:
        print_note(f"... and {hidden:,} more")


def _print(lines: Iterable[str], stream: TextIO) -> None:
    remaining = iter(lines)
    while text := "".join(f"{printable(line)}\n" for line in islice(remaining, 1000)):
        for progress in _showing:
            progress.erase()
        try:
            stream.write(text)
            # Keeps the two streams in order where they share a pipe.
            stream.flush()
        except OSError as error:
            # Or Python would try again at exit, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise SystemExit(_CLOSED_PIPE) from None
            raise UserError(f"cannot write the output: {error.strerror}") from None
