"""How `berth top` reaches its reader: fitted and in colour on a terminal, and whole in a pipe."""

import locale
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from rich.console import Console
from rich.live import Live
from rich.text import Text

from scheduler.cli import terminal
from scheduler.top.as_json import as_json
from scheduler.top.grid import Canvas
from scheduler.top.overview import Overview
from scheduler.top.screen import screen
from scheduler.top.words import wait

if TYPE_CHECKING:
    from scheduler.top.frames import Frame

#: Arbitrary. The rest are on stderr.
_WARNINGS_ON_SCREEN = 2
#: Lines left for the shell's prompt.
_PROMPT = 1


def show(overview: Overview, now: float, *, whole: bool, lines_above: int = 0) -> None:
    """Print an overview. Unless it is wanted `whole`, it fits the terminal's height."""
    console = Console()
    canvas = _canvas(console)
    if canvas.height is None:
        terminal.print_lines(line.plain for line in screen(overview, now, canvas))
        return
    # Many warnings may scroll away, rather than take the teams' place.
    height = canvas.height - _PROMPT - min(lines_above, 1 + _WARNINGS_ON_SCREEN)
    lines = screen(overview, now, canvas._replace(height=None if whole else height))
    console.print(Text("\n").join(lines), soft_wrap=True)


def follow(frames: Iterable["Frame"], output: str, warnings: Sequence[str]) -> None:
    """Show frames until interrupted: in place on a terminal, and otherwise each that has news."""
    # SIGTERM too must give the terminal back, and a shell's background job ignores SIGINT.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    console = Console()
    if output == "json":
        for frame in _with_news(frames):
            document = as_json(*frame) | {"warnings": warnings}
            terminal.print_json_lines([msgspec.json.encode(document).decode()])
    elif _canvas(console).height is None or console.is_dumb_terminal:
        for frame in _with_news(frames):
            lines = _lines(frame, _canvas(console), ())
            terminal.print_lines([*(line.plain for line in lines), ""])
    else:
        with Live(console=console, screen=True, auto_refresh=False) as display:
            for frame in frames:
                lines = _lines(frame, _canvas(console), warnings)
                display.update(Text("\n").join(lines), refresh=True)


def _lines(frame: "Frame", canvas: Canvas, warnings: Sequence[str]) -> list[Text]:
    notices = [Text(canvas.safe(f"Warning: {each}"), "yellow") for each in warnings]
    del notices[_WARNINGS_ON_SCREEN:]
    if frame.stale:
        age = f"This is {wait(frame.time, time.time())} old. Trying to reach the cluster again."
        notices[:0] = Text(age, "bold red"), Text(canvas.safe(frame.stale), "red")
    return screen(frame.overview, frame.time, canvas, notices)


def _with_news(frames: Iterable["Frame"]) -> Iterator["Frame"]:
    """Yield the frames that differ from the last in more than the time."""
    last = None
    for frame in frames:
        if (state := (frame.overview, bool(frame.stale))) != last:
            last = state
            yield frame


def _canvas(console: Console) -> Canvas:
    # In the C locale Python writes UTF-8, which the terminal need not understand.
    plain = not locale.getencoding().lower().startswith("utf")
    encoding = "ascii" if plain and sys.flags.utf8_mode else console.encoding
    return Canvas(*console.size, encoding) if sys.stdout.isatty() else Canvas(encoding=encoding)
