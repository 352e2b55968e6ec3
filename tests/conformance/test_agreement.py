"""Berth against the real kube-scheduler, on generated clusters."""

import numpy as np
import pytest

from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.score import Scorer
from scheduler.plugins.registry import PLUGINS
from scheduler.state.nodes import NodeTable
from scheduler.state.pods import PodTable
from tests.conformance import coverage
from tests.conformance.faults import complaints, spoil
from tests.conformance.recording import record
from tests.conformance.replay import disagreements

SEED = 1
PODS = 400

UPSTREAM = {n: p for n, p in PLUGINS.items() if p.upstream and n != "NodeDeclaredFeatures"}
#: They score only on releases after 1.34.
LATER = "VolumeBinding", "DynamicResources"
FILTERS = [name for name, plugin in UPSTREAM.items() if issubclass(plugin, Filter)]
SCORERS = [n for n, plugin in UPSTREAM.items() if issubclass(plugin, Scorer) and n not in LATER]
REASONS = [(name, reason) for name, reasons in coverage.REASONS.items() for reason in reasons]


@pytest.fixture(scope="module")
def recording():
    return record(SEED, PODS)


def test_berth_agrees_on_feasible_nodes_scores_and_failures(recording):
    assert len(recording.verdicts) == PODS
    if found := list(disagreements(recording)):
        report = "\n\n".join(map(str, found[:5]))
        pytest.fail(f"{len(found)} of {PODS} pods differ\n\n{report}", pytrace=False)


def test_most_pods_are_scored_and_many_fit_nowhere(recording):
    outcomes = coverage.outcomes(recording.verdicts)
    assert outcomes["scored"] > PODS / 2
    assert outcomes["no feasible node"] > PODS / 8
    assert outcomes["one feasible node"] > PODS / 40
    assert outcomes["error"] > 0


def test_every_rejection_reason_is_exercised(recording):
    # DynamicResources has a comparison of its own, in `devices`.
    elsewhere = {*coverage.VOLUME_REASONS, "DynamicResources"}
    assert {*coverage.REASONS, *elsewhere} == set(FILTERS) - {"NodeName"}
    expected = {coverage.NO_NODES, *(reason for _, reason in REASONS)}
    assert expected - set(coverage.reasons(recording.verdicts)) == set()


@pytest.mark.parametrize("name", SCORERS)
def test_every_scorer_tells_nodes_apart(recording, name):
    assert coverage.discerning_scorers(recording.verdicts)[name] >= 20


def first_complaint(recording):
    found = next(disagreements(recording), None)
    assert found, "the fault went unnoticed"
    return found


@pytest.mark.parametrize(("name", "reason"), REASONS)
def test_a_filter_that_forgets_a_rule_is_caught(recording, monkeypatch, name, reason):
    spoil(monkeypatch, name, "filter", lambda found: (r for r in found if r.reason != reason))
    spoil(monkeypatch, name, "pre_filter", lambda r: None if r and r.reason == reason else r)
    assert first_complaint(recording).differences


@pytest.mark.parametrize("name", coverage.REASONS)
def test_a_filter_that_rewords_its_reason_is_caught(recording, monkeypatch, name):
    spoil(monkeypatch, name, "filter", lambda found: (r._replace(reason="no") for r in found))
    assert first_complaint(recording).differences[0].startswith("failure: ")


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_that_rejects_one_node_too_many_is_caught(recording, monkeypatch, name):
    sound = PLUGINS[name].filter

    def strict(plugin, pod):
        yield from sound(plugin, pod)
        yield Rejection("no", plugin.cluster.nodes.named(list(plugin.cluster.nodes.rows)[:1]))

    monkeypatch.setattr(PLUGINS[name], "filter", strict)
    lines = complaints(recording)
    assert any(line.endswith("is feasible: kube-scheduler True, Berth False") for line in lines)


@pytest.mark.parametrize("name", SCORERS)
def test_a_scorer_that_is_one_point_off_on_one_node_is_caught(recording, monkeypatch, name):
    def shaved(scores):
        if isinstance(scores, np.ndarray) and scores.max() > scores.min():
            scores = scores.copy()
            scores[scores.argmax()] -= 1
        return scores

    spoil(monkeypatch, name, "score", shaved)
    (difference,) = first_complaint(recording).differences
    assert difference.startswith(f"{name} on node-")


def test_a_cache_of_node_rules_that_goes_stale_is_caught(recording, monkeypatch):
    kept = {}

    def remember_for_ever(nodes, rule, compute):
        return kept.setdefault((nodes.size, rule), compute())

    monkeypatch.setattr(NodeTable, "remember", remember_for_ever)
    assert first_complaint(recording).differences


def test_pod_counts_that_go_stale_are_caught(recording, monkeypatch):
    sound, kept = PodTable.count, {}

    def count_once(pods, query):
        counts = sound(pods, query)
        return kept.setdefault((len(counts), query), counts.copy())

    monkeypatch.setattr(PodTable, "count", count_once)
    assert first_complaint(recording).differences


def test_a_disagreement_shows_the_seed_the_pod_and_the_difference(recording, monkeypatch):
    spoil(monkeypatch, "ImageLocality", "score", lambda scores: scores + 1)
    found = first_complaint(recording)
    heading, difference, *_, manifest = str(found).splitlines()
    assert f"seed {SEED}," in heading
    assert found.pod["metadata"]["name"] in heading
    assert "ImageLocality on node-" in difference
    assert '"containers"' in manifest
