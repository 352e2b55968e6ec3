"""The generator on its own, with no API server."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.config.load import parse_configuration
from scheduler.model.pod import Pod
from testkit.generate import DeviceWorld, StatefulWorld, World, configuration

both_modes = pytest.mark.parametrize("mode", [World, StatefulWorld])


def history(mode, seed, steps):
    world = mode(random.Random(seed), size=8)
    changes = world.populate()
    for _ in range(steps):
        changes += world.churn() + world.arrival("berth")
    return changes


@pytest.mark.parametrize("mode", [World, StatefulWorld, DeviceWorld])
def test_the_seed_decides_everything(mode):
    assert history(mode, 1, 50) == history(mode, 1, 50)
    assert history(mode, 1, 50) != history(mode, 2, 50)


@both_modes
def test_every_change_can_be_read_by_berth(mode):
    records = [change.record() for change in history(mode, 1, 500)]
    pods = [record for record in records if isinstance(record, Pod)]
    assert len(pods) > 500
    assert [pod for pod in pods if pod.spec.unevaluated] == []


def test_every_configuration_can_be_read_by_berth():
    document = configuration(random.Random(1), rounds=20)
    assert len(parse_configuration(document).profiles) == len(document["profiles"])


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.randoms(use_true_random=False))
def test_hypothesis_may_supply_the_randomness(rng):
    world = World(rng, size=1)
    changes = world.found() + world.churn() + world.arrival("berth")
    assert changes[-1].record().spec.scheduler_name == "berth"
