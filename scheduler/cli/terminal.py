"""What the advice commands print. The answer goes to stdout, and all else to stderr."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, TextIO

import msgspec

from scheduler.model.errors import UserError
from scheduler.model.text import printable

if TYPE_CHECKING:
    from scheduler.snapshot.view import Progress

#: Seconds before the first word of progress and between words, on a terminal and in a log.
_TERMINAL_PACE = (0.7, 0.1)
_LOG_PACE = (5.0, 5.0)
_ERASE_LINE = "\r\x1b[K"
#: As if ended by SIGPIPE. Typer would exit with 1, which is an answer.
_CLOSED_PIPE = 141
#: Arbitrary. A JSON answer has them all.
_MOST_WARNINGS = 20


class ProgressLine:
    """Silent while work is quick. On a terminal it redraws one line; in a log it adds lines."""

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
            self._write(_ERASE_LINE + line[: self._columns() - 1])
            self._drawn = True
        else:
            self._write(line + "\n")

    def erase(self) -> None:
        if self._drawn:
            self._write(_ERASE_LINE)
            self._drawn = False

    def _columns(self) -> int:
        with suppress(OSError):
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 80

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()


_showing: list[ProgressLine] = []


@contextmanager
def showing_progress() -> Iterator["Progress"]:
    _showing.append(ProgressLine(sys.stderr))
    try:
        yield _showing[-1]
    finally:
        _showing.pop().erase()


def print_lines(lines: Iterable[str]) -> None:
    """Each string is one line: a line break in it is spelt out, like any control character."""
    _print(lines, sys.stdout)


def print_json(value: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    print_json_lines(text.split("\n"))


def print_json_lines(lines: Iterable[str]) -> None:
    _print(map(_escaped, lines), sys.stdout)


def print_configuration(origin: str) -> None:
    _print([f"Configuration: {origin}"], sys.stderr)


def print_warnings(warnings: Sequence[str]) -> None:
    _print((f"Warning: {warning}" for warning in warnings[:_MOST_WARNINGS]), sys.stderr)
    if (hidden := len(warnings) - _MOST_WARNINGS) > 0:
        _print([f"... and {hidden:,} more"], sys.stderr)


def print_error(problem: str) -> None:
    _print([f"berth: {problem}"], sys.stderr)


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


def _escaped(line: str) -> str:
    """JSON's own escapes, so that no character is left for a terminal or a locale to trip on."""
    if line.isascii() and line.isprintable():
        return line
    return "".join(c if " " <= c <= "~" else _utf16(c) for c in line)


def _utf16(character: str) -> str:
    units = character.encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)
