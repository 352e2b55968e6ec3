"""docs/configuration.md says what the code does."""

import re
from pathlib import Path

import msgspec
import pytest
import typer

from scheduler.cli.main import app
from scheduler.config import schema
from scheduler.config.load import parse_configuration
from scheduler.plugins.registry import PLUGINS
from tests.config.files import plugins

PAGE = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


def test_every_example_loads_and_all_of_it_takes_effect(load):
    assert EXAMPLES
    for example in EXAMPLES:
        configuration = load(example)
        assert configuration != parse_configuration()
        assert configuration.notices == ()


def test_the_plugin_table_gives_the_default_order_and_weights():
    rows = re.findall(r"^\| `(\w+)` \| (yes)? ?\| (\d+)? ?\|$", PAGE, re.MULTILINE)
    (profile,) = parse_configuration().profiles
    assert tuple(name for name, filters, _ in rows if filters) == profile.filters
    assert tuple((name, int(weight)) for name, _, weight in rows if weight) == profile.scorers


def test_the_flag_table_lists_the_flags_of_berth_run():
    run = typer.main.get_command(app).commands["run"]
    listed = re.findall(r"^\| `(--[a-z-]+)", PAGE, re.MULTILINE)
    assert sorted(listed) == sorted(flag for option in run.params for flag in option.opts)


@pytest.mark.parametrize(
    "struct",
    [
        schema.Configuration,
        schema.Profile,
        schema.ClientConnection,
        schema.LeaderElection,
        *dict.fromkeys(plugin.Args for plugin in PLUGINS.values() if not plugin.instead),
    ],
)
def test_every_field_is_described(struct):
    fields = [field.encode_name for field in msgspec.structs.fields(struct)]
    assert [name for name in fields if not re.search(rf"[`.]{name}[`.\[]", PAGE)] == []


def test_the_error_shown_is_the_error_given(refusal):
    assert f"berth: berth.yaml: {refusal(plugins('scores: {}'))}\n" in PAGE
