"""Explain and the hint share one diagnosis, which takes in third-party filters too."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from scheduler.config.load import parse_configuration
from scheduler.diagnosis.hints import hint
from scheduler.explain.as_json import explanation_json
from scheduler.explain.as_text import explanation_lines, overview_lines
from scheduler.explain.explainer import Explainer
from scheduler.explain.lookup import look_up
from scheduler.explain.pending import group_pending
from scheduler.explain.questions import about_pod
from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.third_party import ThirdParty
from scheduler.snapshot.view import ClusterView, Policy
from testkit import manifests as m
from testkit.engine import HEADER
from testkit.plugins import enabling, package
from testkit.subjects import view_of
from tests.advice.command import saved

DARK = {"power": "off"}


class Power(Filter):
    def filter(self, pod):
        yield Rejection("node(s) lacked power", self.cluster.nodes.label("power").filled)


class Closed(Filter):
    def filter(self, pod):
        yield Rejection("the team is over its budget", None)


class Broken(Filter):
    def filter(self, pod):
        if "cursed" in pod.labels:
            raise KeyError("rack-7")


class BrokenOnceTolerant(Filter):
    def filter(self, pod):
        if any(each.key == "spot" for each in pod.spec.tolerations):
            raise KeyError("rack-7")


def view_with(plugin, *manifests):
    configuration = parse_configuration()
    (profile,) = configuration.profiles
    if plugin:
        plugins = (*profile.plugins, ThirdParty.of(plugin.__name__, plugin))
        profile = replace(profile, plugins=plugins, filters=(*profile.filters, plugin.__name__))
    policy = Policy(replace(configuration, profiles=(profile,)), "a test")
    return ClusterView(view_of(*manifests).snapshot, policy)


def answers(plugin, *manifests):
    """Return explain's JSON and text about the pod `p`, and its full and redacted hints."""
    view = view_with(plugin, *manifests)
    question = about_pod(view.snapshot, look_up(view.snapshot, "p", None))
    explanation, pod = Explainer(view).explain(question), question.subject.pod
    hints = (hint(view.framework_for(pod), pod, redact=redact) for redact in (False, True))
    return explanation_json(explanation), "\n".join(explanation_lines(explanation)), *hints


def reasons(answer):
    return {node["name"]: node["reasons"] for node in answer["nodes"]}


@pytest.mark.parametrize(("small", "tainted"), ["ab", "ba"])
def test_of_a_small_node_and_a_tainted_one_both_blame_the_small_one(small, tainted):
    nodes = m.node(small, cpu="1"), m.node(tainted, taints=[m.taint("dedicated", "gpu")])
    answer, text, full, redacted = answers(None, *nodes, m.pod("p", cpu="2"))
    assert list(reasons(answer)) == [small, tainted]
    assert answer["cause"] == "needs more cpu than the node has"
    assert f"{small}, the nearest miss:" in text
    assert (
        full == f"the pod requests 2 cpu, 1 more than is allocatable on node {small} (at most 1)."
    )
    assert redacted.startswith("the pod requests 2 cpu, more than is allocatable on the nodes that")


def test_a_rejection_with_no_detail_is_told_under_its_plugins_name():
    nodes = m.node("dark", labels=DARK), m.node("tainted", taints=[m.taint("dedicated", "gpu")])
    answer, text, full, redacted = answers(Power, *nodes, m.pod("p"))
    assert reasons(answer)["dark"] == ["Power: node(s) lacked power"]
    assert "dark, the nearest miss:\n  - Power: node(s) lacked power" in text
    assert full == "plugin Power rules out node dark (node(s) lacked power)."
    assert redacted == (
        "plugin Power rules out the nodes that suit it best (node(s) lacked power). "
        "Ask an administrator about that plugin."
    )


def test_a_hint_passes_over_a_plugin_that_lets_the_nearest_node_be():
    nodes = m.node("dark", labels=DARK), m.node("full"), m.pod("old", node="full", cpu="4")
    answer, _, full, _ = answers(Power, *nodes, m.pod("p", cpu="1"))
    assert list(reasons(answer)) == ["full", "dark"]
    assert full == "the pod requests 1 cpu, more than is free on node full."


@pytest.mark.parametrize("labels", [{}, DARK])
def test_a_fix_is_offered_only_if_the_plugin_accepts_it(labels):
    node = m.node("n", labels={"disk": "nvme", **labels})
    answer, *_ = answers(Power, node, m.pod("p", nodeSelector={"disk": "nmve"}))
    assert any("then fits" in fix["summary"] for fix in answer["fixes"]) == (not labels)


def test_a_plugin_may_reject_the_pod_itself():
    answer, text, full, _ = answers(Closed, m.node("n"), m.pod("p"))
    assert (answer["verdict"], answer["fixes"]) == ("DoesNotFit", [])
    assert "On every node:\n  - Closed: the team is over its budget" in text
    assert full == "plugin Closed rules out every node (the team is over its budget)."


@pytest.mark.parametrize("labels", [{}, m.member_of("gang", 1)], ids=["alone", "in a gang"])
def test_a_plugin_that_raises_is_named_and_only_explain_quotes_it(labels):
    answer, text, full, redacted = answers(
        Broken, m.node("n"), m.pod("p", labels={"cursed": "yes", **labels})
    )
    message = "plugin Broken failed in filter: KeyError: 'rack-7'"
    assert (answer["verdict"], answer["fixes"]) == ("Error", [])
    line = Broken.filter.__code__.co_firstlineno + 2
    assert reasons(answer) == {"n": [f"{message} (at {__file__}:{line})"]}
    assert message in text
    assert "Apart from that" not in text
    assert full == "plugin Broken failed in filter: KeyError; see Berth's log."
    assert redacted == f"{full} Ask an administrator about that plugin."


def test_a_plugin_that_raises_costs_the_overview_no_other_pod():
    pods = m.pod("p", labels={"cursed": "yes"}), m.pod("large", cpu="99")
    causes = group_pending(Explainer(view_with(Broken, m.node("n"), *pods)), None, 8)
    assert sorted(cause.verdict for cause in causes) == ["DoesNotFit", "Error"]
    assert "plugin Broken failed in filter" in "\n".join(overview_lines(causes, None, 0))


def test_a_plugin_that_raises_on_a_changed_pod_costs_only_that_fix():
    node = m.node("n", labels={"spot": "yes"}, taints=[m.taint("spot")])
    answer, *_ = answers(BrokenOnceTolerant, node, m.pod("p", nodeSelector={"spot": "yes"}))
    assert answer["verdict"] == "DoesNotFit"
    assert not [fix for fix in answer["fixes"] if "tolerat" in fix["summary"].lower()]


def test_the_command_prints_no_traceback_for_a_plugin_that_raises(tmp_path):
    source = "from berth_scheduler import Filter\nclass Bad(Filter):\n filter = lambda *_: 1 / 0"
    package(tmp_path, "bad", source, Bad="Bad")
    cluster = saved(tmp_path / "cluster.yaml", [m.node("a"), m.pod("p")])
    config = saved(tmp_path / "config.yaml", [HEADER | enabling("Bad")])
    # `-m` puts the folder, and so the package, on the import path.
    command = [sys.executable, "-m", "scheduler", "explain", "p", "--cluster", cluster]
    done = subprocess.run(
        [*command, "--config", config], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert "plugin Bad failed in filter: ZeroDivisionError: division by zero" in done.stdout
