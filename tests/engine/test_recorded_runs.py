"""The engine decides as it did when the runs were recorded."""

import json

import pytest

from tests.engine.recorded_runs import DIGESTS, NAMES, digest


@pytest.mark.parametrize("name", NAMES)
def test_a_seeded_run_replays_identically(name):
    assert digest(name) == json.loads(DIGESTS.read_text())[name]
