"""Berth's allocation of devices against the oracle's and the real kube-scheduler's."""

import pytest
from msgspec.structs import replace

from scheduler.plugins.registry import PLUGINS
from tests.conformance import coverage
from tests.conformance.devices.recording import record_devices
from tests.conformance.devices.replay import compare
from tests.conformance.recording import Question

SEED = 3
PODS = 120


@pytest.fixture(scope="module")
def recording():
    return record_devices(SEED, PODS)


@pytest.fixture(scope="module")
def report(recording):
    return compare(recording)


def test_berth_agrees_with_the_oracle_and_so_does_kube_scheduler_but_for_its_flaws(report):
    if found := report.disagreements:
        text = "\n\n".join(map(str, found[:5]))
        pytest.fail(f"{len(found)} of {PODS} pods differ\n\n{text}", pytrace=False)


def test_many_pods_get_devices_and_many_fit_nowhere(recording, report):
    assert coverage.outcomes(recording.verdicts)["no feasible node"] > PODS / 8
    assert report.allocations["any"] > PODS / 4
    assert len(report.allocations) >= 12
    assert 0 < report.flawed < PODS / 2


def test_a_filter_that_passes_every_node_is_caught(recording, monkeypatch):
    monkeypatch.setattr(PLUGINS["DynamicResources"], "filter", lambda plugin, pod: iter(()))
    (found,) = compare(recording, first_only=True).disagreements
    assert found.differences[0].startswith("feasible nodes: the oracle ")


def test_a_verdict_of_kube_schedulers_that_no_flaw_gives_is_caught(recording):
    def with_the_full_node(step):
        return replace(step, verdict=replace(step.verdict, feasible=frozenset({"sentinel"})))

    steps = [with_the_full_node(s) if isinstance(s, Question) else s for s in recording.steps]
    (found,) = compare(replace(recording, steps=steps), first_only=True).disagreements
    assert any(line.startswith("no flaw explains") for line in found.differences)
