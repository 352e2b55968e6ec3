"""The engine and the framework know plugins only by their extension points."""

import re
from pathlib import Path

import pytest

import scheduler
from scheduler.config.load import parse_configuration

ROOT = Path(scheduler.__file__).parent
#: What only plugins may know about. They count within longer names too.
SUBJECTS = "volume|claim|pvc|storage|accelerator|gpu|nvidia"


@pytest.mark.parametrize("package", ["engine", "framework"])
def test_it_names_no_volume_accelerator_or_plugin(package):
    plugins = "|".join(plugin.name for plugin in parse_configuration().plugins)
    forbidden = re.compile(rf"(?i:{SUBJECTS})|\b({plugins})\b")
    sources = {path: path.read_text() for path in (ROOT / package).rglob("*.py")}
    assert sources
    found = {path.name: match[0] for path in sources if (match := forbidden.search(sources[path]))}
    assert not found
