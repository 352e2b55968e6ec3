"""Berth against the real kube-scheduler, on full clusters with volumes, priorities and budgets."""

import numpy as np
import pytest

from scheduler.engine.preemption import victims
from scheduler.plugins.volumes.attached import AttachedVolumes
from scheduler.state.budgets import BudgetTable
from scheduler.state.pod_columns import PodColumns
from tests.conformance import coverage
from tests.conformance.faults import complaints, spoil
from tests.conformance.recording import record_stateful
from tests.conformance.replay import disagreements

# Not every seed exercises all that is asserted here in so few pods.
SEED = 3
PODS = 400

REASONS = [(name, each) for name, reasons in coverage.VOLUME_REASONS.items() for each in reasons]
#: In the order of `VictimTable.ranking_keys`.
TIE_BREAKS = (
    "violations",
    "top priority",
    "accelerators",
    "sum",
    "count",
    "team's excess",
    "pinned",
    "replicas",
    "grace",
    "start",
)


@pytest.fixture(scope="module")
def recording():
    return record_stateful(SEED, PODS)


def test_berth_agrees_on_feasible_nodes_failures_and_victims(recording):
    assert len(recording.verdicts) == PODS
    if found := list(disagreements(recording)):
        report = "\n\n".join(map(str, found[:5]))
        pytest.fail(f"{len(found)} of {PODS} pods differ\n\n{report}", pytrace=False)


def test_many_pods_fit_and_none_ends_in_an_error(recording):
    outcomes = coverage.outcomes(recording.verdicts)
    assert outcomes["scored"] + outcomes["one feasible node"] > PODS / 8
    assert outcomes["error"] == 0


def test_every_rejection_reason_for_volumes_is_exercised(recording):
    assert {reason for _, reason in REASONS} - set(coverage.reasons(recording.verdicts)) == set()


def test_preemption_is_exercised_and_few_choices_are_set_aside(recording):
    counts = coverage.preemptions(recording)
    assert counts["victims compared"] > PODS / 5
    assert sum(n for name, n in counts.items() if "not compared" in name) < PODS / 25
    for trait in (
        "several candidate nodes",
        "several victims",
        "a budget violated",
        "a node that had the resources",
        "no plan",
        "preemptionPolicy: Never",
    ):
        assert counts[trait] >= 5, trait


@pytest.mark.parametrize(("name", "reason"), REASONS)
def test_a_volume_plugin_that_forgets_a_rule_is_caught(recording, monkeypatch, name, reason):
    def kept(rejection):
        return rejection and coverage.nameless(rejection.reason) != reason

    # Several plugins report a missing claim, so the rule is taken from them all.
    for plugin in coverage.VOLUME_REASONS:
        spoil(monkeypatch, plugin, "filter", lambda found: filter(kept, found))
        spoil(monkeypatch, plugin, "pre_filter", lambda found: found if kept(found) else None)
    assert any(complaints(recording))


def test_a_volume_limit_that_is_one_too_high_is_caught(recording, monkeypatch):
    sound = AttachedVolumes.room
    monkeypatch.setattr(AttachedVolumes, "room", lambda *args: sound(*args) + 1)
    assert any(complaints(recording))


def evicts_wrongly(recording):
    return any(line.startswith("preemption: ") for line in complaints(recording))


@pytest.mark.parametrize("name", ["violations", "top priority", "sum", "count", "start"])
def test_a_tie_break_between_nodes_that_is_left_out_is_caught(recording, monkeypatch, name):
    sound = victims.VictimTable.ranking_keys

    def without_it(table, *, strict):
        named = zip(TIE_BREAKS, sound(table, strict=strict), strict=True)
        return tuple(np.zeros_like(key) if each == name else key for each, key in named)

    monkeypatch.setattr(victims.VictimTable, "ranking_keys", without_it)
    assert evicts_wrongly(recording)


def test_putting_younger_pods_back_first_is_caught(recording, monkeypatch):
    def youngest_first(columns, priority, slots):
        order = np.lexsort([-columns.started[slots], -priority[slots]])
        return np.argsort(order)

    monkeypatch.setattr(victims, "importance_of", youngest_first)
    assert evicts_wrongly(recording)


def test_taking_a_pod_that_has_not_started_for_the_oldest_is_caught(recording, monkeypatch):
    sound = PodColumns.refresh

    def refresh(columns, slot, pod):
        sound(columns, slot, pod)
        columns.started[slot] = pod.started or 0

    monkeypatch.setattr(PodColumns, "refresh", refresh)
    assert evicts_wrongly(recording)


def test_a_budget_that_allows_one_too_many_is_caught(recording, monkeypatch):
    sound = BudgetTable.coverage

    def lenient(*args, **keywords):
        found = sound(*args, **keywords)
        return found._replace(allowed=found.allowed + 1)

    monkeypatch.setattr(BudgetTable, "coverage", lenient)
    assert evicts_wrongly(recording)


@pytest.mark.parametrize(
    "name",
    [
        "NodePorts",
        "NodeResourcesFit",
        "VolumeRestrictions",
        "NodeVolumeLimits",
        "PodTopologySpread",
        "InterPodAffinity",
    ],
)
def test_a_filter_for_which_nobody_is_evicted_is_caught(recording, monkeypatch, name):
    spoil(monkeypatch, name, "filter", lambda found: (r._replace(relief=None) for r in found))
    assert evicts_wrongly(recording)
