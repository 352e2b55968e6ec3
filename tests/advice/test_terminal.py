"""Progress, and users' text on its way to a terminal."""

import io
import json

from scheduler.cli.terminal import ProgressLine, print_json, print_lines


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(stream, *moments):
    clock = iter((0.0, *moments))
    progress = ProgressLine(stream, lambda: next(clock))
    for done in range(len(moments)):
        progress("Reading", 1000 * (done + 1), 9000)
    progress.erase()
    return stream.getvalue()


def test_quick_work_shows_no_progress():
    assert shown(Terminal(), 0.1, 0.5) == shown(io.StringIO(), 1, 4) == ""


def test_a_terminal_gets_one_line_that_is_erased_at_the_end(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    frames = shown(Terminal(), 1, 1.01, 2).split("\r\x1b[K")
    assert frames == ["", "Reading: 1,000 of 9,000", "Reading: 3,000 of 9,000", ""]


def test_a_log_gets_a_plain_line_now_and_then():
    assert shown(io.StringIO(), 6, 7, 12) == "Reading: 1,000 of 9,000\nReading: 3,000 of 9,000\n"


def test_text_cannot_forge_a_line_or_move_the_cursor(capsys):
    print_lines(["a\nb\x1b[2J", "", "[red]é"])
    assert capsys.readouterr().out == "a\\nb\\x1b[2J\n\n[red]é\n"


def test_json_keeps_every_character_and_prints_only_plain_ones(capsys):
    value = {"text": "a\n\x1b\x7f\x9b\u202e🚢", "empty": []}
    print_json(value)
    out = capsys.readouterr().out
    assert json.loads(out) == value
    assert out.isascii()
    assert out.replace("\n", "").isprintable()
