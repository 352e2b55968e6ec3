"""An overview as lines of styled text that fit a terminal."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rich.text import Text

from scheduler.model.words import counted
from scheduler.top.grid import Canvas
from scheduler.top.model_table import model_table
from scheduler.top.overview import Overview
from scheduler.top.team_table import TeamTable

#: Arbitrary. On a screen that cannot hold all, models get one line in so many.
_LINES_PER_MODEL = 5


def screen(
    overview: Overview, now: float, canvas: Canvas, notices: Sequence[Text] = ()
) -> list[Text]:
    """Return the screen as of `now`. Accelerators come last, so that they never scroll away."""
    top = [_heading(overview, now), *notices, Text()]
    teams, models = (
        TeamTable(overview, now, canvas),
        model_table(overview.accelerators, None, canvas),
    )
    if (height := canvas.height) is None:
        middle = teams.lines(None)
    else:
        fewest = max(2, height // _LINES_PER_MODEL)
        cut = model_table(overview.accelerators, fewest, canvas)
        middle = teams.lines(max(1, height - len(top) - 1 - len(cut)))
        rows = fewest + max(0, height - len(top) - 1 - len(cut) - len(middle))
        models = model_table(overview.accelerators, rows, canvas)
    lines = [*top, *middle, Text(), *models]
    for line in lines if canvas.width else ():
        line.truncate(canvas.width or 0, overflow="crop")
    return lines


def _heading(overview: Overview, now: float) -> Text:
    facts = [counted(overview.nodes, "node")]
    if overview.offline_nodes:
        facts[0] += f" ({overview.offline_nodes:,} offline)"
    if queues := overview.by_queue and sum(bool(team.name) for team in overview.teams):
        facts.append(counted(queues, "Queue"))
    facts.append(f"{counted(sum(team.waiting.jobs for team in overview.teams), 'job')} waiting")
    time = f"{datetime.fromtimestamp(now, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return Text.assemble((time, "dim"), "  ", ", ".join(facts))
