"""The table of accelerators."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from scheduler.top.accelerators import ModelUsage
from scheduler.top.grid import Canvas, Fill, Row, grid
from scheduler.top.words import resource_name

#: By the field of `ModelUsage` that each stands for.
_FILLS = (
    Fill("used", "█", "#", "green"),
    Fill("reserved", "▒", "+", "cyan"),
    Fill("offline", "x", "x", "red"),
    Fill("free", "·", ".", "dim"),
)
_SUMMED = "used", "reserved", "offline", "free", "stranded", "free_nodes"


def model_table(models: Sequence[ModelUsage], most: int | None, canvas: Canvas) -> list[Text]:
    """Return the table's lines, with at `most` so many rows. The last then sums up the rest."""
    if not models:
        return [Text("No node has accelerators.", "dim")]
    resources = Counter(each.model for each in models)
    named = [(_name(each, resources[each.model] > 1), each, "") for each in models]
    if most is not None and len(models) > most:
        named[most - 1 :] = [(f"{len(models) - most + 1:,} more", _sum(models[most - 1 :]), "dim")]
    elif len({each.resource for each in models}) == 1 and 1 < len(models) != most:
        named.append(("All", _sum(models), "bold"))

    columns = ["Total", "Used", "Reserved", "Offline", "Free"]
    if not any(each.offline for each in models):
        columns.remove("Offline")
    head = (
        Row("Accelerators", (*("" for _ in columns), "of which", "Whole"), style="bold"),
        Row("by model", (*columns, "stranded", "nodes"), style="bold"),
    )
    rows = []
    for name, each, style in named:
        counts = (
            *(getattr(each, column.lower()) for column in columns),
            each.stranded,
            each.free_nodes,
        )
        bar = [(fill, getattr(each, fill.meaning) / each.total) for fill in _FILLS]
        rows.append(Row(name, [f"{count:,.0f}" for count in counts], bar, style))
    return list(grid(head, rows, canvas))


def _name(usage: ModelUsage, is_ambiguous: bool) -> str:
    resource = resource_name(usage.resource)
    if usage.model and (is_ambiguous or "/mig-" in resource):
        return f"{usage.model} {resource.rpartition('/')[2]}"
    return usage.model or resource


def _sum(models: Sequence[ModelUsage]) -> ModelUsage:
    """Return the sum of the figures as they are shown, which is rounded."""
    sums = (sum(round(getattr(each, name)) for each in models) for name in _SUMMED)
    return ModelUsage("", "", *sums)
