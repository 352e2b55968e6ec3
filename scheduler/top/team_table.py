"""The table of teams, and the notes on those that need attention."""

import math
from collections.abc import Iterator, Sequence
from textwrap import wrap

from rich.text import Text

from scheduler.model.words import counted
from scheduler.plugins.quota.charges import is_device
from scheduler.plugins.quota.report import WaitingJobs
from scheduler.top.grid import Canvas, Fill, Row, grid
from scheduler.top.overview import Overview
from scheduler.top.teams import Holding, TeamUsage
from scheduler.top.words import amount, resource_name, wait

_USED = Fill("used", "█", "#", "green")
_BORROWED = Fill("borrowed", "▒", "+", "yellow")
_UNUSED = Fill("guaranteed and unused", "·", ".", "dim")
_OWED, _PROBLEM = Text("!", "bold red"), Text("?", "bold yellow")
#: No Queue can have this name.
_NO_QUEUE = "(no Queue)"


class TeamTable:
    """Draws an overview's teams, in full or cut to a number of lines."""

    def __init__(self, overview: Overview, now: float, canvas: Canvas) -> None:
        self._overview, self._now, self._canvas = overview, now, canvas
        self._teams = teams = overview.teams
        limits = any(each.limit is not None for team in teams for each in team.by_pool)
        shares = ("Guaranteed", "Used", "Borrowed") if overview.by_queue else ("Used",)
        self._columns = (*shares, *(("Limit",) if limits else ()))

    def lines(self, most: int | None) -> list[Text]:
        """Return at `most` so many lines, if it can. Details go first, and then the last teams."""
        teams = self._teams
        if not teams:
            return [Text(f"No pod waits, and none uses {self._resource}.", "dim")]
        if most is None or len(teams) < most:
            notes = [line for team in teams for line in self._notes(team)]
            if len(lines := [*self._table(teams, details=True), *notes]) <= (most or math.inf):
                return lines
            if len(lines := [*self._table(teams, details=False), *notes, _hint()]) <= (most or 0):
                return lines
        count = min(len(teams), max(1, most or 0))
        while len(lines := self._brief(count)) > (most or 0) and count > 1:
            count -= 1
        return lines

    @property
    def _resource(self) -> str:
        return self._canvas.safe(resource_name(self._overview.resource))

    def _brief(self, count: int) -> list[Text]:
        """Return a line for each of the first teams, one for all others, and a key to the marks."""
        lines = list(self._table(self._teams[:count], self._teams[count:], details=False))
        marked = []
        if owed := sum(bool(team.entitled.jobs) for team in self._teams):
            verb = "waits within its" if owed == 1 else "wait within their"
            marked.append(Text.assemble(_OWED, f" {counted(owed, 'team')} {verb} guarantee"))
        if faulty := sum(bool(team.problems) for team in self._teams):
            verb = "has" if faulty == 1 else "have"
            marked.append(Text.assemble(_PROBLEM, f" {counted(faulty, 'Queue')} {verb} a problem"))
        return [*lines, *([Text("   ").join(marked)] if marked else ()), _hint()]

    def _table(
        self, teams: Sequence[TeamUsage], others: Sequence[TeamUsage] = (), *, details: bool
    ) -> Iterator[Text]:
        holdings = [self._overview.holding_of(team) for team in teams]
        scale = max(max(each.used, each.guaranteed or 0) for each in holdings)
        rows = []
        for team, holding in zip(teams, holdings, strict=True):
            mark = Text.assemble(
                _OWED if team.entitled.jobs else "", _PROBLEM if team.problems else ""
            )
            figures = self._figures(holding) + self._waits(team.waiting, team.entitled.jobs)
            rows.append(Row(team.name or _NO_QUEUE, figures, _bar(holding, scale), mark=mark))
            for name, part in self._details(team) if details else self._larger(team):
                bar = _bar(part, scale) if part.resource == holding.resource else ()
                rows.append(Row(f"  {name}", (*self._figures(part), "", ""), bar, "dim"))
        if others:
            rows.append(self._sum(others))
        title = "Teams" if self._overview.by_queue else "Namespaces"
        head = (
            Row(title, (*("" for _ in self._columns), "Jobs", "Longest"), style="bold"),
            Row(f"in {self._resource}", (*self._columns, "waiting", "wait"), style="bold"),
        )
        return grid(head, rows, self._canvas)

    def _details(self, team: TeamUsage) -> Iterator[tuple[str, Holding]]:
        """Yield, each with its name, the figures that a team's own line does not tell."""
        main = self._overview.resource
        for each in sorted(team.by_pool or team.totals.values(), key=lambda h: h.resource != main):
            nodes = ",".join(f"{key.rpartition('/')[2]}={value}" for key, value in each.labels)
            # A first quota that has no selector has every node.
            if not nodes and each.quota != 0 and team.has_quotas:
                nodes = "other nodes"
            what = "" if each.resource == main else resource_name(each.resource)
            if what and nodes:
                what = what.rpartition("/")[2]
            if what or nodes:
                yield ", ".join(filter(None, (what, nodes))), each

    def _larger(self, team: TeamUsage) -> Iterator[tuple[str, Holding]]:
        """Yield the accelerator that a team holds most of, if its own line is about another."""
        devices = (each for each in team.totals.values() if is_device(each.resource))
        most = max(devices, key=lambda each: each.used, default=None)
        if most and most.used > self._overview.holding_of(team).used:
            yield resource_name(most.resource), most

    def _sum(self, teams: Sequence[TeamUsage]) -> Row:
        parts = [self._overview.holding_of(team) for team in teams]
        total = Holding(
            self._overview.resource,
            sum(each.used for each in parts),
            sum(each.guaranteed or 0 for each in parts),
            sum(each.borrowed or 0 for each in parts),
        )
        waiting = WaitingJobs(
            sum(team.waiting.jobs for team in teams), min(team.waiting.since for team in teams)
        )
        figures = self._figures(total) + self._waits(waiting, 0)
        return Row(f"{len(teams):,} more", figures, style="dim")

    def _figures(self, holding: Holding) -> list[str | Text]:
        return [amount(holding.resource, getattr(holding, name.lower())) for name in self._columns]

    def _waits(self, waiting: WaitingJobs, entitled: int) -> list[str | Text]:
        style = _OWED.style if entitled else ""
        return [Text(f"{waiting.jobs:,}", style), Text(wait(waiting.since, self._now), style)]

    def _notes(self, team: TeamUsage) -> Iterator[Text]:
        if jobs := team.entitled.jobs:
            words = (
                f"{counted(jobs, 'job')} {'waits' if jobs == 1 else 'wait'} within its guarantee"
            )
            if not math.isinf(since := team.entitled.since):
                words += f", {'' if jobs == 1 else 'the oldest '}for {wait(since, self._now)}"
            yield from self._note(_OWED, team, words)
        for problem in team.problems:
            yield from self._note(_PROBLEM, team, problem.message)

    def _note(self, mark: Text, team: TeamUsage, words: str) -> Iterator[Text]:
        text, width = self._canvas.safe(f"{team.name}: {words}"), self._canvas.width
        lines = wrap(text, max(1, width - 2), break_on_hyphens=False) if width else [text]
        for index, line in enumerate(lines):
            yield Text.assemble(" " if index else mark, " ", line)


def _hint() -> Text:
    return Text("  For every team, with its details: berth top --all", "dim")


def _bar(holding: Holding, scale: int) -> list[tuple[Fill, float]]:
    borrowed = holding.borrowed or 0
    unused = max(0, (holding.guaranteed or 0) - holding.used)
    parts = (_USED, holding.used - borrowed), (_BORROWED, borrowed), (_UNUSED, unused)
    return [(fill, part / scale) for fill, part in parts] if scale else []
