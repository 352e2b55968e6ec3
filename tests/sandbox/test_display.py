from rich.console import Console

from scheduler.sandbox import display
from testkit import manifests as m


def test_a_reason_is_shown_as_text_not_as_markup_or_control_characters():
    verdict = {"type": "PodScheduled", "status": "False", "message": "[red]no[/red]\x1b[2J room"}
    pods = [m.pod("placed", node="a", status={}), m.pod("waits", status={"conditions": [verdict]})]
    console = Console(width=80)
    with console.capture() as shown:
        console.print(display.placements([m.node("a", zone="z")], pods))
    lines = [line.split() for line in shown.get().splitlines()]
    assert ["a", "z", "4", "placed"] in lines
    assert ["waits", "is", "Pending:"] in lines
    assert [r"[red]no[/red]\x1b[2J", "room"] in lines
