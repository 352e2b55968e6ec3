"""A table of names, bars and figures that fits a width. Names and bars give way, figures never."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from scheduler.model.text import printable

# Arbitrary. A name keeps this much before the bar goes, which is the length of a GPU's model.
_NAME_KEPT = 24
_NARROWEST_NAME = 8
_NARROWEST_BAR, _USUAL_BAR, _WIDEST_BAR = 6, 12, 40
#: A table in a pipe is wider than this only for its names, which are never cut there.
_PIPE_WIDTH = 80


class Canvas(NamedTuple):
    """What the output can show. A width or a height of None is no bound."""

    width: int | None = None
    height: int | None = None
    encoding: str = "utf-8"

    @property
    def is_unicode(self) -> bool:
        """Whether it has block characters."""
        return self.encoding.lower().startswith("utf")

    def safe(self, text: str) -> str:
        """Return text with all spelt out that a terminal would obey, or the encoding lacks."""
        return printable(text).encode(self.encoding, "backslashreplace").decode(self.encoding)

    def shortened(self, text: str, width: int) -> str:
        """Return text cut to a width in its middle, since like names differ at either end."""
        if cell_len(text) <= width:
            return text
        dots = "…" if self.is_unicode else ".."
        end = (width - len(dots)) // 2
        start = set_cell_size(text, width - len(dots) - end)
        return f"{start}{dots}{set_cell_size(text[::-1], end)[::-1]}"


class Fill(NamedTuple):
    """How one part of a bar is drawn."""

    meaning: str
    block: str
    plain: str
    style: str

    def drawn(self, cells: int, canvas: Canvas) -> Text:
        """Return so many cells of it."""
        return Text((self.block if canvas.is_unicode else self.plain) * cells, self.style)


class Row(NamedTuple):
    """One line of a table."""

    name: str
    #: One for each column. Text has a style of its own.
    figures: Sequence[str | Text]
    #: The parts of its bar, each with its share of a full one.
    bar: Sequence[tuple[Fill, float]] = ()
    style: str = ""
    mark: Text = Text()


def grid(head: Sequence[Row], rows: Sequence[Row], canvas: Canvas) -> Iterator[Text]:
    """Yield the lines of a table, and below them a key to the parts of bars that it has."""
    every = [row._replace(name=canvas.safe(row.name)) for row in (*head, *rows)]
    widths = [max(map(len, column)) for column in zip(*(r.figures for r in every), strict=True)]
    marks = 1 + max(1, *(len(row.mark) for row in rows))
    longest = max(cell_len(row.name) - marks * (i < len(head)) for i, row in enumerate(every))
    room, kept = (canvas.width or _PIPE_WIDTH) - marks - sum(widths), min(longest, _NAME_KEPT)
    if canvas.width is None:
        room, kept = max(room, longest + len(widths) + 1 + _NARROWEST_BAR), longest
    name, bar, gap = _divide(room, longest, kept, len(widths), any(row.bar for row in rows))
    for index, row in enumerate(every):
        indent = 0 if index < len(head) else marks
        line = Text.assemble(row.mark, " " * (indent - len(row.mark)), style=row.style)
        cells = name + marks - indent
        line.append(set_cell_size(canvas.shortened(row.name, cells), cells))
        if bar:
            line.append(" " * gap).append(_bar(row.bar, bar, canvas))
        for figure, width in zip(row.figures, widths, strict=True):
            line.append(" " * (gap + width - len(figure))).append(figure)
        line.rstrip()
        yield line
    if bar and len(fills := _fills_of(rows)) > 1:
        keys = (Text.assemble(f.drawn(1, canvas), (f" {f.meaning}", "dim")) for f in fills)
        yield Text.assemble(" " * marks, Text("  ").join(keys))


def _fills_of(rows: Sequence[Row]) -> list[Fill]:
    drawn = {fill for row in rows for fill, share in row.bar if share}
    return [fill for fill in dict.fromkeys(f for row in rows for f, _ in row.bar) if fill in drawn]


def _divide(room: int, longest: int, kept: int, columns: int, bars: bool) -> tuple[int, int, int]:
    """Return the widths of the names, the bars and the gaps, in the room that figures leave.

    Names have `kept` columns before bars get any.
    """
    if (left := room - longest - 2 * (columns + bars)) >= _USUAL_BAR * bars:
        return longest, min(left, _WIDEST_BAR) * bars, 2
    left = room - columns - 1
    if bars and left - kept >= _NARROWEST_BAR:
        name = min(longest, left - _NARROWEST_BAR, max(kept, left - _USUAL_BAR))
        return name, left - name, 1
    return min(longest, max(_NARROWEST_NAME, room - columns)), 0, 1


def _bar(parts: Sequence[tuple[Fill, float]], width: int, canvas: Canvas) -> Text:
    """Return a bar, padded to its width, in which no part that is above zero is left out."""
    parts = [part for part in parts if part[1] > 0]
    bar = Text()
    for index, end in enumerate(accumulate(share for _, share in parts)):
        latest = width - (len(parts) - 1 - index)
        cells = max(1, min(round(end * width), latest) - len(bar))
        bar.append(parts[index][0].drawn(cells, canvas))
    return bar.append(" " * (width - len(bar)))
